// Keeps live lists from moving while the user is about to click in them.
import { useRef } from "preact/hooks";

const AIMING_MS = 2000;
/** A pointer that has been left lying must not keep trouble from rising to the top. */
const READING_MS = 10_000;
let movedAt = Number.NEGATIVE_INFINITY;

addEventListener("pointermove", () => {
  movedAt = performance.now();
});
addEventListener("click", () => {
  movedAt = Number.NEGATIVE_INFINITY;
});

const isInUse = (now: number) =>
  document.querySelector(".steady :focus-visible") ||
  (now - movedAt < READING_MS && document.querySelector(".steady:hover"));

/**
 * `items`, always with their newest values. While the pointer or the focus is in an element of the class
 * `steady`, they keep their order and new ones come last. With `holdsMembers`, for a list that would push
 * aside what is below it, they also come and go a moment later while the pointer moves.
 */
export function useSteady<T>(items: T[], keyOf: (item: T) => string, holdsMembers = false): T[] {
  const shown = useRef(items);
  const changedAt = useRef(0);
  const fresh = new Map(items.map((it) => [keyOf(it), it]));
  const now = performance.now();
  if (holdsMembers && now - Math.min(movedAt, changedAt.current) < AIMING_MS) {
    shown.current = shown.current.map((it) => fresh.get(keyOf(it)) ?? it);
  } else {
    const keys = new Set([...(isInUse(now) ? shown.current.map(keyOf) : []), ...fresh.keys()]);
    shown.current = [...keys].flatMap((key) => fresh.get(key) ?? []);
    changedAt.current = now;
  }
  return shown.current;
}
