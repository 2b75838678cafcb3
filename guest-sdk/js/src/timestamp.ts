/** A Date that has microseconds. */

const BEYOND_MILLISECONDS = /:\d\d\.\d{3}(\d{1,3})/;

/** Date's own methods see whole milliseconds, and its setters keep the microseconds beyond them. */
export class Timestamp extends Date {
  #beyond = 0;

  /** Of milliseconds since 1970, ISO 8601 text with up to six places, or a Date. */
  constructor(value: number | string | Date = Date.now()) {
    super(value);
    if (typeof value === "string") {
      this.#beyond = Number(BEYOND_MILLISECONDS.exec(value)?.[1].padEnd(3, "0") ?? 0);
    } else if (value instanceof Timestamp) {
      this.#beyond = value.#beyond;
    }
  }

  static fromMicroseconds(since1970: bigint): Timestamp {
    let beyond = since1970 % 1000n;
    if (beyond < 0n) beyond += 1000n;
    const timestamp = new Timestamp(Number((since1970 - beyond) / 1000n));
    timestamp.#beyond = Number(beyond);
    return timestamp;
  }

  /** Microseconds since 1970-01-01 00:00 UTC. */
  get microseconds(): bigint {
    return BigInt(this.getTime()) * 1000n + BigInt(this.#beyond);
  }

  /** With six places: `2024-02-29T12:00:00.000001Z`. */
  override toISOString(): string {
    return `${super.toISOString().slice(0, -1)}${String(this.#beyond).padStart(3, "0")}Z`;
  }
}
