/** The columns that a plugin declares, matched to the input, and their values by row or by column. */

import type { Batch } from "./contract.ts";
import { findByName } from "./names.ts";
import { expected, Type, type Value, type Written } from "./type.ts";

export interface Column<T extends Type = Type> {
  readonly name: string;
  readonly type: T;
}

/** Each key is a property of the plugin's rows. It also names the column, unless `column` does. */
export type Schema = Readonly<Record<string, Type | Column>>;

type TypeOf<Declared> = Declared extends Column<infer T> ? T : Declared;

export type Row<S> = { -readonly [K in keyof S]: Value<TypeOf<S[K]>> };
export type Columns<S> = { -readonly [K in keyof S]: Value<TypeOf<S[K]>>[] };
export type WrittenRow<S> = { [K in keyof S]: Written<TypeOf<S[K]>> };
export type WrittenColumns<S> = { [K in keyof S]: readonly Written<TypeOf<S[K]>>[] };

/** A column whose name is not its key in the row: `{ email: column(options.column, text) }`. */
export function column<T extends Type>(name: string, type: T): Column<T> {
  return { name, type };
}

export interface KeyedColumn extends Column {
  readonly key: string;
}

export function declaredColumns(schema: Schema = {}): KeyedColumn[] {
  return Object.entries(schema).map(([key, declared]) => {
    const { name, type } = declared instanceof Type ? column(key, declared) : { ...declared };
    if (typeof name !== "string" || !(type instanceof Type)) {
      throw new TypeError(`declare '${key}' with a type, such as text, or with column(name, type)`);
    }
    return { key, name, type };
  });
}

/** Decodes batches of the columns that a plugin reads. */
export class Reader<S> {
  /** As the input spells them. */
  readonly names: string[];
  readonly #keys: string[];
  readonly #types: Type[];
  readonly #places: number[];

  constructor(schema: S & Schema, input: readonly Column[]) {
    const columns = declaredColumns(schema).map(({ key, name, type: declared }) => {
      const found = findByName(input, name);
      if (!found) {
        const known = input.map((known) => known.name).join(", ");
        throw new Error(`there is no column '${name}'; the columns are: ${known}`);
      }
      const type = declared.reading(found.type);
      if (!type) throw new Error(`column '${found.name}' is ${found.type}, but the plugin reads ${declared}`);
      return { key, name: found.name, type };
    });
    // Two keys may name one column, which crosses only once.
    this.names = [...new Set(columns.map(({ name }) => name))];
    this.#places = columns.map(({ name }) => this.names.indexOf(name));
    this.#keys = columns.map(({ key }) => key);
    this.#types = columns.map(({ type }) => type);
  }

  columns(batch: Batch): Columns<S> {
    return Object.fromEntries(
      this.#decode(batch).map((values, at) => [this.#keys[at], values]),
    ) as Columns<S>;
  }

  /** A function that makes the row at an index. */
  rows(batch: Batch): (at: number) => Row<S> {
    const keys = this.#keys;
    const width = keys.length;
    const columns = this.#decode(batch);
    return (at) => {
      const row: Record<string, unknown> = {};
      for (let place = 0; place < width; place++) row[keys[place]] = columns[place][at];
      return row as Row<S>;
    };
  }

  #decode(batch: Batch): unknown[][] {
    return this.#types.map((type, at) => type.decode([...batch.columns[this.#places[at]]]));
  }
}

/** What a plugin returned for a column, if that is an array of the right length. */
export function checkedColumn(label: string, values: unknown, due: number): readonly unknown[] {
  if (!Array.isArray(values)) throw new TypeError(`${label}: ${expected("an array", values)}`);
  if (values.length !== due) throw new RangeError(`${label} has ${values.length} values for ${due} rows`);
  return values;
}
