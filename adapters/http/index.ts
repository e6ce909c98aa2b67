import { createHash, randomBytes } from 'node:crypto';
import { unescape } from 'node:querystring';
import { z } from 'zod';
import {
  type Adapter, defineAdapter, destinationOptions, type Effect, flag, integer, longDuration,
  type LookupAnswer, type LookupContext, parseOptions, url,
} from '../../src/adapter/index.js';
import { bodyOf, describe, HttpClient, type NoResponse, type Response, retryAfterMs, setback } from '../common/http-client.js';

const MAX_RESPONSE_BYTES = 65_536;
const OWN_HEADERS = /^(host|content-length|transfer-encoding|connection|keep-alive|upgrade|expect|idempotency-key)$/i;
const PLAIN_HEADERS = /^(accept.*|content-type|user-agent|.*-version)$/;
const BASE_HEADERS = { 'content-type': 'application/json', 'user-agent': 'outfence' };

const headerSettings = z
  .record(
    z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, 'is not a header name').refine((name) => !OWN_HEADERS.test(name), 'is set by the adapter'),
    z.string().trim().regex(/^[\t\x20-\x7e]*$/, 'must be printable ASCII on one line'),
  )
  .prefault({});

const schema = destinationOptions.extend({
  url: url('http', 'https'),
  headers: headerSettings,
  idempotency: z.object({ window: longDuration }).optional(),
  lookup: z
    .object({
      url: url('http', 'https').refine((text) => /^[^/]*\/\/[^/?{]*[/?].*\{stamp\}/.test(text), 'must have {stamp} in its path or query'),
      headers: headerSettings,
      consistent: flag.prefault(false),
    })
    .optional(),
  retryOn: z.array(integer(300, 599)).prefault([]),
});

export type HttpOptions = z.input<typeof schema>;

/** A webhook's address is often its password, so parts that look like tokens count as secrets. */
function secretsIn(address: URL): string[] {
  const tokens = [...address.pathname.split('/'), ...address.searchParams.values()].filter((part) => part.length >= 16 && /[\dA-Z]/.test(part));
  const named = [...address.searchParams].filter(([name]) => /key|token|secret|sig|pass|auth/i.test(name)).map(([, value]) => value);
  return [unescape(address.password || address.username), ...tokens, ...named];
}

function headersFor({ username, password }: URL, given: Record<string, string>): Record<string, string> {
  return {
    ...((username || password) && { authorization: `Basic ${Buffer.from(unescape(`${username}:${password}`)).toString('base64')}` }),
    ...Object.fromEntries(Object.entries(given).map(([name, value]) => [name.toLowerCase(), value])),
  };
}

const resultOf = (response: Response): object => ({ status: response.status, body: bodyOf(response), truncated: response.truncated || undefined });

/** POSTs the payload as JSON, with the stamp in `Idempotency-Key`. */
export function http(options: HttpOptions): Adapter {
  const { url: text, headers: given, lookup, retryOn, ...shared } = parseOptions(schema, options, 'http');
  const address = new URL(text);
  const path = address.pathname + address.search;
  const client = new HttpClient(address.origin, MAX_RESPONSE_BYTES);
  const headers = { ...BASE_HEADERS, ...headersFor(address, given) };
  const lookupAddress = lookup && new URL(lookup.url);
  const lookupClient = lookupAddress && new HttpClient(lookupAddress.origin, MAX_RESPONSE_BYTES);
  // One origin's credentials never go to another.
  const lookupHeaders = {
    ...(lookupAddress?.origin === address.origin ? headers : BASE_HEADERS),
    ...(lookup && headersFor(lookupAddress!, lookup.headers)),
  };

  async function reconcile({ stamp }: Effect, { signal }: LookupContext): Promise<LookupAnswer> {
    const ask = (wanted: string): Promise<Response | NoResponse> => {
      const { pathname, search } = new URL(lookup!.url.replaceAll('{stamp}', wanted));
      return lookupClient!.request({ method: 'GET', path: pathname + search, headers: lookupHeaders, signal });
    };
    const response = await ask(stamp);
    if (response.status === 404) return lookup!.consistent ? { outcome: 'absent' } : { outcome: 'unknown', missed: true };
    if (response.status !== 200) {
      return { outcome: 'unknown', reason: describe(response), retryAfterMs: response.status === undefined ? undefined : retryAfterMs(response) };
    }
    // A search that returns an empty list, or a sign-in page, answers 200 to any stamp.
    const control = await ask(randomBytes(16).toString('hex'));
    if (control.status === 404) return { outcome: 'found', result: resultOf(response) };
    return { outcome: 'unknown', reason: `the look-up must answer 404 for a stamp that it has never seen, but gave ${describe(control)}` };
  }

  return defineAdapter({
    ...shared,
    concurrency: shared.concurrency ?? 32,
    target: `${address.origin} #${createHash('sha256').update(path).digest('hex').slice(0, 8)}`,
    secrets: [
      ...[address, lookupAddress ?? []].flat().flatMap(secretsIn),
      ...[headers, lookupHeaders].flatMap(Object.entries<string>).flatMap(([name, value]) =>
        PLAIN_HEADERS.test(name) ? [] : [value, value.replace(/^\S+ +/, '')]),
    ],
    reconcile: lookup && reconcile,
    async send({ json, stamp }, context) {
      const response = await client.request({
        method: 'POST',
        path,
        headers: { ...headers, 'idempotency-key': stamp },
        body: json,
        signal: context.signal,
        mayStart: () => context.claimed(),
      });
      if (response.status === undefined) return setback(response);
      if (response.status < 300) return { outcome: 'delivered', result: resultOf(response) };
      const wait = { reason: describe(response), retryAfterMs: retryAfterMs(response) };
      if (retryOn.includes(response.status)) return { outcome: 'retry', pause: response.status >= 502 && response.status <= 504, ...wait };
      // To a server that deduplicates, 409 means that an earlier request with this key is still running.
      if (response.status === 409 && shared.idempotency) return { outcome: 'uncertain', ...wait };
      return setback(response);
    },
    async close() {
      await Promise.all([client.close(), lookupClient?.close()]);
    },
  });
}
