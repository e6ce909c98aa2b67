import { http } from 'outfence/adapters/http';
import { expect, test } from 'vitest';
import { freePort } from '../../scripts/postgres.js';
import { httpServer, reply } from '../support/servers.js';
import { effect, QUICK, world } from '../support/world.js';

const sendOnce = (adapter, claimed = true) =>
  adapter.send({ json: '{}', stamp: 'abc' }, { attempt: 1, signal: AbortSignal.timeout(2000), claimed: () => claimed });

test('posts the payload with the stamp, keeps the result exact, and reuses its connection', async () => {
  const w = await world();
  const sockets = new Set();
  const server = await httpServer((_, response) => {
    sockets.add(response.socket);
    response.writeHead(201).end('{"id": 12345678901234567890, "text": "1234567890123456 \\" 1", "n": 1.5}');
  });
  await w.write([effect('a', { payload: { text: 'é\r\n😀' } }), effect('b')]);
  await w.relay(http({ url: `${server.url}/hook?x=1`, headers: { 'X-Team': 'a' } }));
  await w.until({ b: 'delivered' });
  expect(server.requests[0]).toMatchObject({
    method: 'POST', url: '/hook?x=1', stamp: expect.stringMatching(/^[\da-f]{32}$/), headers: { 'content-type': 'application/json', 'x-team': 'a' },
  });
  expect(JSON.parse(server.requests[0].body)).toEqual({ text: 'é\r\n😀' });
  expect((await w.get('a')).result).toEqual({ status: 201, body: { id: '12345678901234567890', text: '1234567890123456 " 1', n: 1.5 } });
  expect(sockets.size).toBe(1);
});

test.each([
  [302, {}, 'uncertain', false],
  [307, {}, 'retry', true],
  [400, {}, 'refused', false],
  [401, {}, 'retry', true],
  [408, {}, 'retry', false],
  [409, {}, 'refused', false],
  [409, { idempotency: { window: '1h' } }, 'uncertain', false],
  [429, {}, 'retry', true],
  [500, {}, 'uncertain', false],
  [503, {}, 'uncertain', true],
  [503, { retryOn: [503] }, 'retry', true],
])('HTTP %i with %j is %s (pause: %s), from one request', async (status, options, outcome, pause) => {
  const server = await httpServer((_, response) => reply(response, status, {}, { location: '/elsewhere' }));
  const answer = await sendOnce(http({ url: server.url, ...options }));
  expect([answer.outcome, answer.pause ?? false, server.requests.length]).toEqual([outcome, pause, 1]);
});

test("Retry-After as a date is read against the server's clock", async () => {
  const headers = { date: 'Wed, 01 Jan 2020 00:00:00 GMT', 'retry-after': 'Wed, 01 Jan 2020 00:00:30 GMT' };
  const server = await httpServer((_, response) => reply(response, 429, {}, headers));
  expect(await sendOnce(http({ url: server.url }))).toMatchObject({ retryAfterMs: 30_000 });
});

test.each([
  ['a dropped connection', (response) => response.destroy(), 'uncertain'],
  ['silence', () => {}, 'uncertain'],
  ['a 200 whose body never ends', (response) => response.write('x'), 'delivered'],
  ['a 200 with a huge body', (response) => response.end('x'.repeat(5_000_000)), 'delivered'],
])('%s is classified by what is known', async (_, handle, outcome) => {
  const server = await httpServer((_request, response) => handle(response));
  const answer = await sendOnce(http({ url: server.url }));
  expect([answer.outcome, server.requests.length, JSON.stringify(answer).length < 70_000]).toEqual([outcome, 1, true]);
});

test('nothing is written without a connection, or once the claim has lapsed', async () => {
  expect(await sendOnce(http({ url: `http://127.0.0.1:${await freePort()}` }))).toMatchObject({ outcome: 'retry', pause: true });
  const server = await httpServer();
  const adapter = http({ url: server.url });
  expect(await sendOnce(adapter, false)).toMatchObject({ outcome: 'retry' });
  await sendOnce(adapter);
  expect(server.requests).toHaveLength(1);
});

test.each([
  ['finds a request whose reply was lost', { stores: true }, 'delivered', 1],
  ['resends on a consistent miss', { consistent: true }, 'delivered', 2],
  ['does not trust a miss by default', {}, 'needs_review', 1],
  ['does not trust an endpoint that answers 200 to anything', { anything: true }, 'needs_review', 1],
])('the look-up %s', async (_, { stores, consistent, anything }: any, status, posts) => {
  const w = await world();
  const server = await httpServer(({ method, url }, response) => {
    if (method === 'POST') return server.posts().length === 1 ? response.destroy() : response.end();
    return reply(response, anything || (stores && url === `/seen/${server.posts()[0].stamp}`) ? 200 : 404, []);
  });
  await w.write(effect('a'));
  await w.relay(http({ ...QUICK, url: server.url, lookup: { url: `${server.url}/seen/{stamp}`, consistent }, settle: 50, lookFor: 200 }));
  await w.until({ a: status });
  expect(server.posts()).toHaveLength(posts);
});

test('secrets in the address and headers reach no row or log, even when the server echoes them', async () => {
  const w = await world();
  const server = await httpServer(({ url, headers, body }, response) => reply(response, body.includes('bad') ? 400 : 200, { url, headers }));
  const url = `${server.url.replace('//', '//user:SECRET%40one@')}/hooks/SECRET2345678901234?token=SECRET3`;
  await w.write([effect('good'), effect('bad')]);
  await w.relay(http({ url, headers: { 'X-Api-Key': 'SECRET-four' } }));
  await w.until({ good: 'delivered', bad: 'failed' });
  const basic = Buffer.from('user:SECRET@one').toString('base64');
  expect(server.requests[0].headers.authorization).toBe(`Basic ${basic}`);
  const stored = JSON.stringify([w.logs, await w.outbox.effects.list(), await w.outbox.effects.history('w')]);
  expect(stored).toContain('[secret]');
  expect([stored.includes('SECRET'), stored.includes(basic)]).toEqual([false, false]);
});

test("a look-up at another origin gets its own credentials, and not the destination's", async () => {
  const notFound = (_, response) => reply(response, 404);
  const [own, other] = [await httpServer(notFound), await httpServer(notFound)];
  for (const lookup of [{ url: `${own.url}/{stamp}` }, { url: `${other.url}/{stamp}`, headers: { 'X-Status-Key': 'theirs' } }]) {
    const adapter = http({ url: own.url, headers: { Authorization: 'Bearer ours' }, lookup });
    await adapter.reconcile({ stamp: 'abc' }, { signal: AbortSignal.timeout(5000) });
  }
  expect([own, other].map(({ requests: [{ headers }] }) => [headers.authorization, headers['x-status-key']]))
    .toEqual([['Bearer ours', undefined], [undefined, 'theirs']]);
});
