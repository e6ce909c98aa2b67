import { randomUUID } from 'node:crypto';

/** The moment at which a promotion or renewal was asked for, which is no later than the database's. */
export interface Moment {
  monotonic: number;
  wall: number;
}

export function now(): Moment {
  return { monotonic: performance.now(), wall: Date.now() };
}

/** A relay's own view of one promoted batch. */
export class Claim {
  readonly id: string = randomUUID();
  /** Members that have no recorded outcome yet. */
  unrecorded = 0;
  renewedAt: Moment = now();
  readonly #ttlMs: number;

  constructor(ttlMs: number) {
    this.#ttlMs = ttlMs;
  }

  /** The monotonic clock stops while a machine sleeps, and the wall clock can be set back, so both must agree. */
  isLive(): boolean {
    return performance.now() - this.renewedAt.monotonic < this.#ttlMs && Date.now() - this.renewedAt.wall < this.#ttlMs;
  }
}

/** The claims of one relay. */
export class Claims {
  readonly #held = new Map<string, Claim>();
  readonly #abandoned = new Map<string, number>();
  readonly #ttlMs: number;

  constructor(ttlMs: number) {
    this.#ttlMs = ttlMs;
  }

  open(): Claim {
    const claim = new Claim(this.#ttlMs);
    this.#held.set(claim.id, claim);
    return claim;
  }

  close(claim: Claim): void {
    this.#held.delete(claim.id);
  }

  /** The promotion's reply never came. If it committed, nothing of it was sent, and sweeps will say so. */
  abandon(claim: Claim): void {
    this.close(claim);
    this.#abandoned.set(claim.id, Infinity);
  }

  renewed(ids: readonly string[], at: Moment): void {
    for (const id of ids) {
      const claim = this.#held.get(id);
      if (claim) claim.renewedAt = at;
    }
  }

  /** The promotion may commit after its first sweep, so an id is kept for one more claim length. */
  swept(ids: readonly string[]): void {
    for (const id of ids) {
      const until = Math.min(this.#abandoned.get(id) ?? 0, performance.now() + this.#ttlMs);
      if (until > performance.now()) this.#abandoned.set(id, until);
      else this.#abandoned.delete(id);
    }
  }

  get held(): string[] {
    return [...this.#held.keys()];
  }

  get abandoned(): string[] {
    return [...this.#abandoned.keys()];
  }
}
