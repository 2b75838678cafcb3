// Keeps live lists from moving while the user is about to click in them.
import { useRef } from "preact/hooks";

const AIMING_MS = 2000;
let movedAt = Number.NEGATIVE_INFINITY;

addEventListener("pointermove", () => {
  movedAt = performance.now();
});
addEventListener("click", () => {
  movedAt = Number.NEGATIVE_INFINITY;
});

/**
 * `items`, always with their newest values. While the pointer or the focus is in an element of the class
 * `steady`, they keep their order and new ones come last. With `holdsMembers`, none comes or goes while
 * the pointer moves either, for a list that would push aside what is below it; but news waits only a moment.
 */
export function useSteady<T>(items: T[], keyOf: (item: T) => string, holdsMembers = false): T[] {
  const shown = useRef(items);
  const freshAt = useRef(0);
  const fresh = new Map(items.map((it) => [keyOf(it), it]));
  const now = performance.now();
  if (holdsMembers && now - movedAt < AIMING_MS && now - freshAt.current < AIMING_MS) {
    shown.current = shown.current.map((it) => fresh.get(keyOf(it)) ?? it);
    return shown.current;
  }
  freshAt.current = now;
  if (document.querySelector(".steady:hover, .steady :focus-visible")) {
    const keys = new Set([...shown.current.map(keyOf), ...fresh.keys()]);
    shown.current = [...keys].flatMap((key) => fresh.get(key) ?? []);
  } else {
    shown.current = items;
  }
  return shown.current;
}
