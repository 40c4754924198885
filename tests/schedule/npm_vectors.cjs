// Records what npm's `cron` answers for generated expressions, starts and zones, one JSON array a line:
//   [expression]                                            if it refuses the expression
//   [expression, toString(), zone, start, gap, gap, ...]    otherwise
// `start` is in epoch seconds, and each gap is the seconds to the next run (null where the search threw).
//
//   npm install --prefix "$DIR" cron@4.4.2
//   NODE_PATH="$DIR/node_modules" node tests/schedule/npm_vectors.cjs
const { writeFileSync } = require("node:fs");
const { gzipSync } = require("node:zlib");
const { CronTime } = require("cron");
const { DateTime, IANAZone, Settings } = require("luxon");

if (require("cron/package.json").version !== "4.4.2") throw new Error("these vectors are for cron 4.4.2");
Settings.now = () => Date.UTC(2030, 0, 1); // cron gives up eight years after now

let seed = 1;
const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
const between = (low, high) => low + Math.floor(random() * (high - low + 1));
const pick = (items) => items[between(0, items.length - 1)];

const ZONES = `UTC UTC+05:30 UTC-3 Asia/Kathmandu Asia/Tokyo America/New_York America/Los_Angeles America/St_Johns
  America/Havana America/Santiago Europe/London Europe/Dublin Europe/Berlin Asia/Beirut Australia/Sydney
  Australia/Lord_Howe Pacific/Chatham Antarctica/Troll`.split(/\s+/);
const PRESETS = "yearly monthly weekly daily hourly minutely secondly weekdays weekends".split(" ");
const MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split(" ");
const WEEKDAYS = "sun mon tue wed thu fri sat".split(" ");
const FIELDS = [[0, 59], [0, 59], [0, 23], [1, 31], [1, 12, MONTHS], [0, 7, WEEKDAYS]];

function field([low, high, names], starChance) {
  if (random() < starChance) return "*";
  const write = (n) => {
    const name = names?.[n - low];
    if (name && random() < 0.4) return pick([name, name.toUpperCase()]);
    return random() < 0.05 ? `0${n}` : `${n}`;
  };
  const part = () => {
    const a = between(low, high), b = between(a, high), step = between(1, pick([3, high]));
    const range = `${write(a)}-${write(b)}`;
    return pick([write(a), write(a), range, `${range}/${step}`, `${write(a)}/${step}`, `*/${step}`]);
  };
  return Array.from({ length: pick([1, 1, 1, 2, 3]) }, part).join(",");
}

function expression(starChances) {
  if (random() < 0.02) return `@${pick(PRESETS)}`;
  return FIELDS.map((f, i) => field(f, starChances[i])).slice(pick([0, 1])).join(pick([" ", " ", "  ", "\t"]));
}

function mangle(text) {
  const at = between(0, text.length);
  return text.slice(0, at) + pick([..."*/-, 09x.", "", "60", "/0", " * *"]) + text.slice(at + pick([0, 1]));
}

// Zone rules of past years are settled, so Node's copy of them and Python's agree.
const anyTime = () => between(Date.UTC(2015, 0, 1) / 1000, Date.UTC(2021, 0, 1) / 1000);

function nearChange(name) {
  const zone = IANAZone.create(name);
  let start = anyTime();
  const offset = zone.offset(start * 1000);
  for (const stride of [86400, 1800]) {
    for (let n = 0; n < 366 && zone.offset((start + stride) * 1000) === offset; n++) start += stride;
  }
  return start + between(-3 * 3600, 2 * 3600);
}

function vector(text, zone, start) {
  if (!CronTime.validateCronExpression(text).valid) return [text];
  const time = new CronTime(text, zone);
  const row = [text, time.toString(), zone, start];
  try {
    for (let date = DateTime.fromSeconds(start, { zone }); row.length < 8; ) {
      const next = time.getNextDateFrom(date, zone);
      row.push(next.toSeconds() - date.toSeconds());
      date = next;
    }
  } catch {
    row.push(null);
  }
  return row;
}

const SPARSE = [0.1, 0.2, 0.3, 0.5, 0.6, 0.5], DENSE = [0.05, 0.1, 0.4, 1, 1, 1];
const rows = [];
for (let n = 0; n < 2500; n++) rows.push(vector(expression(SPARSE), pick(ZONES), anyTime() + pick([0, 0.5])));
for (let n = 0; n < 1000; n++) rows.push(vector(mangle(expression(SPARSE)), pick(ZONES), anyTime()));
for (let n = 0; n < 1500; n++) {
  const zone = pick(ZONES.slice(5));
  rows.push(vector(expression(DENSE), zone, nearChange(zone)));
}
writeFileSync(`${__dirname}/npm_vectors.jsonl.gz`, gzipSync(rows.map((row) => JSON.stringify(row)).join("\n"), { level: 9 }));
