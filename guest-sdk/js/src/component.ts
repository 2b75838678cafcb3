/** The exports of the world `described-plugin`, made of what the plugin's file exports. */

import type { Batch, Buffers, Role, Setup } from "./contract.ts";
import type { RunningDedup } from "./dedup.ts";
import { explain, type Origins } from "./failure.ts";
import { SqlFunction } from "./function.ts";
import { wake } from "./globals.ts";
import { typeOf } from "./nested.ts";
import type { RunningRule } from "./rule.ts";
import { optionHelp, optionValues, Stage } from "./stage.ts";
import type { RunningTransform } from "./transform.ts";

const ROLES: Role[] = ["transform", "rule", "dedup", "function"];

function definitionsOf(module: object) {
  const exported = [...new Set(Object.values(module))];
  const functions = exported.filter((value) => value instanceof SqlFunction);
  const stages = new Map<Role, Stage<unknown>>();
  for (const stage of exported.filter((value) => value instanceof Stage)) {
    if (stages.has(stage.role)) throw new Error(`the plugin exports more than one ${stage.role}`);
    stages.set(stage.role, stage);
  }
  if (stages.size + functions.length === 0) {
    throw new Error("the plugin exports no transform(), rule(), dedup() or sqlFunction()");
  }
  return { functions, stages };
}

export function component(module: object, origins: () => Origins) {
  const { functions, stages } = definitionsOf(module);

  /** A thrown string becomes the error of the contract's result. */
  const guarded =
    <A extends unknown[], T>(work: (...values: A) => T) =>
    (...values: A): T => {
      try {
        wake();
        return work(...values);
      } catch (thrown) {
        throw explain(thrown, origins());
      }
    };

  const running = {} as { transform: RunningTransform; rule: RunningRule; dedup: RunningDedup };

  const init = <R extends keyof typeof running>(role: R) =>
    guarded((setup: Setup) => {
      const stage = stages.get(role) as Stage<(typeof running)[R]> | undefined;
      if (!stage) throw new Error(`the plugin has no ${role}`);
      const input = setup.input.map(({ name, dataType }) => ({ name, type: typeOf(dataType) }));
      running[role] = stage.start(input, optionValues(stage.options, setup.options));
      return running[role].plan;
    });

  const description = {
    options: [...stages].flatMap(([role, { options }]) =>
      Object.entries(options).map(([name, option]) => ({ role, name, help: optionHelp(option) })),
    ),
    unused: ROLES.filter((role) => (role === "function" ? functions.length === 0 : !stages.has(role))),
  };

  return {
    transform: { init: init("transform"), apply: guarded((batch: Batch) => running.transform.apply(batch)) },
    rule: { init: init("rule"), check: guarded((batch: Batch) => running.rule.check(batch)) },
    dedup: {
      init: init("dedup"),
      keys: guarded((batch: Batch) => running.dedup.keys(batch)),
      decide: guarded((batch: Batch, stored: Buffers) => running.dedup.decide(batch, stored)),
    },
    functions: {
      signatures: () => functions.map(({ signature }) => signature),
      call: guarded((index: number, batch: Batch) => functions[index].call(batch)),
    },
    about: { describe: () => description },
  };
}
