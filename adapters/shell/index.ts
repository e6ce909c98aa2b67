import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { hostname } from 'node:os';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import {
  type Adapter, codeOf, defineAdapter, destinationOptions, duration, flag, type LookupAnswer, messageOf, parseOptions,
} from '../../src/adapter/index.js';
import { buildArgv, placeholdersIn } from './argv.js';
import { Journal } from './journal.js';
import type { Job } from './runner.js';

const RUNNER = fileURLToPath(new URL('./runner.js', import.meta.url));
/** For the runner to start, and to write the exit. */
const RUNNER_MARGIN_MS = 5000;
const INHERITED_ENV = ['PATH', 'HOME', 'LANG', 'TZ', 'TMPDIR'];

const schema = destinationOptions.extend({
  journal: z.string().min(1),
  commands: z.record(
    z.string(),
    z.object({
      argv: z
        .array(z.string())
        .min(1, 'must name a program')
        .refine((argv) => placeholdersIn(argv.slice(0, 1)).size === 0, 'must not let an argument choose the program'),
      timeout: duration.optional(),
      cwd: z.string().prefault('.'),
      env: z.record(z.string(), z.string()).prefault({}),
      allowOptions: flag.prefault(false),
    }),
  ),
});

export type ShellOptions = z.input<typeof schema>;

export const shellPayload = z.strictObject({
  command: z.string(),
  args: z
    .record(z.string(), z.union([z.string(), z.number().refine((n) => Math.abs(n) <= Number.MAX_SAFE_INTEGER, 'must be a string, to keep its digits')]))
    .optional(),
});

export type ShellPayload = z.input<typeof shellPayload>;

type Fate =
  | { fate: 'succeeded'; result: object }
  | { fate: 'never_ran'; reason: string }
  | { fate: 'running' | 'failed'; reason: string; result?: object };

function isGone(pid: number): boolean {
  try {
    return !process.kill(pid, 0);
  } catch (error) {
    return codeOf(error) === 'ESRCH';
  }
}

/** What became of an attempt. One that has not started is voided, so that it never can. */
function settle(journal: Journal, attempt: string): Fate {
  const { start } = journal.start(attempt, { voided: true });
  if (start.voided) return { fate: 'never_ran', reason: 'the command was never started' };
  // Asked before the exit is read, since a runner writes its exit and then goes.
  const over = Date.now() > start.endsBy + RUNNER_MARGIN_MS || (start.host === hostname() && isGone(start.pid));
  const exit = journal.exit(attempt);
  if (exit === undefined) {
    return over ? { fate: 'failed', reason: 'the command started, and no exit was recorded' } : { fate: 'running', reason: 'the command is still running' };
  }
  if (exit.notStarted !== undefined) return { fate: 'never_ran', reason: `the command could not start: ${exit.notStarted}` };

  const { exitCode, signal, timedOut, stdout, stderr, truncated } = exit;
  const result = { exitCode, stdout, stderr, truncated: truncated || undefined };
  if (exitCode === 0) return { fate: 'succeeded', result };
  const how = timedOut ? 'timed out and was killed' : signal ? `was ended by ${signal}` : `exited with ${exitCode}`;
  return { fate: 'failed', result, reason: [`the command ${how}`, stderr.trim().slice(-500)].filter(Boolean).join(': ') };
}

async function launch(job: Job, signal: AbortSignal): Promise<void> {
  // In a session of its own, the runner outlives the relay and its terminal.
  const runner = spawn(process.execPath, [RUNNER], { detached: true, env: {}, stdio: ['pipe', 'ignore', 'ignore'] });
  const ended = once(runner, 'exit', { signal });
  // Whatever goes wrong here, the journal says whether the command ran.
  runner.stdin?.on('error', () => {}).end(JSON.stringify(job));
  await ended.catch(() => runner.unref());
}

/** Runs named commands, with no shell. Relative paths start from `directory`. */
export function shell(options: ShellOptions, directory: string = process.cwd()): Adapter {
  const { journal: path, commands, timeout = 60_000, ...shared } = parseOptions(schema, options, 'shell');
  const journal = new Journal(resolve(directory, path));
  const id = journal.open();
  const replaced = `the journal ${journal.directory} was removed or replaced while the relay ran`;
  const longestMs = Math.max(timeout, ...Object.values(commands).map((command) => command.timeout ?? 0)) + RUNNER_MARGIN_MS;
  const secrets = Object.values(commands).flatMap(({ env }) => Object.values(env).filter((value) => value.length >= 6));

  return defineAdapter({
    ...shared,
    concurrency: shared.concurrency ?? 4,
    irreversible: shared.irreversible ?? true,
    timeout: longestMs,
    lookFor: shared.lookFor ?? longestMs + RUNNER_MARGIN_MS,
    payload: shellPayload,
    target: `journal ${id}`,
    secrets,
    async send({ payload, workflow, key, stamp, epoch }, context) {
      if (!Object.hasOwn(commands, payload.command)) {
        return { outcome: 'refused', reason: `"${payload.command}" is not one of the commands: ${Object.keys(commands).join(', ')}` };
      }
      const command = commands[payload.command]!;
      const argv = buildArgv(command.argv, payload.args ?? {}, command.allowOptions);
      if (typeof argv === 'string') return { outcome: 'refused', reason: argv };
      if (journal.id() !== id) return { outcome: 'retry', pause: true, reason: `${replaced}; restart the relay` };

      const attempt = `${stamp}.${context.attempt}`;
      const env = {
        ...Object.fromEntries(INHERITED_ENV.flatMap((name) => (process.env[name] === undefined ? [] : [[name, process.env[name]]]))),
        ...command.env,
        OUTFENCE_WORKFLOW: workflow,
        OUTFENCE_KEY: key,
        OUTFENCE_STAMP: stamp,
        OUTFENCE_EPOCH: String(epoch),
      };
      const cwd = resolve(directory, command.cwd);
      await launch({ journal: journal.directory, attempt, argv, cwd, env, secrets, timeoutMs: command.timeout ?? timeout }, context.signal);

      const outcome = settle(journal, attempt);
      if (outcome.fate === 'succeeded') return { outcome: 'delivered', result: outcome.result };
      if (outcome.fate === 'never_ran') return { outcome: 'retry', reason: outcome.reason };
      return { outcome: 'uncertain', reason: outcome.reason, result: outcome.result };
    },
    reconcile({ stamp }, { attempts }): LookupAnswer {
      if (journal.id() !== id) return { outcome: 'review', reason: replaced };
      let fates: Fate[];
      try {
        fates = attempts.map((attempt) => settle(journal, `${stamp}.${attempt}`));
      } catch (error) {
        return { outcome: 'unknown', reason: `cannot use the journal: ${messageOf(error)}` };
      }
      const ran = fates.find(({ fate }) => fate === 'succeeded') ?? fates.find(({ fate }) => fate !== 'never_ran');
      if (ran === undefined) return { outcome: 'absent', proven: true };
      if (ran.fate === 'succeeded') return { outcome: 'found', result: ran.result };
      return { outcome: ran.fate === 'running' ? 'unknown' : 'review', reason: ran.reason };
    },
  });
}
