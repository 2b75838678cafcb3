/**
 * Bytes to strings and back. A loop over bytes is slow in an interpreter, so everything here goes
 * through built-in functions, by way of a "byte string": one character for each byte.
 */

const NOT_ASCII = /[^\0-\x7f]/;

export const NO_BYTES = new Uint8Array();

export const isAscii = (text: string): boolean => !NOT_ASCII.test(text);

export const toByteString = (bytes: Uint8Array): string => atob(bytes.toBase64());

export const fromByteString = (bytes: string): Uint8Array<ArrayBuffer> => Uint8Array.fromBase64(btoa(bytes));

/** Throws a URIError if the text has half of a surrogate pair. */
export const toUtf8 = (text: string): string => (isAscii(text) ? text : unescape(encodeURIComponent(text)));

/** Throws a URIError if the bytes are not UTF-8. */
export const fromUtf8 = (bytes: string): string =>
  isAscii(bytes) ? bytes : decodeURIComponent(escape(bytes));

export const bytesOf = (view: ArrayBufferView): Uint8Array =>
  new Uint8Array(view.buffer, view.byteOffset, view.byteLength);

/** A bit for each value, least significant first, set where the value passes the test. */
export function packBits<T>(values: ArrayLike<T>, test: (value: T) => boolean): Uint8Array {
  const bits = new Uint8Array((values.length + 7) >> 3);
  for (let at = 0; at < values.length; at++) {
    if (test(values[at])) bits[at >> 3] |= 1 << (at & 7);
  }
  return bits;
}
