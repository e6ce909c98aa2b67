import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { shell } from 'outfence/adapters/shell';
import { expect, test, vi } from 'vitest';
import { effect, QUICK, scratch, world } from '../support/world.js';

const context = (more = {}) => ({ attempt: 1, attempts: [1], since: new Date(), signal: new AbortController().signal, claimed: () => true, ...more });
const given = (args?, command = 'run'): any => ({ payload: { command, args }, workflow: 'w', key: 'k', stamp: 'abc', epoch: 3 });

function setUp(run, folder = scratch()) {
  return { folder, adapter: shell({ ...QUICK, journal: 'journal', commands: { run } }, folder), read: (file) => readFileSync(join(folder, file), 'utf8') };
}

test('values stay single arguments, in a minimal environment', async () => {
  vi.stubEnv('RELAYS_OWN_SECRET', 'x');
  const { adapter } = setUp({
    argv: [process.execPath, '-p', 'JSON.stringify([process.argv.slice(1), process.env])', '{a}', 'id={b}', '{{a}}'],
    env: { TOKEN: 'hunter22' },
  });
  const awkward = `$(touch x); 'a b' "{b}" $& \n*`;
  const answer: any = await adapter.send(given({ a: awkward, b: -7 }), context());
  const [argv, env] = JSON.parse(answer.result.stdout);
  expect(argv).toEqual([awkward, 'id=-7', '{a}']);
  expect(env).toMatchObject({ OUTFENCE_WORKFLOW: 'w', OUTFENCE_KEY: 'k', OUTFENCE_STAMP: 'abc', OUTFENCE_EPOCH: '3', TOKEN: '[secret]' });
  expect(env).not.toHaveProperty('RELAYS_OWN_SECRET');
});

test.each([
  [given({ a: '1' }, 'constructor'), 'not one of the commands'],
  [given({}), '"a" is missing'],
  [given({ a: '1', b: '2' }), 'no argument "b"'],
  [given({ a: '--force' }), 'read as an option'],
])('a bad request is refused before anything runs (%#)', async (request, reason) => {
  const { adapter, folder } = setUp({ argv: ['touch', '{a}'] });
  expect(await adapter.send(request, context())).toEqual({ outcome: 'refused', reason: expect.stringContaining(reason) });
  expect(readdirSync(join(folder, 'journal'))).toEqual(['journal']);
});

test('a run that started and did not succeed goes to a person, who may run it again', async () => {
  const w = await world();
  const { adapter, read } = setUp({ argv: ['sh', '-c', 'echo x >> ran; echo out of stock >&2; [ $(wc -l < ran) = 2 ] || exit 3'] });
  await w.write(effect('a', { payload: { command: 'run' } }));
  await w.relay(adapter);
  await expect.poll(() => w.get('a')).toMatchObject({ status: 'needs_review', reason: 'the command exited with 3: out of stock' });
  expect(read('ran')).toBe('x\n');
  await w.decide('a', 'resend');
  await w.until({ a: 'delivered' });
});

test('a program that cannot start is certainly not done', async () => {
  expect(await setUp({ argv: ['./missing.sh'] }).adapter.send(given(), context())).toEqual({ outcome: 'retry', reason: expect.stringContaining('ENOENT') });
});

test('a time-out ends the whole process group, and output is capped', async () => {
  const { adapter, read } = setUp({ argv: ['sh', '-c', 'for i in $(seq 200); do echo >> beats; sleep 0.05; done & yes | head -c 1000000; wait'], timeout: '1s' });
  const answer: any = await adapter.send(given(), context());
  expect(answer).toMatchObject({ outcome: 'uncertain', reason: 'the command timed out and was killed', result: { truncated: true } });
  expect(answer.result.stdout).toHaveLength(32_768);
  const beats = read('beats');
  await sleep(300);
  expect(read('beats')).toBe(beats);
});

test('an attempt that was voided can never start', async () => {
  const { adapter, folder } = setUp({ argv: ['touch', 'ran'] });
  expect(await adapter.reconcile(given(), context())).toEqual({ outcome: 'absent', proven: true });
  expect(await adapter.send(given(), context())).toMatchObject({ outcome: 'retry' });
  expect(existsSync(join(folder, 'ran'))).toBe(false);
  expect(await adapter.send(given(), context({ attempt: 2 }))).toMatchObject({ outcome: 'delivered' });
  expect(await adapter.reconcile(given(), context({ attempts: [1, 2] }))).toMatchObject({ outcome: 'found' });
});

test('a run whose runner died has no exit, and goes to a person', async () => {
  const { adapter } = setUp({ argv: ['sh', '-c', 'kill -9 $PPID'] });
  expect(await adapter.send(given(), context())).toMatchObject({ outcome: 'uncertain' });
  expect(await adapter.reconcile(given(), context())).toEqual({ outcome: 'review', reason: 'the command started, and no exit was recorded' });
});

test('another journal proves nothing', async () => {
  const run = { argv: ['true'] };
  const { adapter, folder } = setUp(run);
  expect(setUp(run, folder).adapter.target).toBe(adapter.target);
  rmSync(join(folder, 'journal'), { recursive: true });
  expect(setUp(run, folder).adapter.target).not.toBe(adapter.target);
  expect(await adapter.reconcile(given(), context())).toMatchObject({ outcome: 'review' });
  expect(await adapter.send(given(), context())).toMatchObject({ outcome: 'retry', pause: true });
});
