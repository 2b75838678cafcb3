/** Sending rows to the quarantine. */

import type { RejectedRow } from "./contract.ts";

export class Rejection {
  readonly #reason: string;

  constructor(reason: string) {
    this.#reason = reason;
  }

  get reason(): string {
    return this.#reason;
  }
}

/** Return this from `row` to send the row to the quarantine. It costs far less than throwing. */
export function reject(reason: string): Rejection {
  return new Rejection(reason);
}

/** The rows of one call of `columns`. */
export interface Rows {
  readonly length: number;
  /** Sends the input row at this index to the quarantine. */
  reject(index: number, reason: string): void;
}

/** Collects the rejections of a call. A row keeps its first reason. */
export class Rejections implements Rows {
  readonly length: number;
  readonly #reasons = new Map<number, string>();

  constructor(length: number) {
    this.length = length;
  }

  readonly reject = (index: number, reason: string): void => {
    if (!Number.isInteger(index) || index < 0 || index >= this.length) {
      throw new RangeError(`cannot reject row ${index} of ${this.length}`);
    }
    if (!this.#reasons.has(index)) this.#reasons.set(index, String(reason).toWellFormed());
  };

  list(): RejectedRow[] {
    return Array.from(this.#reasons, ([row, reason]) => ({ row, reason })).sort((a, b) => a.row - b.row);
  }
}
