// What counts as trouble in a flow, with its cause and what to do about it.
import type { Flow } from "../api/types";
import { duration, plural, rate } from "./format";

export type Tone = "bad" | "warn" | "idle" | "busy" | "good";

export interface Trouble {
  tone: Tone;
  label: string;
  cause: string;
  advice?: string;
}

const LATE_SECONDS = 60;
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
    const cause =
      flow.error ?? (failed ? `${ofAll(failed)} failed.` : "Only the user weir may read its error.");
    const advice = "Weir keeps trying, and it recovers by itself once the cause is mended.";
    return { tone: "bad", label: "Failed", cause, advice };
  }
  if (flow.state === "PAUSED") {
    return {
      tone: "idle",
      label: "Paused",
      cause: `Changes wait in the source until it is resumed. ${behind}`,
    };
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
  if (flow.state === "DELAYED") {
    const cause = `A sync takes longer than its threshold allows. ${behind}`;
    return { tone: "warn", label: "Delayed", cause, advice: "Its time by stage shows what is slow." };
  }
  if (failed) return { tone: "bad", label: "Table failed", cause: `${ofAll(failed)} failed.` };
  if (isLate(flow)) {
    const advice = flow.backlog
      ? `It is catching up: ${flow.backlog.what}.`
      : "Its time by stage shows what is slow, and its definition any schedule.";
    return { tone: "warn", label: "Late", cause: behind, advice };
  }
  if (waiting) {
    const advice = "Each starts by itself once the reason that it gives is mended.";
    return {
      tone: "warn",
      label: "Table waiting",
      cause: `${ofAll(waiting)} cannot start. ${flow.error ?? ""}`,
      advice,
    };
  }
  return undefined;
}

export function quarantineTrouble(flow: Flow, held: number, rules: string[]): Trouble | undefined {
  if (!held && !flow.quarantine_rate) return undefined;
  const by = rules.length
    ? ` by ${rules.slice(0, 3).join(", ")}${rules.length > 3 ? " and others" : ""}`
    : "";
  const holding = held ? `${plural(held, "row")} held${by}. ` : "";
  const rising = flow.quarantine_rate ? `Changes are being rejected at ${rate(flow.quarantine_rate)}.` : "";
  return { tone: "warn", label: rising ? "Quarantining" : "Rows held", cause: holding + rising };
}
