import { z } from 'zod';

const ticket = z.union([z.int().positive(), z.string().min(1)]);

/** The payload of every ticketing adapter. */
export const ticketPayload = z.discriminatedUnion('action', [
  z.strictObject({ action: z.literal('create'), title: z.string().min(1), body: z.string().optional() }),
  z.strictObject({ action: z.literal('comment'), ticket, body: z.string().min(1) }),
  z.strictObject({ action: z.literal('close'), ticket }),
]);

export type TicketPayload = z.input<typeof ticketPayload>;
