import { z } from 'zod';
import {
  type Adapter, defineAdapter, destinationOptions, type Effect, type LookupContext, parseOptions, url,
} from '../../src/adapter/index.js';
import { bodyOf } from '../common/http-client.js';
import { type TicketPayload, ticketPayload } from '../common/ticket.js';
import { GitHubApi, ReadFailed } from './api.js';

export { type TicketPayload, ticketPayload } from '../common/ticket.js';

const schema = destinationOptions.extend({
  repo: z.string().trim().regex(/^[\w.-]+\/[\w.-]+$/, 'must be owner/name'),
  token: z.string().trim().regex(/^[!-~]+$/, 'must be a token, on one line'),
  baseUrl: url('https', 'http').prefault('https://api.github.com'),
  author: z.string().min(1).optional(),
});

export type GitHubOptions = z.input<typeof schema>;

/** An issue or a comment. */
interface Entry {
  id?: number;
  number?: number;
  state?: string;
  html_url?: string;
  body?: string | null;
  user?: { login: string } | null;
  pull_request?: unknown;
}

// Allows for the database's clock being ahead of GitHub's.
const CLOCK_MARGIN_MS = 3_600_000;

// The number goes into a path.
const payloadSchema = ticketPayload.refine((payload) => payload.action === 'create' || /^[1-9]\d*$/.test(String(payload.ticket)), {
  path: ['ticket'],
  message: 'must be an issue number',
});

const marker = (stamp: string): string => `<!-- outfence:${stamp} -->`;

function resultOf(payload: TicketPayload, entry: Entry | null): object {
  const number = payload.action === 'create' ? entry?.number : Number(payload.ticket);
  return { number, url: entry?.html_url, comment: payload.action === 'comment' ? entry?.id : undefined };
}

/** Creates, comments on and closes GitHub issues. A hidden marker at the end of the body carries the stamp. */
export function github(options: GitHubOptions): Adapter {
  const { repo, token, baseUrl, author, ...shared } = parseOptions(schema, options, 'github');
  const api = new GitHubApi(baseUrl, token);
  const issues = `/repos/${repo}/issues`;

  async function find({ payload, stamp }: Effect<TicketPayload>, { since, signal }: LookupContext): Promise<Entry | undefined> {
    if (payload.action === 'close') {
      const issue = await api.read<Entry>(`${issues}/${payload.ticket}`, signal);
      return issue.state === 'closed' ? issue : undefined;
    }
    const login = author ?? (await api.read<{ login: string }>('/user', signal)).login;
    const query = `per_page=100&since=${new Date(since.getTime() - CLOCK_MARGIN_MS).toISOString().replace(/\.\d+/, '')}`;
    const path =
      payload.action === 'create'
        ? `${issues}?state=all&creator=${encodeURIComponent(login)}&${query}`
        : `${issues}/${payload.ticket}/comments?${query}`;
    for await (const entry of api.list<Entry>(path, signal)) {
      // Anyone can copy a marker, and our own later text can quote one. Only ours, as the last line, counts.
      const ours = entry.user?.login.toLowerCase() === login.toLowerCase() && !entry.pull_request;
      if (ours && entry.body?.trimEnd().split('\n').at(-1) === marker(stamp)) return entry;
    }
    return undefined;
  }

  return defineAdapter<TicketPayload>({
    ...shared,
    // GitHub asks for requests one at a time, and its lists have been seen to lag by minutes.
    concurrency: shared.concurrency ?? 1,
    lookFor: shared.lookFor ?? '10m',
    payload: payloadSchema,
    target: `${api.address}/repos/${repo}`.toLowerCase(),
    secrets: [token],
    async send({ payload, stamp }, context) {
      const stamped = (body = ''): string => `${body}\n\n${marker(stamp)}`;
      const response = await (
        payload.action === 'create' ? api.write('POST', issues, { title: payload.title, body: stamped(payload.body) }, context)
        : payload.action === 'comment' ? api.write('POST', `${issues}/${payload.ticket}/comments`, { body: stamped(payload.body) }, context)
        : api.write('PATCH', `${issues}/${payload.ticket}`, { state: 'closed' }, context));
      if (response.status === undefined || response.status >= 300) return api.explain(response, `/repos/${repo}`, context.signal);
      const entry = bodyOf(response) as Entry | null;
      // Later effects need the number, which a look-up can still get.
      if (payload.action === 'create' && entry?.number === undefined) return { outcome: 'uncertain', reason: 'the reply did not say which issue was made' };
      return { outcome: 'delivered', result: resultOf(payload, entry) };
    },
    async reconcile(effect, context) {
      try {
        const entry = await find(effect, context);
        return entry ? { outcome: 'found', result: resultOf(effect.payload, entry) } : { outcome: 'unknown', missed: true };
      } catch (error) {
        if (error instanceof ReadFailed) return { outcome: 'unknown', reason: error.message, retryAfterMs: error.retryAfterMs };
        throw error;
      }
    },
    close: () => api.close(),
  });
}
