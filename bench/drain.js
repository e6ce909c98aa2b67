// One run: fills a queue, then times a worker from its start until the last completion is committed.

import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';

const { url, queue, workflows, each, interleaved, ...settings } = JSON.parse(process.argv[2]);
const total = workflows * each;
const db = new pg.Client(url);
const ROWS = `(
  select w, n, row_number() over (order by ${interleaved ? 'n, w' : 'w, n'}) as place,
    jsonb_build_object('workflow', w, 'n', n, 'text', repeat(md5(w::text || n::text), 8)) as payload
  from generate_series(1, ${workflows}) w, generate_series(1, ${each}) n order by place) seed`;

const seen = new Uint32Array(workflows + 1);
const { promise: allHandled, resolve } = Promise.withResolvers();
let handled = 0;
let misordered = 0;
function handle({ workflow, n }) {
  if (++seen[workflow] !== n) misordered++;
  if (++handled === total) resolve();
}

const QUEUES = {
  async outfence() {
    const { createOutbox, defineAdapter } = await import('../dist/src/index.js');
    // The peer's code is loaded before the clock starts too.
    await import('../dist/src/relay/relay.js');
    const outbox = createOutbox({ database: url });
    await outbox.migrate();
    await db.query(`select outfence.acquire(jsonb_build_object('workflow', 'inbox/' || w, 'owner', 'bench')) from generate_series(1, ${workflows}) w`);
    await db.query(`select outfence.enqueue(jsonb_build_object('workflow', 'inbox/' || w, 'epoch', 1,
      'effects', jsonb_build_array(jsonb_build_object('key', 'reply/' || n, 'destination', 'noop', 'payload', payload))))
      from ${ROWS}`);
    if (settings.layout) await db.query((await import('./layouts.js')).LAYOUTS[settings.layout]);
    const noop = defineAdapter({
      concurrency: settings.concurrency,
      async send({ payload }) {
        handle(payload);
        return { outcome: 'delivered' };
      },
    });
    return {
      start: () => outbox.startRelay({ destinations: { noop } }),
      busy: 'select from outfence.claims limit 1',
      left: `select from outfence.effects where status <> 'delivered'`,
      stop: () => outbox.close(),
    };
  },

  async graphile() {
    const { Logger, run, runMigrations } = await import('graphile-worker');
    const logger = new Logger(() => () => {});
    await runMigrations({ connectionString: url, logger });
    await db.query(`select count(*) from graphile_worker.add_jobs(array(
      select ('noop', payload::json, ${each > 1 ? `'inbox/' || w` : 'null'}, now() - interval '1 minute' + place * interval '1 microsecond',
        null, null, null, null)::graphile_worker.job_spec
      from ${ROWS}))`);
    const worker = { connectionString: url, maxPoolSize: 25, completeJobBatchDelay: 0, failJobBatchDelay: 0, ...settings.worker };
    const left = 'select from graphile_worker._private_jobs limit 1';
    let runner;
    return {
      start: async () => (runner = await run({ logger, noHandleSignals: true, taskList: { noop: async (payload) => handle(payload) }, preset: { worker } })),
      busy: left,
      left,
      stop: () => runner.stop(),
    };
  },
};

await db.connect();
const contender = await QUEUES[queue]();
await db.query('vacuum analyze');
await db.query('checkpoint');
const { lsn } = (await db.query('select pg_current_wal_insert_lsn() as lsn')).rows[0];

const began = performance.now();
await contender.start();
await allHandled;
while ((await db.query(contender.busy)).rowCount > 0) await sleep(1);
const seconds = (performance.now() - began) / 1000;

const { wal } = (await db.query('select pg_current_wal_insert_lsn() - $1 as wal', [lsn])).rows[0];
await contender.stop();
const left = (await db.query(contender.left)).rowCount;
await db.end();
if (handled !== total || misordered > 0 || left > 0) throw new Error(`${queue}: ${handled} of ${total} handled, ${misordered} out of order, ${left} left`);
console.log(JSON.stringify({ perSecond: total / seconds, walBytes: wal / total }));
