import { randomUUID } from 'node:crypto';
import { closeSync, fsyncSync, linkSync, mkdirSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** Who won an attempt's start marker: its runner, or a reconciler that voided it. */
export type Start = { voided: true } | { voided?: undefined; host: string; pid: number; endsBy: number };

export type Exit =
  | { notStarted: string }
  | { notStarted?: undefined; exitCode: number | null; signal: string | null; timedOut: boolean; stdout: string; stderr: string; truncated: boolean };

const codeIs = (error: unknown, code: string): boolean => (error as NodeJS.ErrnoException).code === code;

/**
 * A folder with up to two files for each attempt, `STAMP.N.start` and `STAMP.N.exit`. A command runs
 * only if its runner created the first, so whoever else creates it knows that the command never will.
 */
export class Journal {
  readonly directory: string;

  constructor(directory: string) {
    this.directory = directory;
  }

  /** Creates the folder if need be, and returns the id that tells it from any other. */
  open(): string {
    mkdirSync(this.directory, { recursive: true, mode: 0o700 });
    if (this.id() === undefined) this.#create('journal', { format: 1, id: randomUUID() });
    return this.id()!;
  }

  id(): string | undefined {
    return this.#read<{ id: string }>('journal')?.id;
  }

  /** Tries to write the start marker, and returns whichever stands. */
  start(attempt: string, start: Start): { won: boolean; start: Start } {
    const won = this.#create(`${attempt}.start`, start);
    return { won, start: won ? start : this.#read<Start>(`${attempt}.start`)! };
  }

  finish(attempt: string, exit: Exit): void {
    this.#create(`${attempt}.exit`, exit);
  }

  exit(attempt: string): Exit | undefined {
    return this.#read(`${attempt}.exit`);
  }

  /** Exclusive, whole and durable: the file appears by a link, and a power cut does not undo it. */
  #create(name: string, content: object): boolean {
    const staged = join(this.directory, `.${randomUUID()}`);
    try {
      writeFileSync(staged, JSON.stringify(content), { mode: 0o600, flush: true });
      linkSync(staged, join(this.directory, name));
    } catch (error) {
      if (codeIs(error, 'EEXIST')) return false;
      throw error;
    } finally {
      rmSync(staged, { force: true });
    }
    const folder = openSync(this.directory, 'r');
    try {
      fsyncSync(folder);
    } finally {
      closeSync(folder);
    }
    return true;
  }

  #read<Content>(name: string): Content | undefined {
    try {
      return JSON.parse(readFileSync(join(this.directory, name), 'utf8')) as Content;
    } catch (error) {
      if (codeIs(error, 'ENOENT')) return undefined;
      throw error;
    }
  }
}
