// The page that the address names after its `#`, and links to pages.
import { useEffect } from "preact/hooks";
import { Store, useStore } from "./store";

function read() {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { page: path || "overview", params: new URLSearchParams(query.join("?")) };
}

export const route = new Store(read());
addEventListener("hashchange", () => route.set(read()));

function link(page: string, params: Record<string, string | null | undefined> = {}) {
  const given = Object.entries(params).filter((it): it is [string, string] => it[1] != null);
  return `#/${page}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export const to = {
  overview: () => link(""),
  flow: (name: string, tab?: "definition") => link("flow", { name, tab }),
  quarantine: (flow?: string, stage?: string, rule?: string | null) =>
    link("quarantine", { flow, stage, rule }),
  sql: (table?: string) => link("sql", { table }),
  plugins: (name?: string) => link("plugins", { name }),
};

/** What the tab's title begins with, on every page. */
export const alarm = new Store("");

export function useTitle(title: string) {
  const whole = [useStore(alarm), title, "Weir"].filter(Boolean).join(" · ");
  useEffect(() => {
    document.title = whole;
  }, [whole]);
}
