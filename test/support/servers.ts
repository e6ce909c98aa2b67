import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect, createServer as createTcpServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { SMTPServer } from 'smtp-server';
import { onTestFinished } from 'vitest';

async function listen(server, port = 0) {
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return server.address().port;
}

/** Notes each whole request, then lets `handle` answer it. */
export async function httpServer(handle: any = (_request, response) => response.end(), port = 0) {
  const requests = [];
  const server = createServer((incoming, response) => {
    const note = (body) => {
      const { method, url, headers } = incoming;
      const request = { method, url, headers, body, stamp: headers['idempotency-key'], at: performance.now() };
      requests.push(request);
      return handle(request, response);
    };
    void text(incoming).then(note, () => {});
  });
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${await listen(server, port)}`, requests, posts: () => requests.filter(({ method }) => method === 'POST') };
}

export const reply = (response, status, body = {}, headers = {}) => response.writeHead(status, headers).end(JSON.stringify(body));

/** `afterData(done, hangUp)` runs once a message is stored. */
export async function mailServer({ afterData = (done, _hangUp) => done(), ...options }: any = {}) {
  const messages = [];
  const hangUp = () => server.connections.forEach((connection) => connection.close());
  const server = new SMTPServer({
    authOptional: true,
    allowInsecureAuth: true,
    disabledCommands: ['STARTTLS'],
    disableReverseLookup: true,
    closeTimeout: 1,
    onData(stream, session, done) {
      void text(stream).then((raw) => {
        messages.push({ raw, to: session.envelope.rcptTo.map(({ address }) => address) });
        afterData(done, hangUp);
      }, () => {});
    },
    ...options,
  }).on('error', () => {});
  onTestFinished(() => server.close());
  return { url: `smtp://127.0.0.1:${await listen(server.server)}`, messages, hangUp };
}

/** A simulator of GitHub's issue API, with short pages. `intercept` may answer a request first. */
export async function githubServer() {
  const state = { issues: [], comments: [], hidden: false, intercept: (_request, _response): any => false, afterWrite: (answer, _response) => answer() };
  const user = { login: 'agent' };
  const server = await httpServer((request, response) => {
    if (state.intercept(request, response)) return undefined;
    if (request.headers.authorization !== 'Bearer test-token') return reply(response, 401, { message: 'Bad credentials' });
    const address = new URL(request.url, server.url);
    if (address.pathname === '/user') return reply(response, 200, user);
    const [known, issues, number, comments] = /^\/repos\/acme\/support(\/issues)?(?:\/(\d+))?(\/comments)?$/.exec(address.pathname) ?? [];
    const issue = state.issues[Number(number) - 1];
    if (!known || (number && !issue)) return reply(response, 404, { message: 'Not Found' });

    if (request.method !== 'GET') {
      const fields = JSON.parse(request.body);
      const entry = request.method === 'PATCH' ? Object.assign(issue, fields) : { ...fields, user };
      if (comments) state.comments.push(Object.assign(entry, { id: 9000 + state.comments.length, issue: issue.number }));
      else if (!number) state.issues.push(Object.assign(entry, { number: state.issues.length + 1, state: 'open' }));
      return state.afterWrite(() => reply(response, request.method === 'PATCH' ? 200 : 201, entry), response);
    }
    if (!issues || (number && !comments)) return reply(response, 200, issue);
    const all = comments
      ? state.comments.filter((comment) => comment.issue === issue.number)
      : state.issues.filter((one) => one.state === 'open' || address.searchParams.get('state') === 'all');
    const page = Number(address.searchParams.get('page') ?? 1);
    address.searchParams.set('page', String(page + 1));
    if (state.hidden) return reply(response, 200, []);
    return reply(response, 200, all.slice(page * 2 - 2, page * 2), all.length > page * 2 ? { link: `<${address.href}>; rel="next"` } : {});
  });
  return Object.assign(state, server, { options: { repo: 'acme/support', token: 'test-token', baseUrl: server.url } });
}

/** Stands between a client and the test's database. It can swallow all traffic, or cut a connection at a chosen reply. */
export async function databaseProxy(url) {
  const target = new URL(url);
  const state = { swallow: false, cutReply: (_request: string, _reply: string) => false };
  const sockets = new Set<any>();
  const server = createTcpServer({ allowHalfOpen: true }, (near) => {
    const far = connect(Number(target.port || 5432), target.hostname);
    const close = () => state.swallow || (near.destroy(), far.destroy());
    let request = '';
    near.on('data', (chunk) => {
      request = chunk.toString();
      if (!state.swallow) far.write(chunk);
    });
    far.on('data', (chunk) => (state.cutReply(request, chunk.toString()) ? close() : state.swallow || near.write(chunk)));
    for (const socket of [near, far]) sockets.add(socket.setNoDelay().on('error', close).on('end', close));
  });
  const cutAll = () => sockets.forEach((socket) => socket.destroy());
  onTestFinished(() => {
    server.close();
    cutAll();
  });
  return Object.assign(state, { cutAll, url: Object.assign(new URL(url), { host: `127.0.0.1:${await listen(server)}` }).href });
}
