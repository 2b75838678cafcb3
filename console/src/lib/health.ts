// What counts as trouble in a flow, with its cause and what to do about it.
import type { Flow } from "../api/types";
import { duration, percent, plural, rate } from "./format";

export type Tone = "bad" | "warn" | "idle" | "busy" | "good";

export interface Trouble {
  tone: Tone;
  label: string;
  cause: string;
  advice?: string;
}

const LATE_SECONDS = 60;
const list = new Intl.ListFormat("en-GB");
const SEVERITY: Tone[] = ["bad", "warn", "idle", "busy", "good"];

export const severity = (tone: Tone | undefined) => SEVERITY.indexOf(tone ?? "good");
export const isLate = (flow: Flow) => (flow.lag ?? 0) >= LATE_SECONDS;
export const isIntake = (flow: { name: string }) => flow.name.startsWith("source:");

/** Why it is not current, if it is not. */
export function troubleOf(flow: Flow): Trouble | undefined {
  const { failed, waiting, total } = flow.source_tables;
  const behind = flow.lag ? `The oldest waiting change is ${duration(flow.lag)} old.` : "";
  const ofAll = (n: number) => `${n} of ${plural(total, "source table")}`;
  if (flow.state === "FAILED") {
    const cause = flow.error ?? "Only the user weir may read its error.";
    const part = failed && failed < total ? `${ofAll(failed)} failed, and the others go on. ` : "";
    const advice = flow.is_rebuilding
      ? "Its rebuild is under way. Mend the cause, or cancel the rebuild."
      : `${part}Weir keeps trying, and it recovers by itself once the cause is mended.`;
    return { tone: "bad", label: "Failed", cause, advice };
  }
  if (flow.state === "PAUSED") {
    return {
      tone: "idle",
      label: "Paused",
      cause: `Changes wait in the source until it is resumed. ${behind}`,
    };
  }
  if (flow.kind === "flow" && flow.is_rebuilding) {
    const cause = "Readers see its earlier rows, and no new changes, until the rebuild is complete.";
    return { tone: "busy", label: "Rebuilding", cause };
  }
  if (flow.state === "WAITING") {
    const cause = flow.error ?? `An input does not exist yet. It reads ${flow.reads.join(", ")}.`;
    return {
      tone: "warn",
      label: "Waiting",
      cause,
      advice: "It starts by itself once its inputs are there.",
    };
  }
  if (flow.silence) {
    const cause = `Its source has not answered for ${duration(flow.silence)}, though it is still connected.`;
    const advice = "Look at the server, and at any proxy on the way. Weir goes on when it answers.";
    return { tone: "warn", label: "No answer", cause, advice };
  }
  if (flow.state === "DELAYED") {
    const cause = `A sync takes longer than its threshold allows. ${behind}`;
    return { tone: "warn", label: "Delayed", cause, advice: "Its time by stage shows what is slow." };
  }
  if (failed) return { tone: "bad", label: "Table failed", cause: `${ofAll(failed)} failed.` };
  if (waiting) {
    const advice = "The flow's source tables say why. Each starts by itself once that is mended.";
    return {
      tone: "warn",
      label: "Table waiting",
      cause: `${ofAll(waiting)} cannot start. ${flow.error ?? ""}`,
      advice,
    };
  }
  if (isLate(flow)) {
    const advice = flow.backlog
      ? `It has read ${percent(flow.backlog.done)} of ${flow.backlog.what}.`
      : "Its time by stage shows what is slow, and its definition any schedule.";
    return { tone: "warn", label: "Late", cause: behind, advice };
  }
  return undefined;
}

export function quarantineTrouble(flow: Flow, held: number, rules: string[]): Trouble | undefined {
  if (!held && !flow.quarantine_rate) return undefined;
  const by = rules.length
    ? ` for ${list.format([...rules.slice(0, 3), ...(rules.length > 3 ? ["more"] : [])])}`
    : "";
  const holding = held ? `${plural(held, "row")} held${by}. ` : "";
  const rising = flow.quarantine_rate ? `Changes are being rejected at ${rate(flow.quarantine_rate)}.` : "";
  return { tone: "warn", label: rising ? "Quarantining" : "Rows held", cause: holding + rising };
}
