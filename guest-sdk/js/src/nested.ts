/** Lists, structs and maps, and the type that a tree of the contract's nodes describes. */

import type { Buffers, TypeNode } from "./contract.ts";
import { findByName } from "./names.ts";
import { scalarOf } from "./scalars.ts";
import {
  arrayOf,
  expected,
  isPresent,
  type Misfit,
  offsetsOf,
  Type,
  takeArray,
  type Value,
  type Written,
  withNulls,
} from "./type.ts";

/** The items of all values in a row, the offsets between values, and a Misfit for the items. */
function flatten(
  values: readonly unknown[],
  misfit: Misfit,
  itemsOf: (value: unknown) => unknown[] | string,
) {
  const offsets = new Int32Array(values.length + 1);
  const items: unknown[] = [];
  const owners: number[] = [];
  for (let at = 0; at < values.length; at++) {
    const found = isPresent(values[at]) ? itemsOf(values[at]) : [];
    if (typeof found === "string") {
      misfit(at, found);
    } else {
      for (const item of found) owners[items.push(item) - 1] = at;
    }
    offsets[at + 1] = items.length;
  }
  const itemMisfit: Misfit = (at, reason) => misfit(owners[at], reason);
  return { array: arrayOf(values, undefined, offsets), items, itemMisfit };
}

function split<T>(array: Buffers, items: T[]): (T[] | null)[] {
  const offsets = offsetsOf(array);
  const lists = Array.from({ length: array.length }, (_, at) => items.slice(offsets[at], offsets[at + 1]));
  return withNulls(lists, array);
}

class ListType extends Type {
  readonly item: Type;

  constructor(item: Type) {
    super(`${item}[]`, { tag: "list" });
    this.item = item;
  }

  override nodes(name = "") {
    return [...super.nodes(name), ...this.item.nodes()];
  }

  override reading(actual: Type): Type | undefined {
    const item = actual instanceof ListType ? this.item.reading(actual.item) : undefined;
    return item && new ListType(item);
  }

  decode(arrays: Buffers[]) {
    return split(takeArray(arrays), this.item.decode(arrays));
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    const { array, items, itemMisfit } = flatten(values, misfit, (value) =>
      Array.isArray(value) ? value : expected("an array", value),
    );
    return [array, ...this.item.encode(items, itemMisfit)];
  }
}

interface Member {
  name: string;
  type: Type;
}

class StructType extends Type {
  readonly members: readonly Member[];

  constructor(members: readonly Member[]) {
    const spelled = members.map(({ name, type }) => `${name} ${type}`).join(", ");
    super(`STRUCT<${spelled}>`, { tag: "struct", val: members.length });
    this.members = members;
  }

  override nodes(name = "") {
    return [...super.nodes(name), ...this.members.flatMap((member) => member.type.nodes(member.name))];
  }

  /** The column may have more members than were declared, and in any order. */
  override reading(actual: Type): Type | undefined {
    if (!(actual instanceof StructType)) return undefined;
    const members = [...actual.members];
    for (const declared of this.members) {
      const found = findByName(actual.members, declared.name);
      const type = found && declared.type.reading(found.type);
      if (!found || !type) return undefined;
      members[actual.members.indexOf(found)] = { name: declared.name, type };
    }
    return new StructType(members);
  }

  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    const columns = this.members.map(({ name, type }) => [name, type.decode(arrays)] as const);
    const records = Array.from({ length: array.length }, (_, at) =>
      Object.fromEntries(columns.map(([name, values]) => [name, values[at]])),
    );
    return withNulls(records, array);
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    const members = this.members.flatMap(({ name, type }) => {
      const column = Array.from(values, (value, at) => {
        if (!isPresent(value)) return null;
        if (typeof value === "object" && name in value) return (value as Record<string, unknown>)[name];
        misfit(at, typeof value === "object" ? `the object has no '${name}'` : expected("an object", value));
        return null;
      });
      return type.encode(column, (at, reason) => misfit(at, `member '${name}': ${reason}`));
    });
    return [arrayOf(values), ...members];
  }
}

class MapType extends Type {
  readonly key: Type;
  readonly value: Type;

  constructor(key: Type, value: Type) {
    super(`MAP<${key}, ${value}>`, { tag: "map" });
    this.key = key;
    this.value = value;
  }

  override nodes(name = ""): TypeNode[] {
    const entry: TypeNode = { name: "", kind: { tag: "struct", val: 2 } };
    return [...super.nodes(name), entry, ...this.key.nodes("key"), ...this.value.nodes("value")];
  }

  override reading(actual: Type): Type | undefined {
    if (!(actual instanceof MapType)) return undefined;
    const [key, value] = [this.key.reading(actual.key), this.value.reading(actual.value)];
    return key && value && new MapType(key, value);
  }

  decode(arrays: Buffers[]) {
    const array = takeArray(arrays);
    takeArray(arrays);
    const [keys, values] = [this.key.decode(arrays), this.value.decode(arrays)];
    const entries = keys.map((key, at) => [key, values[at]] as const);
    return split(array, entries).map((pairs) => {
      const map = pairs && new Map(pairs);
      if (map?.size !== pairs?.length) throw new RangeError("a map has the same key twice");
      return map;
    });
  }

  encode(values: readonly unknown[], misfit: Misfit) {
    const { array, items, itemMisfit } = flatten(values, misfit, (value) => {
      if (!(value instanceof Map)) return expected("a Map", value);
      return value.has(null) || value.has(undefined) ? "a key cannot be NULL" : [...value];
    });
    const part = (side: number) => items.map((entry) => (entry as unknown[])[side]);
    const keys = this.key.encode(part(0), itemMisfit);
    return [array, arrayOf(items), ...keys, ...this.value.encode(part(1), itemMisfit)];
  }
}

export function list<T extends Type>(item: T) {
  return new ListType(item) as Type as Type<Value<T>[], readonly Written<T>[]>;
}

export function struct<M extends Record<string, Type>>(members: M) {
  const type: Type = new StructType(Object.entries(members).map(([name, type]) => ({ name, type })));
  return type as Type<{ [K in keyof M]: Value<M[K]> }, { [K in keyof M]: Written<M[K]> }>;
}

export function map<K extends Type, V extends Type>(key: K, value: V) {
  const type: Type = new MapType(key, value);
  return type as Type<Map<NonNullable<Value<K>>, Value<V>>, ReadonlyMap<K["written"], Written<V>>>;
}

export function typeOf(tree: readonly TypeNode[]): Type {
  let at = 0;
  const next = (): Member => {
    const { name, kind } = tree[at++];
    switch (kind.tag) {
      case "list":
        return { name, type: new ListType(next().type) };
      case "struct":
        return { name, type: new StructType(Array.from({ length: kind.val }, next)) };
      case "map":
        at++;
        return { name, type: new MapType(next().type, next().type) };
      default:
        return { name, type: scalarOf(kind) };
    }
  };
  return next().type;
}
