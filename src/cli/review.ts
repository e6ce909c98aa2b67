import { userInfo } from 'node:os';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { OutfenceError } from '../errors.js';
import type { Decision, ReviewItem } from '../review/review.js';
import { answer, wholeNumber } from './context.js';
import { age, commandFor, printable, table } from './print.js';

type DecisionOptions = Pick<Decision, 'reason' | 'result'> & { by?: string; as?: Decision['decision'] };

export function renderReview({ total, items }: { total: number; items: ReviewItem[] }): string[] {
  if (items[0] === undefined) return ['Nothing needs a person.'];
  const rows = items.map((item) => [item.kind, item.workflow, item.key, item.destination, age(item.since), item.reason]);
  return [
    ...table([['KIND', 'WORKFLOW', 'KEY', 'DESTINATION', 'AGE', 'REASON'], ...rows], 100),
    '',
    ...(total > items.length ? [`Showing ${items.length} of ${total}; --limit shows more.`] : []),
    `For the evidence and the choices: ${commandFor('effects show', items[0])}`,
  ];
}

function parseResult(text: string): unknown {
  try {
    return JSON.parse(text, (_field, value: unknown) => {
      if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER) throw new RangeError();
      return value;
    });
  } catch (error) {
    throw new InvalidArgumentError(error instanceof RangeError ? 'Write a number this large as a string.' : `It must be JSON, such as '{"number": 12}'.`);
  }
}

async function parseDuration(text: string): Promise<number> {
  const parsed = (await import('../config/values.js')).durationOrZero.safeParse(text);
  if (!parsed.success) throw new OutfenceError('invalid_input', `--overdue ${parsed.error.issues[0]!.message}`);
  return parsed.data;
}

function operator(): string {
  try {
    return userInfo().username;
  } catch {
    throw new OutfenceError('invalid_input', 'this process has no user name to record; pass --by NAME');
  }
}

function addDecision(program: Command, name: string, description: string): Command {
  return program
    .command(`${name} <workflow> <key>`)
    .description(description)
    .option('--reason <text>', 'why, for the history')
    .option('--by <name>', 'who decides (default: your user name)')
    .action((workflow: string, key: string, { as, by = operator(), reason, result }: DecisionOptions, command: Command) => {
      if (result !== undefined && as !== 'delivered') throw new OutfenceError('invalid_input', '--result goes with --as delivered');
      const decision = as ?? (name as Decision['decision']);
      return answer(
        command,
        (outbox) => outbox.review.decide(workflow, key, { decision, by, reason, result }),
        ({ status }) => [printable(`${workflow} ${key} is now ${status}.`)],
      );
    });
}

export function addReviewCommands(program: Command): void {
  program
    .command('review')
    .description('list all that needs a person, oldest first')
    .option('--overdue <duration>', 'list effects that have been ready for this long (default: 5m)')
    .option('--limit <count>', 'at most this many (default: 100)', wholeNumber)
    .action(async ({ overdue, limit }: { overdue?: string; limit?: number }, command: Command) => {
      const overdueMs = overdue === undefined ? undefined : await parseDuration(overdue);
      await answer(command, (outbox) => outbox.review.list({ overdueMs, limit }), renderReview);
    });

  addDecision(program, 'resolve', 'settle an effect that may have landed')
    .addOption(new Option('--as <outcome>', 'resend risks a duplicate').choices(['delivered', 'failed', 'resend']).makeOptionMandatory())
    .option('--result <json>', 'with --as delivered: the result, for effects and agents that wait for it', parseResult);
  addDecision(program, 'approve', 'let an effect that awaits approval go out');
  addDecision(program, 'reject', 'cancel an effect that awaits approval');
  addDecision(program, 'adopt', 'send an orphan: a fenced effect with no live owner');
  addDecision(program, 'cancel', 'cancel an unsent effect, or dismiss a failed one');
}
