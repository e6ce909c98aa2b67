import { smtp } from 'outfence/adapters/smtp';
import { expect, test } from 'vitest';
import { freePort } from '../../scripts/postgres.js';
import { mailServer } from '../support/servers.js';
import { effect, QUICK, world } from '../support/world.js';

const refusal = (responseCode) => Object.assign(new Error('no'), { responseCode });
const MAIL = { to: 'c@example.com', subject: 'Hello', text: 'Body' };

async function send(server, payload, status, options = {}) {
  const w = await world();
  await w.write(effect('a', { payload }));
  await w.relay(smtp({ ...QUICK, url: server.url, from: 'Agent <agent@example.com>', ...options }));
  await w.until({ a: status });
  return { w, state: await w.get('a') };
}

const sendOnce = (url, claimed = true): any =>
  smtp({ url, from: 'agent@example.com' }).send({ payload: MAIL, stamp: 'abc' }, { attempt: 1, signal: AbortSignal.timeout(5000), claimed: () => claimed });

test('sends a whole message, with a stamp, a hidden Bcc and no injected header', async () => {
  const server = await mailServer();
  const { state } = await send(server, {
    to: ['Ada <a@example.com>'], cc: 'b@example.com', bcc: 'hidden@example.com', subject: 'Hi\r\nBcc: evil@example.com',
    text: 'one\n.\ntwo', html: '<p>one</p>', inReplyTo: '<first@example.com>', attachments: [{ filename: 'a.bin', content: 'AAEC', encoding: 'base64' }],
  }, 'delivered');
  const [{ raw, to }] = server.messages;
  const stamp = /^X-Outfence-Stamp: ([\da-f]{32})/m.exec(raw)[1];
  expect(to).toEqual(['a@example.com', 'b@example.com', 'hidden@example.com']);
  expect(state.result).toMatchObject({ messageId: `<${stamp}@example.com>`, accepted: to });
  for (const part of [`Message-ID: <${stamp}@example.com>`, 'In-Reply-To: <first@example.com>', 'one\r\n.\r\ntwo', '<p>one</p>', 'AAEC']) expect(raw).toContain(part);
  expect(raw).not.toMatch(/^Bcc:/im);
});

test.each([
  ['never answers the final dot', () => {}],
  ['hangs up after the final dot', (_, hangUp) => hangUp()],
])('a server that %s has one copy, and a person is asked', async (_, afterData) => {
  const server = await mailServer({ afterData });
  await send(server, MAIL, 'needs_review', { timeout: 1500 });
  expect(server.messages).toHaveLength(1);
});

test('a connection lost before any data is simply retried', async () => {
  let tries = 0;
  const server = await mailServer({ onMailFrom: (_address, _session, done) => (++tries === 1 ? server.hangUp() : done()) });
  await send(server, MAIL, 'delivered');
  expect([tries, server.messages.length]).toEqual([2, 1]);
});

test('one refused recipient makes it partial', async () => {
  const server = await mailServer({ onRcptTo: ({ address }, _session, done) => done(address.startsWith('gone') ? refusal(550) : undefined) });
  const { w, state } = await send(server, { ...MAIL, cc: 'gone@example.com' }, 'needs_review');
  expect(state.reason).toBe('sent to c@example.com, but not to gone@example.com (550 no)');
  expect([await w.review(), server.messages.length]).toEqual([['partial a'], 1]);
});

test.each([
  ['an unknown recipient', { onRcptTo: (_a, _s, done) => done(refusal(550)) }, 'refused', false],
  ['greylisting', { onRcptTo: (_a, _s, done) => done(refusal(451)) }, 'retry', false],
  ['a refused message', { afterData: (done) => done(refusal(554)) }, 'refused', false],
  ['a deferred message', { afterData: (done) => done(refusal(451)) }, 'retry', false],
  ['a message that is too large', { size: 10 }, 'refused', false],
  ['a refused sender', { onMailFrom: (_a, _s, done) => done(refusal(553)) }, 'retry', true],
  ['a server that wants a sign-in', { authOptional: false }, 'retry', true],
  ['a busy server', { onConnect: (_s, done) => done(refusal(421)) }, 'retry', true],
])('%s is classified', async (_, options, outcome, pause) => {
  const answer = await sendOnce((await mailServer(options)).url);
  expect([answer.outcome, answer.pause ?? false]).toEqual([outcome, pause]);
});

test.each([[['STARTTLS']], [[]]])('signs in (disabled: %j), and bad credentials or no server pause the destination', async (disabledCommands) => {
  const onAuth = ({ username, password }, _session, done) => (password === 'p@ss word' ? done(null, { user: username }) : done(refusal(535)));
  const server = await mailServer({ authOptional: false, onAuth, disabledCommands });
  expect(await sendOnce(server.url.replace('//', '//me:p%40ss%20word@'))).toMatchObject({ outcome: 'delivered' });
  expect(await sendOnce(server.url.replace('//', '//me:wrong@'))).toMatchObject({ outcome: 'retry', pause: true });
  expect(await sendOnce(`smtp://127.0.0.1:${await freePort()}`)).toMatchObject({ outcome: 'retry', pause: true });
});

test('no data is written once the claim has lapsed', async () => {
  const server = await mailServer();
  expect(await sendOnce(server.url, false)).toMatchObject({ outcome: 'retry' });
  await sendOnce(server.url);
  expect(server.messages).toHaveLength(1);
});

test.each([
  [{ attachments: [{ filename: 'a', path: './package.json' }] }, 'attachments.0'],
  [{ text: { path: './package.json' } }, 'text'],
  [{ from: 'boss@example.com' }, '"from"'],
  [{ to: 'a@example.com, b@example.com' }, 'one email address'],
  [{ to: [] }, 'recipient'],
])('the payload %j fails without a send', async (fields, reason) => {
  const server = await mailServer();
  const { state } = await send(server, { ...MAIL, ...fields }, 'failed');
  expect([state.reason, server.messages]).toEqual([expect.stringContaining(reason), []]);
});
