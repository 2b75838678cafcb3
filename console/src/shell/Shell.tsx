// The frame around every page: navigation, the state of the connection, the theme and the user.
import { LogOut, Moon, Sun } from "lucide-preact";
import { useEffect, useRef } from "preact/hooks";
import { answer, api, asApiError, login } from "../api/client";
import { refresh, useOverview, useQuarantine } from "../api/queries";
import type { Session } from "../api/types";
import { clock, compact, sum } from "../lib/format";
import { troubleOf } from "../lib/health";
import { alarm, route, to } from "../lib/route";
import { useStore } from "../lib/store";
import { switchTheme, theme } from "../lib/theme";
import { saveDraft } from "../sql/draft";
import { Callout } from "../ui/states";
import { Actions, tell } from "./actions";
import { Page } from "./Page";

async function logOut() {
  try {
    await answer(api.POST("/api/v1/logout", { headers: { "Content-Type": "application/json" } }));
    saveDraft("");
    login.set("none");
  } catch (error) {
    tell({ sql: "-- You are still logged in.", error });
  }
}

function focusFilter(event: KeyboardEvent) {
  const isTyping = (event.target as Element).closest("input, textarea, [contenteditable], dialog");
  const filter = document.querySelector<HTMLElement>("input[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping || !filter) return;
  event.preventDefault();
  filter.focus();
}

function Navigation({ page }: { page: string }) {
  const stopped = useOverview().data?.flows.filter((it) => troubleOf(it)?.tone === "bad").length;
  const held = sum(useQuarantine().data?.flows ?? [], (flow) => sum(flow.groups, (it) => it.held));
  useEffect(() => {
    alarm.set(stopped ? `${stopped} failed` : "");
    return () => alarm.set("");
  }, [stopped]);
  const current = (...pages: string[]) => (pages.includes(page) ? "page" : undefined);
  return (
    <nav class="tabs" aria-label="Pages">
      <a href={to.overview()} aria-current={current("overview", "flow")}>
        Overview
        {!!stopped && <span class="count bad">{stopped} failed</span>}
      </a>
      <a href={to.quarantine()} aria-current={current("quarantine")}>
        Quarantine
        {held > 0 && <span class="count warn">{compact(held)}</span>}
      </a>
      <a href={to.sql()} aria-current={current("sql")}>
        SQL
      </a>
      <a href={to.plugins()} aria-current={current("plugins")}>
        Plugins
      </a>
    </nav>
  );
}

function Connection() {
  const { error, data } = useOverview();
  const isLost = Boolean(error);
  useEffect(() => (isLost ? () => void refresh() : undefined), [isLost]);
  return <span class={`pulse ${isLost ? "bad" : "good"}`}>{isLost ? "Offline" : data && "Live"}</span>;
}

function Outage() {
  const { error, data, dataUpdatedAt } = useOverview();
  if (!error && data?.hindrance) {
    return (
      <Callout tone="bad" role="alert">
        <strong>No flow can commit: {data.hindrance}.</strong> Changes wait in their sources, whatever the
        states below say. Weir's log has more.
      </Callout>
    );
  }
  if (!error || !data || !asApiError(error).isOutage) return null;
  return (
    <Callout tone="bad" role="alert">
      <strong>{asApiError(error).code === "starting" ? "Weir is starting." : "Weir does not answer."}</strong>{" "}
      This is how things stood at {clock(new Date(dataUpdatedAt))}. The console keeps trying.
    </Callout>
  );
}

export function Shell({ session }: { session: Session }) {
  const { page, params } = useStore(route);
  const isDark = useStore(theme) === "dark";
  const main = useRef<HTMLElement>(null);
  const place = page === "flow" ? `flow ${params.get("name")}` : page;
  useEffect(() => {
    addEventListener("keydown", focusFilter);
    return () => removeEventListener("keydown", focusFilter);
  }, []);
  // A new page is read from its top, as if it had been loaded.
  const shown = useRef(place);
  useEffect(() => {
    if (shown.current === place) return;
    shown.current = place;
    scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [place]);
  const otherTheme = `Switch to the ${isDark ? "light" : "dark"} theme`;
  return (
    <>
      <header class="top">
        <button type="button" class="skip" onClick={() => main.current?.focus()}>
          Skip to the content
        </button>
        <div class="bar">
          <span class="brand" title={`Weir ${session.version}`}>
            <img src="/icon.svg" alt="" />
            Weir
            <span class="project">{session.project}</span>
          </span>
          <Navigation page={page} />
          <div class="tools">
            <Connection />
            {session.is_reader && <span class="count idle">Read only</span>}
            <button
              type="button"
              class="icon"
              aria-label={otherTheme}
              title={otherTheme}
              onClick={switchTheme}
            >
              {isDark ? <Sun /> : <Moon />}
            </button>
            <button
              type="button"
              class="icon"
              aria-label="Log out"
              title={`Log out ${session.user}`}
              onClick={logOut}
            >
              <LogOut />
            </button>
          </div>
        </div>
        <Outage />
      </header>
      <main ref={main} class="page" tabIndex={-1}>
        <Page key={place} page={page} params={params} />
      </main>
      <Actions />
    </>
  );
}
