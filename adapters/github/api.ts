import type { SendAnswer, SendContext } from '../../src/adapter/index.js';
import { describe, HttpClient, msUntil, type NoResponse, type Response, retryAfterMs, setback } from '../common/http-client.js';

// A page holds up to 100 bodies of 65,536 characters.
const MAX_RESPONSE_BYTES = 64 * 1024 * 1024;

/** A read that failed, and so shows nothing. */
export class ReadFailed extends Error {
  readonly retryAfterMs: number | undefined;

  constructor(response: Response | NoResponse) {
    super(describe(response));
    this.retryAfterMs = response.status === undefined ? undefined : rateLimitMs(response);
  }
}

/** GitHub signals a rate limit with 403 or 429, and documents this order for how long to wait. */
function rateLimitMs(response: Response): number | undefined {
  if (response.status !== 403 && response.status !== 429) return undefined;
  if (response.header('retry-after') !== undefined) return retryAfterMs(response);
  if (response.header('x-ratelimit-remaining') === '0') return msUntil(response, Number(response.header('x-ratelimit-reset')) * 1000) ?? 1000;
  return response.status === 429 || /rate limit/i.test(response.text) ? 60_000 : undefined;
}

export class GitHubApi {
  readonly #base: URL;
  readonly #prefix: string;
  readonly #headers: Record<string, string>;
  readonly #client: HttpClient;

  constructor(baseUrl: string, token: string) {
    this.#base = new URL(baseUrl);
    this.#prefix = this.#base.pathname.replace(/\/+$/, '');
    this.#client = new HttpClient(this.#base.origin, MAX_RESPONSE_BYTES);
    this.#headers = {
      accept: 'application/vnd.github+json',
      authorization: `Bearer ${token}`,
      'content-type': 'application/json',
      'user-agent': 'outfence',
      'x-github-api-version': '2022-11-28',
    };
  }

  get address(): string {
    return this.#base.origin + this.#prefix;
  }

  write(method: 'POST' | 'PATCH', path: string, body: object, context: SendContext): Promise<Response | NoResponse> {
    const request = { method, path: this.#prefix + path, headers: this.#headers, body: JSON.stringify(body) };
    return this.#client.request({ ...request, signal: context.signal, mayStart: () => context.claimed() });
  }

  async read<Data>(path: string, signal: AbortSignal): Promise<Data> {
    return JSON.parse((await this.#get(this.#prefix + path, signal)).text) as Data;
  }

  /** Every item of every page. */
  async *list<Item>(path: string, signal: AbortSignal): AsyncGenerator<Item> {
    for (let next: string | undefined = this.#prefix + path; next !== undefined; ) {
      const response = await this.#get(next, signal);
      yield* JSON.parse(response.text) as Item[];
      const link = /<([^>]+)>;\s*rel="next"/.exec(response.header('link') ?? '')?.[1];
      // Only its path is used, so the token goes to no other host.
      const address = link === undefined ? undefined : new URL(link, this.#base);
      next = address && address.pathname + address.search;
    }
  }

  /** What a write that did not succeed means. `repo` is the path to check when the answer may hide bad credentials. */
  async explain(response: Response | NoResponse, repo: string, signal: AbortSignal): Promise<SendAnswer> {
    if (response.status === undefined) return setback(response);
    const reason = describe(response);
    const waitMs = rateLimitMs(response);
    if (waitMs !== undefined) return { outcome: 'retry', reason, pause: true, retryAfterMs: waitMs };
    if (response.status === 403 && /locked/i.test(response.text)) return { outcome: 'refused', reason };
    // A token that cannot see a private repository gets 404, just as a missing ticket does.
    if (response.status === 404 && !(await this.#get(this.#prefix + repo, signal).then(Boolean, () => false))) {
      return { outcome: 'retry', pause: true, reason: `${reason}; check "repo" and that the token can see it` };
    }
    return setback(response);
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  async #get(path: string, signal: AbortSignal): Promise<Response> {
    const response = await this.#client.request({ method: 'GET', path, headers: this.#headers, signal });
    if (response.status !== 200 || response.truncated) throw new ReadFailed(response);
    return response;
  }
}
