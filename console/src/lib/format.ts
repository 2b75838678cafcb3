// Numbers, durations and times as people read them.
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

export const NONE = "–";

export const count = (n: number) => whole.format(n);
export const compact = (n: number) => (n < 10 ? rough : n < 1000 ? whole : short).format(n);
export const rate = (n: number) => (n > 0 && n < 0.01 ? "<0.01/s" : `${compact(n)}/s`);
export const percent = (share: number) => (share > 0 && share < 0.01 ? "<1%" : `${Math.floor(share * 100)}%`);
export const plural = (n: number, noun: string) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = <T>(items: T[], value: (item: T) => number) =>
  items.reduce((all, it) => all + value(it), 0);

export function duration(seconds: number | null | undefined): string {
  if (seconds == null) return NONE;
  if (seconds === 0) return "0 s";
  if (seconds < 1e-6) return `${compact(seconds * 1e9)} ns`;
  if (seconds < 1e-3) return `${compact(seconds * 1e6)} µs`;
  if (seconds < 1) return `${compact(seconds * 1e3)} ms`;
  if (seconds < 120) return `${compact(seconds)} s`;
  if (seconds < 7200) return `${count(seconds / 60)} min`;
  return seconds < 172_800 ? `${compact(seconds / 3600)} h` : `${compact(seconds / 86_400)} days`;
}

export const perRow = ({ seconds, rows }: { seconds: number; rows: number }) =>
  duration(rows ? seconds / rows : null);

let skew = 0;

/** Ages go by the server's clock, which may differ from the browser's. */
export function setServerTime(at: string) {
  skew = Date.parse(at) - Date.now();
}

export function ago(at: Date): string {
  const seconds = Math.round((Date.now() + skew - at.getTime()) / 1000);
  return seconds < 2 ? "just now" : `${duration(seconds)} ago`;
}

const time = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat("en", {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

export const clock = (at: Date) =>
  (at.toDateString() === new Date().toDateString() ? time : dayAndTime).format(at);

/** One value may have megabytes, which would stall the page. */
export const clipped = (text: string, most = 2000) =>
  text.length > most ? `${text.slice(0, most)}… (${count(text.length)} characters)` : text;

export function matches(filter: string, ...texts: (string | null | undefined)[]): boolean {
  const wanted = filter.trim().toLowerCase();
  return !wanted || texts.some((text) => text?.toLowerCase().includes(wanted));
}
