import addressparser from 'nodemailer/lib/addressparser';
import { z } from 'zod';

/** One mailbox, with or without a name. A list in one string would let a name add recipients. */
export const mailbox = z.string().refine((text) => {
  const parsed = addressparser(text);
  return !/\p{Cc}/u.test(text) && parsed.length === 1 && /^[^\s@<>]+@[^\s@<>]+$/.test(parsed[0]?.address ?? '');
}, 'must be one email address, such as ada@example.com or "Ada <ada@example.com>"');

const mailboxes = z.union([mailbox, z.array(mailbox)]);

/** The payload of every email adapter. */
export const emailPayload = z.strictObject({
  to: mailboxes.refine((to) => to.length > 0, 'must name a recipient'),
  cc: mailboxes.optional(),
  bcc: mailboxes.optional(),
  subject: z.string(),
  text: z.string().optional(),
  html: z.string().optional(),
  // Content only: a payload can never name a path or a URL for the relay to read.
  attachments: z
    .array(
      z
        .strictObject({
          filename: z.string(),
          content: z.string(),
          encoding: z.enum(['utf8', 'base64']).optional(),
          contentType: z.string().regex(/^[\w.+-]+\/[\w.+-]+(;[ -~]*)?$/, 'must be a media type').optional(),
        })
        .refine(({ content, encoding }) => encoding !== 'base64' || /^[\w+/\s-]*={0,2}\s*$/.test(content), {
          path: ['content'],
          message: 'must be base64',
        }),
    )
    .optional(),
  inReplyTo: z.string().regex(/^[!-~]+$/, 'must be a Message-ID').optional(),
});

export type EmailPayload = z.input<typeof emailPayload>;
