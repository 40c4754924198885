// Graphile Worker's side of a drain, for peers.py: `fill URL COUNT`, and then `drain URL COUNT`, which prints
// the seconds from the worker's start until it has stopped. Its batching is on.
const assert = require("node:assert");
const { Logger, makeWorkerUtils, run } = require("graphile-worker");

const [action, connectionString, countText] = process.argv.slice(2);
const count = Number(countText);
const logger = new Logger(() => () => {});

async function sql(text, values) {
  const utils = await makeWorkerUtils({ connectionString, logger });
  await utils.migrate();
  const { rows } = await utils.withPgClient((client) => client.query(text, values));
  await utils.release();
  return rows;
}

async function fill() {
  await sql(
    `SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
       SELECT ('work', json_build_object('n', n), NULL, NULL, NULL, NULL, NULL, NULL)::graphile_worker.job_spec
       FROM generate_series(1, $1::integer) AS n))`,
    [count],
  );
}

async function drain() {
  let seen = 0;
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  const work = () => {
    seen += 1;
    if (seen === count) finish();
  };
  const worker = {
    connectionString,
    concurrentJobs: 24,
    maxPoolSize: 25,
    localQueue: { size: 500 },
    completeJobBatchDelay: 0,
    failJobBatchDelay: 0,
  };
  const began = performance.now();
  const runner = await run({ taskList: { work }, crontab: "", logger, noHandleSignals: true, preset: { worker } });
  await finished;
  await runner.stop();
  const seconds = (performance.now() - began) / 1000;
  assert.deepEqual(await sql("SELECT id FROM graphile_worker.jobs LIMIT 1"), []);
  console.log(seconds);
}

({ fill, drain })[action]();
