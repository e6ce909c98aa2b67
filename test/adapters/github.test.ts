import { resultOf } from 'outfence';
import { github } from 'outfence/adapters/github';
import { expect, test } from 'vitest';
import { githubServer, reply } from '../support/servers.js';
import { effect, QUICK, world } from '../support/world.js';

const CREATE = { action: 'create', title: 'Broken', body: 'Order 71' };
const ticket = resultOf('create', 'number');
const LIFE = [
  effect('create', { payload: CREATE }),
  effect('comment', { payload: { action: 'comment', ticket, body: 'Fixed' } }),
  effect('close', { payload: { action: 'close', ticket } }),
];
const context = () => ({ attempt: 1, attempts: [1], since: new Date(), signal: AbortSignal.timeout(5000), claimed: () => true });
const given = (payload): any => ({ payload, stamp: 'abc' });

test.each([['arrives', (answer) => answer()], ['is lost', (_, response) => response.destroy()]])(
  'creates, comments and closes once when each reply %s', async (_, afterWrite) => {
    const w = await world();
    const server = Object.assign(await githubServer(), { afterWrite });
    await w.write(LIFE);
    await w.relay(github({ ...QUICK, ...server.options }));
    await w.until({ create: 'delivered', comment: 'delivered', close: 'delivered' });
    expect(server.issues).toMatchObject([{ title: 'Broken', state: 'closed', body: expect.stringMatching(/^Order 71\n\n<!-- outfence:[\da-f]{32} -->$/) }]);
    expect(server.comments).toHaveLength(1);
    expect((await w.get('comment')).result).toEqual({ number: 1, comment: 9000 });
    expect(server.requests[0].headers['user-agent']).toBe('outfence');
  });

test('a ticket that the list hides for a while is made once', async () => {
  const w = await world();
  const server = Object.assign(await githubServer(), { hidden: true, afterWrite: (_, response) => response.destroy() });
  await w.write(LIFE[0]);
  await w.relay(github({ ...QUICK, ...server.options, settle: 0 }));
  await expect.poll(async () => (await w.events('looked_up')).length).toBeGreaterThan(3);
  server.hidden = false;
  await w.until({ create: 'delivered' });
  expect(server.issues).toHaveLength(1);
});

test('a look-up reads every page and closed issues, and matches only our own marker in its place', async () => {
  const server = await githubServer();
  const marker = '<!-- outfence:abc -->';
  const issue = (number, fields) => ({ number, state: 'open', user: { login: 'agent' }, body: `x\n\n${marker}`, ...fields });
  server.issues.push(
    issue(1, { user: { login: 'stranger' } }), issue(2, { body: `${marker}\n\n<!-- outfence:def -->` }), issue(3, { pull_request: {} }),
    issue(4, { body: `> ${marker}` }), issue(5, { body: null, user: null }),
  );
  const adapter = github(server.options);
  expect(await adapter.reconcile(given(CREATE), context())).toEqual({ outcome: 'unknown', missed: true });
  server.issues.push(issue(6, { state: 'closed', body: `edited\r\n\r\n${marker}\r\n` }));
  expect(await adapter.reconcile(given(CREATE), context())).toMatchObject({ outcome: 'found', result: { number: 6 } });
  const refused = await github({ ...server.options, token: 'wrong' }).reconcile(given(CREATE), context());
  expect(refused).toEqual({ outcome: 'unknown', reason: expect.stringContaining('401'), retryAfterMs: undefined });
});

test.each([
  [403, { 'retry-after': '7' }, '', { outcome: 'retry', pause: true, retryAfterMs: 7000 }],
  [403, { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': '1577836890', date: 'Wed, 01 Jan 2020 00:00:00 GMT' }, '', { retryAfterMs: 90_000 }],
  [403, {}, 'You have exceeded a secondary rate limit', { outcome: 'retry', pause: true, retryAfterMs: 60_000 }],
  [403, {}, 'Unable to create comment because issue is locked', { outcome: 'refused' }],
  [401, {}, 'Bad credentials', { outcome: 'retry', pause: true }],
  [404, {}, 'Not Found', { outcome: 'retry', pause: true }],
  [422, {}, 'Validation Failed', { outcome: 'refused' }],
  [502, {}, '', { outcome: 'uncertain' }],
])('HTTP %i %j %s is classified', async (status, headers, message, answer) => {
  const server = await githubServer();
  server.intercept = (_, response) => reply(response, status, { message }, headers);
  expect(await github(server.options).send(given(CREATE), context())).toMatchObject(answer);
});

test('a missing ticket, or a path in place of a number, fails only that effect', async () => {
  const w = await world();
  const server = await githubServer();
  await w.write([effect('missing', { payload: { action: 'close', ticket: 99 } }), effect('path', { payload: { action: 'close', ticket: '../hooks' } }), LIFE[0]]);
  await w.relay(github(server.options));
  await w.until({ missing: 'failed', path: 'failed', create: 'delivered' });
  expect((await w.get('path')).reason).toContain('must be an issue number');
});
