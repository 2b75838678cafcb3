// What a plugin finds beyond the language's standard library.

declare module "weir:plugin/state" {
  export function get(keys: Uint8Array[]): (Uint8Array | null)[];
  export function put(entries: [Uint8Array, Uint8Array | null][]): void;
}

declare module "weir:plugin/logging" {
  export function log(level: "debug" | "info" | "warn" | "error", message: string): void;
}

interface Uint8Array {
  toBase64(): string;
}

interface Uint8ArrayConstructor {
  fromBase64(text: string): Uint8Array<ArrayBuffer>;
}

declare function atob(base64: string): string;
declare function btoa(bytes: string): string;
declare const performance: { now(): number };

/** Writes to Weir's log. */
declare const console: Record<"debug" | "log" | "info" | "warn" | "error", (...values: unknown[]) => void>;

declare const TextEncoder: typeof import("./encoding.ts").TextEncoder;
declare const TextDecoder: typeof import("./encoding.ts").TextDecoder;
