/** Exact decimal numbers. */

const NOTATION = /^([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([+-]?\d{1,3}))?$/i;

/** A Decimal, or what makes one exactly: `"1.50"` or `2n`. */
export type DecimalLike = Decimal | string | bigint;

const power = (exponent: number): bigint => 10n ** BigInt(exponent);
const magnitude = (value: bigint): bigint => (value < 0n ? -value : value);
const lift = (value: DecimalLike): Decimal => (value instanceof Decimal ? value : new Decimal(value));

/** Halves go away from zero, as in SQL. */
function roundedQuotient(dividend: bigint, divisor: bigint): bigint {
  const size = (2n * magnitude(dividend) + magnitude(divisor)) / (2n * magnitude(divisor));
  return dividend < 0n === divisor < 0n ? size : -size;
}

/** `units` divided by ten to the power of `scale`. Only `round` and `dividedBy` ever round. */
export class Decimal {
  readonly units: bigint;
  readonly scale: number;

  /** `new Decimal("1.50")`, `new Decimal(150n, 2)` or `new Decimal(7n)`. */
  constructor(value: string | bigint);
  constructor(units: bigint, scale: number);
  constructor(value: string | bigint, scale = 0) {
    if (typeof value === "bigint") {
      if (!Number.isInteger(scale) || scale < 0) throw new RangeError(`a scale cannot be ${scale}`);
      this.units = value;
      this.scale = scale;
      return;
    }
    if (typeof value !== "string") {
      throw new TypeError(`a Decimal is made of a string or a bigint, not of ${typeof value} ${value}`);
    }
    const parts = NOTATION.exec(value);
    if (!parts) throw new SyntaxError(`'${value}' is not a decimal number`);
    const [, sign, whole, fraction = "", exponent = "0"] = parts;
    const places = fraction.length - Number(exponent);
    this.units = BigInt(sign + whole + fraction) * power(Math.max(-places, 0));
    this.scale = Math.max(places, 0);
  }

  plus(other: DecimalLike): Decimal {
    const term = lift(other);
    const scale = Math.max(this.scale, term.scale);
    return new Decimal(this.round(scale).units + term.round(scale).units, scale);
  }

  minus(other: DecimalLike): Decimal {
    return this.plus(lift(other).negated());
  }

  times(other: DecimalLike): Decimal {
    const factor = lift(other);
    return new Decimal(this.units * factor.units, this.scale + factor.scale);
  }

  /** The quotient, rounded to `scale` places. */
  dividedBy(other: DecimalLike, scale: number): Decimal {
    const divisor = lift(other);
    const dividend = this.units * power(divisor.scale + scale);
    return new Decimal(roundedQuotient(dividend, divisor.units * power(this.scale)), scale);
  }

  /** The nearest number with `scale` places. Halves go away from zero. */
  round(scale = 0): Decimal {
    if (scale === this.scale) return this;
    if (scale > this.scale) return new Decimal(this.units * power(scale - this.scale), scale);
    return new Decimal(roundedQuotient(this.units, power(this.scale - scale)), scale);
  }

  negated(): Decimal {
    return new Decimal(-this.units, this.scale);
  }

  abs(): Decimal {
    return new Decimal(magnitude(this.units), this.scale);
  }

  /** -1, 0 or 1, as this is less than, equal to or greater than `other`. */
  compare(other: DecimalLike): number {
    return Math.sign(Number(this.minus(other).units));
  }

  /** Whatever the scales: 1.5 equals 1.50. */
  equals(other: DecimalLike): boolean {
    return this.compare(other) === 0;
  }

  /** The nearest float. */
  toNumber(): number {
    return Number(this.toString());
  }

  /** Plain digits, with all `scale` places. */
  toString(): string {
    const digits = String(magnitude(this.units)).padStart(this.scale + 1, "0");
    const point = digits.length - this.scale;
    const fraction = this.scale > 0 ? `.${digits.slice(point)}` : "";
    return `${this.units < 0n ? "-" : ""}${digits.slice(0, point)}${fraction}`;
  }

  toJSON(): string {
    return this.toString();
  }

  /** Throws, because `a + b` and `a < b` would otherwise work on the digits as text. */
  valueOf(): never {
    throw new TypeError("operators do not work on a Decimal; use plus, compare, toNumber or toString");
  }
}
