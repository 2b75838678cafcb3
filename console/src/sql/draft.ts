// The editor's text, which outlasts a change of page and a reload.
import { to } from "../lib/route";

const KEY = "weir.draft";
const MAY_BE_SECRET = /password|passphrase|pwd|secret|token|user\.info|key\.pem|purge|:\/\//i;

let draft = sessionStorage.getItem(KEY) ?? "";
let offered: string | undefined;

export const savedDraft = () => draft;

/** What may hold a password stays in memory only, and so does what is too long for the browser's store. */
export function saveDraft(text: string) {
  draft = text;
  sessionStorage.setItem(KEY, text.length > 500_000 || MAY_BE_SECRET.test(text) ? "" : text);
}

export function openInEditor(sql: string) {
  offered = sql;
  location.hash = to.sql();
}

export function takeOffered(): string | undefined {
  const sql = offered;
  offered = undefined;
  return sql;
}
