/**
 * Adds the globals that QuickJS lacks. It runs before the plugin's modules, and like them it runs
 * at build time: each instance starts from a snapshot of the result.
 */

import { log } from "weir:plugin/logging";
import { TextDecoder, TextEncoder } from "./encoding.ts";
import { format } from "./format.ts";

type Level = Parameters<typeof log>[0];

/** What was logged at build time, when there is no host to call. Undefined once an instance runs. */
let held: [Level, string][] | undefined = [];

const logger =
  (level: Level) =>
  (...values: unknown[]) => {
    const message = values.map((value) => format(value)).join(" ");
    if (held) held.push([level, message.toWellFormed()]);
    else log(level, message.toWellFormed());
  };

const console = {
  debug: logger("debug"),
  log: logger("info"),
  info: logger("info"),
  warn: logger("warn"),
  error: logger("error"),
};

Object.assign(globalThis, { console, TextEncoder, TextDecoder });
Object.assign(Error, { stackTraceLimit: 30 });

// The snapshot holds the engine's seed, so every instance would draw the same numbers.
const seed = new Int32Array(4);

/** Marsaglia's xorshift128. */
function randomBits(): number {
  const mixed = seed[0] ^ (seed[0] << 11);
  seed.copyWithin(0, 1);
  seed[3] ^= (seed[3] >>> 19) ^ mixed ^ (mixed >>> 8);
  return seed[3] >>> 0;
}

function reseed(): void {
  new Float64Array(seed.buffer).set([Date.now(), performance.now()]);
  for (let round = 0; round < 32; round++) randomBits();
}

reseed();
Math.random = () => ((randomBits() >>> 11) * 2 ** 32 + randomBits()) / 2 ** 53;

/** Does what a new instance must do before it first runs the plugin's code. */
export function wake(): void {
  if (!held) return;
  for (const [level, message] of held) log(level, message);
  held = undefined;
  reseed();
}
