/** The web's TextEncoder and TextDecoder, for UTF-8. */

import { bytesOf, fromByteString, fromUtf8, NO_BYTES, toByteString, toUtf8 } from "./bytes.ts";

const TAIL = "[\\x80-\\xbf]";
const FIRST_TWO_OF_THREE = `(?:\\xe0[\\xa0-\\xbf]|\\xed[\\x80-\\x9f]|[\\xe1-\\xec\\xee\\xef]${TAIL})`;
const FIRST_TWO_OF_FOUR = `(?:\\xf0[\\x90-\\xbf]|\\xf4[\\x80-\\x8f]|[\\xf1-\\xf3]${TAIL})`;
const WHOLE = `[\\xc2-\\xdf]${TAIL}|${FIRST_TWO_OF_THREE}${TAIL}|${FIRST_TWO_OF_FOUR}${TAIL}{2}`;
const BEGUN = `${FIRST_TWO_OF_THREE}|${FIRST_TWO_OF_FOUR}${TAIL}?|[\\xc2-\\xf4]`;
const SEQUENCE = new RegExp(`(${WHOLE})|${BEGUN}|[\\x80-\\xff]`, "g");
const UNFINISHED = new RegExp(`(?:${BEGUN})$`);
const REPLACEMENT = toUtf8("\ufffd");

export class TextEncoder {
  readonly encoding = "utf-8";

  encode(text = ""): Uint8Array<ArrayBuffer> {
    return fromByteString(toUtf8(String(text).toWellFormed()));
  }

  encodeInto(text: string, target: Uint8Array): { read: number; written: number } {
    const fitting = toByteString(this.encode(text).subarray(0, target.length)).replace(UNFINISHED, "");
    target.set(fromByteString(fitting));
    return { read: fromUtf8(fitting).length, written: fitting.length };
  }
}

export class TextDecoder {
  readonly encoding = "utf-8";
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  #unfinished = "";
  #begun = false;

  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^utf-?8$/i.test(label.trim())) throw new RangeError(`TextDecoder knows only UTF-8, not ${label}`);
    this.fatal = fatal;
    this.ignoreBOM = ignoreBOM;
  }

  decode(input: ArrayBufferView | ArrayBufferLike = NO_BYTES, { stream = false } = {}): string {
    const given = ArrayBuffer.isView(input) ? bytesOf(input) : new Uint8Array(input);
    const bytes = this.#unfinished + toByteString(given);
    this.#unfinished = (stream && UNFINISHED.exec(bytes.slice(-3))?.[0]) || "";
    const text = this.#toText(bytes.slice(0, bytes.length - this.#unfinished.length));
    const hasMark = !this.#begun && !this.ignoreBOM && text.startsWith("\ufeff");
    this.#begun = stream && (this.#begun || text !== "");
    return hasMark ? text.slice(1) : text;
  }

  #toText(bytes: string): string {
    try {
      return fromUtf8(bytes);
    } catch {
      if (this.fatal) throw new TypeError("the bytes are not UTF-8");
      return fromUtf8(bytes.replace(SEQUENCE, (_, whole?: string) => whole ?? REPLACEMENT));
    }
  }
}
