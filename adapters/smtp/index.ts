import { unescape } from 'node:querystring';
import addressparser from 'nodemailer/lib/addressparser';
import MailComposer from 'nodemailer/lib/mail-composer';
import { domainToASCII } from 'node:url';
import type { z } from 'zod';
import { type Adapter, defineAdapter, destinationOptions, parseOptions, url } from '../../src/adapter/index.js';
import { emailPayload, mailbox } from '../common/email.js';
import { type Server, transmit } from './session.js';

export { type EmailPayload, emailPayload } from '../common/email.js';

const schema = destinationOptions.extend({
  url: url('smtp', 'smtps').refine((text) => !URL.canParse(text) || new URL(text).search === '', 'takes no query; TLS follows from the scheme'),
  from: mailbox,
});

export type SmtpOptions = z.input<typeof schema>;

// RFC 5321 allows a server ten minutes to answer the final dot. Giving up sooner asks a person.
const DEFAULT_TIMEOUT_MS = 600_000;

function serverAt(address: URL, timeoutMs: number): Server {
  const host = address.hostname.replace(/^\[|\]$/g, '').toLowerCase();
  const secure = address.protocol === 'smtps:' || address.port === '465';
  const loopback = /^(localhost|127(\.\d+){3}|::1)$/.test(host);
  const auth = address.username ? { user: unescape(address.username), pass: unescape(address.password) } : undefined;
  return {
    auth,
    options: {
      host,
      port: Number(address.port) || (secure ? 465 : 587),
      secure,
      // Credentials leave this machine only encrypted. A local server's certificate is rarely valid.
      requireTLS: auth !== undefined && !loopback,
      tls: { rejectUnauthorized: !loopback },
      connectionTimeout: 15_000,
      socketTimeout: timeoutMs + 1000,
      socketCloseTimeout: 1000,
    },
  };
}

/** Sends email. SMTP can neither deduplicate nor be searched, so an uncertain send goes to a person. */
export function smtp(options: SmtpOptions): Adapter {
  const { url: text, from, timeout = DEFAULT_TIMEOUT_MS, ...shared } = parseOptions(schema, options, 'smtp');
  const server = serverAt(new URL(text), timeout);
  const domain = domainToASCII(addressparser(from)[0]!.address!.split('@')[1]!) || 'outfence.invalid';
  const { user = '', pass = '' } = server.auth ?? {};
  const base64 = (secret: string): string => Buffer.from(secret).toString('base64');

  return defineAdapter({
    ...shared,
    timeout,
    concurrency: shared.concurrency ?? 4,
    irreversible: shared.irreversible ?? true,
    payload: emailPayload,
    target: `smtp://${server.options.host}:${server.options.port}`,
    secrets: [pass, base64(pass), base64(`\0${user}\0${pass}`)],
    async send({ payload, stamp }, context) {
      const messageId = `<${stamp}@${domain}>`;
      const mail = new MailComposer({
        ...payload,
        from,
        messageId,
        references: payload.inReplyTo,
        // Some providers replace the Message-ID.
        headers: { 'X-Outfence-Stamp': stamp },
        disableFileAccess: true,
        disableUrlAccess: true,
      }).compile();
      return transmit(server, { envelope: mail.getEnvelope(), bytes: await mail.build(), messageId }, context);
    },
  });
}
