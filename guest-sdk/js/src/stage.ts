/** What transforms, rules and deduplication policies share: options, and a set-up step that sees them. */

import type { Column } from "./columns.ts";
import type { Role } from "./contract.ts";

export interface Option {
  /** One line, for `weir plugin inspect`. */
  help?: string;
  default?: string;
  required?: boolean;
}

export type Options = Readonly<Record<string, Option>>;

export type OptionValues<O> = {
  [K in keyof O]: O[K] extends { default: string } | { required: true } ? string : string | undefined;
};

/** A plugin of one kind. Export it from the plugin's file, under any name. */
export class Stage<Running> {
  readonly role: Role;
  readonly options: Options;
  readonly start: (input: readonly Column[], options: Record<string, string | undefined>) => Running;

  constructor(role: Role, start: Stage<Running>["start"], options: Options = {}) {
    this.role = role;
    this.options = options;
    this.start = start;
  }
}

/** Makes the `withOptions` of one kind. */
export function configurable<Running>(role: Role) {
  return <const O extends Options>(
    options: O,
    setup: (options: OptionValues<O>, input: readonly Column[]) => Stage<Running>,
  ): Stage<Running> => {
    const start: Stage<Running>["start"] = (input, values) => {
      const stage = setup(values as OptionValues<O>, input);
      if (!(stage instanceof Stage) || stage.role !== role) {
        throw new TypeError(`the set-up function must return ${role}({ ... })`);
      }
      return stage.start(input, {});
    };
    return new Stage(role, start, options);
  };
}

export function optionValues(declared: Options, given: readonly [string, string][]) {
  const known = Object.keys(declared);
  for (const [name] of given) {
    if (known.includes(name)) continue;
    const choice = known.length > 0 ? `the options are: ${known.join(", ")}` : "the plugin has no options";
    throw new Error(`unknown option '${name}'; ${choice}`);
  }
  const values = new Map(given);
  return Object.fromEntries(
    Object.entries(declared).map(([name, option]) => {
      if (option.required && !values.has(name)) throw new Error(`the option '${name}' is required`);
      return [name, values.get(name) ?? option.default];
    }),
  );
}

export function optionHelp({ help = "", required, default: fallback }: Option): string {
  const note = required ? "(required)" : fallback === undefined ? "" : `(default: ${fallback})`;
  return `${help} ${note}`.trim();
}

/** Refuses a definition that has both functions or neither. */
export function checkStyle(definition: { row?: unknown; columns?: unknown }): void {
  if ((typeof definition.row === "function") === (typeof definition.columns === "function")) {
    throw new TypeError("a plugin needs either a function `row` or a function `columns`");
  }
}
