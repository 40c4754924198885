// Times npm's `cron` for bench_schedule.py. Each line in is a JSON list of [expression, start in epoch
// milliseconds or null for now], and each line out is the CPU time of a call, in µs.
const { createInterface } = require("node:readline");
const { CronTime, sendAt } = require("cron");
const { DateTime, Settings } = require("luxon");

const zone = process.env.TZ;

createInterface({ input: process.stdin }).on("line", (line) => {
  const calls = JSON.parse(line).map(([text, start]) => [text, start && DateTime.fromMillis(start, { zone })]);
  const latest = Math.max(...calls.map(([, start]) => (start ? start.toMillis() : Date.now())));
  Settings.now = () => latest; // cron gives up eight years after now
  const began = process.cpuUsage();
  for (const [text, start] of calls) {
    if (start) new CronTime(text).getNextDateFrom(start, zone);
    else sendAt(text);
  }
  const { user, system } = process.cpuUsage(began);
  console.log((user + system) / calls.length);
});
