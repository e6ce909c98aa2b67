// A process of its own for each command, so that the time-out holds and the exit is recorded even
// if the relay dies. It reads its job from standard input.

import { spawn } from 'node:child_process';
import { hostname } from 'node:os';
import type { Readable } from 'node:stream';
import { json } from 'node:stream/consumers';
import { type Exit, Journal } from './journal.js';

export interface Job {
  journal: string;
  attempt: string;
  argv: string[];
  cwd: string;
  env: Record<string, string>;
  secrets: string[];
  timeoutMs: number;
}

const MAX_OUTPUT = 32_768;

function capture(stream: Readable, secrets: readonly string[]): () => { text: string; truncated: boolean } {
  // Keeps enough beyond the cap to recognise a secret that straddles it.
  const keep = MAX_OUTPUT + Math.max(1, ...secrets.map((secret) => secret.length));
  let text = '';
  stream.setEncoding('utf8').on('data', (chunk: string) => {
    if (text.length < keep) text += chunk;
  });
  return () => ({
    text: secrets.reduce((clean, secret) => clean.replaceAll(secret, '[secret]'), text).slice(0, MAX_OUTPUT),
    truncated: text.length > MAX_OUTPUT,
  });
}

function run({ argv: [program, ...args], cwd, env, secrets, timeoutMs }: Job): Promise<Exit> {
  return new Promise((resolve) => {
    const child = spawn(program!, args, { cwd, env, detached: true, stdio: ['ignore', 'pipe', 'pipe'] });
    child.on('error', (error) => resolve({ notStarted: error.message }));
    if (child.pid === undefined) return;

    const stdout = capture(child.stdout, secrets);
    const stderr = capture(child.stderr, secrets);
    let timedOut = false;
    const timer = setTimeout(() => {
      timedOut = true;
      process.kill(-child.pid!, 'SIGKILL');
    }, timeoutMs);
    child.on('exit', (exitCode, signal) => {
      clearTimeout(timer);
      const done = (): void => {
        const [out, err] = [stdout(), stderr()];
        resolve({ exitCode, signal, timedOut, stdout: out.text, stderr: err.text, truncated: out.truncated || err.truncated });
      };
      // A daemon that the command left behind can keep the pipes open for ever.
      setTimeout(() => setImmediate(done), 250);
      child.on('close', done);
    });
  });
}

const job = (await json(process.stdin)) as Job;
const journal = new Journal(job.journal);
if (journal.start(job.attempt, { host: hostname(), pid: process.pid, endsBy: Date.now() + job.timeoutMs }).won) {
  // Only `spawn` itself can throw here, as for an argument that is too long.
  journal.finish(job.attempt, await run(job).catch((error: Error): Exit => ({ notStarted: error.message })));
}
process.exit(0);
