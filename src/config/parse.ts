import { z } from 'zod';
import { OutfenceError } from '../errors.js';

export interface Problem {
  path: readonly PropertyKey[];
  message: string;
}

/** Mistakes in settings. Messages name the path and never quote a value, which may be a secret. */
export class ConfigError extends OutfenceError {
  readonly problems: readonly Problem[];

  constructor(problems: readonly Problem[], locate: (problem: Problem) => string) {
    const lines = problems.map((problem) => [locate(problem), problem.path.join('.'), problem.message].filter(Boolean).join(': '));
    super('invalid_config', lines.join('\n'));
    this.problems = problems;
  }
}

const fold = (name: string): string => name.toLowerCase().replace(/[-_ ]/g, '');

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 1; i <= a.length; i++) {
    const next = [i];
    for (let j = 1; j <= b.length; j++) {
      next[j] = Math.min(row[j]! + 1, next[j - 1]! + 1, row[j - 1]! + Number(a[i - 1] !== b[j - 1]));
    }
    row = next;
  }
  return row[b.length]!;
}

/** The known name that `given` spells, in any letter case and with or without `_` and `-`. */
export function match(given: string, known: readonly string[]): string | undefined {
  return known.find((name) => fold(name) === fold(given));
}

export function suggest(given: string, known: readonly string[]): string {
  const near = (name: string): number => editDistance(fold(given), fold(name));
  const [best] = known.filter((name) => near(name) <= 2 || fold(given).startsWith(fold(name))).toSorted((a, b) => near(a) - near(b));
  return best === undefined ? `use one of: ${known.join(', ')}` : `did you mean "${best}"?`;
}

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Spells each setting as the schema does, and reports those that it does not know. */
function respell(schema: z.core.$ZodType, value: unknown, path: PropertyKey[], problems: Problem[]): unknown {
  if (schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault) {
    return respell(schema.unwrap(), value, path, problems);
  }
  if (!isMapping(value)) return value;
  if (schema instanceof z.ZodRecord) {
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, respell(schema.valueType, item, [...path, key], problems)]));
  }
  if (!(schema instanceof z.ZodObject)) return value;

  const shape: z.core.$ZodShape = schema.shape;
  const known = Object.keys(shape);
  const respelled: Record<string, unknown> = {};
  for (const [key, item] of Object.entries(value)) {
    const name = match(key, known);
    if (name === undefined) problems.push({ path: [...path, key], message: `is not a setting; ${suggest(key, known)}` });
    else if (name in respelled) problems.push({ path: [...path, key], message: `sets "${name}" a second time; keep one` });
    else respelled[name] = respell(shape[name]!, item, [...path, key], problems);
  }
  return respelled;
}

const PLAIN_TYPES: Record<string, string> = { object: 'a mapping of settings', record: 'a mapping', array: 'a list' };

function explain(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.input === undefined) return 'is required';
  if (issue.code === 'invalid_key') return issue.issues[0]?.message;
  if (issue.code !== 'invalid_type') return undefined;
  if (issue.expected === 'string') return `must be text${isMapping(issue.input) ? '; put quotes around a value that has braces' : ''}`;
  return `must be ${PLAIN_TYPES[issue.expected] ?? `a ${issue.expected}`}`;
}

/** Validates settings, or throws `invalid_config` with every mistake. `owner` says whose they are. */
export function parseOptions<Schema extends z.ZodType>(schema: Schema, input: unknown, owner: string): z.output<Schema> {
  const problems: Problem[] = [];
  const parsed = schema.safeParse(respell(schema, input, [], problems), { error: explain });
  if (parsed.success && problems.length === 0) return parsed.data;
  throw new ConfigError([...problems, ...(parsed.error?.issues ?? [])], () => owner);
}
