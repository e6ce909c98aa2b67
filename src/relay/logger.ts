import { destination, pino, stdTimeFunctions } from 'pino';

/** The part of a pino logger that the relay uses. Payloads and secrets are never passed to it. */
export type Logger = Record<'debug' | 'info' | 'warn' | 'error', (fields: object, message: string) => void>;

/** JSON lines on a file descriptor. */
export function createLogger(level: string, descriptor: 1 | 2): Logger {
  return pino(
    { level, base: null, timestamp: stdTimeFunctions.isoTime, formatters: { level: (label) => ({ level: label }) } },
    destination({ dest: descriptor, sync: true }),
  );
}
