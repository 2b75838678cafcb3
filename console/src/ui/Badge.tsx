// A state, as a shape and a word as well as a colour.
import { CircleCheck, CirclePause, CircleX, LoaderCircle, TriangleAlert } from "lucide-preact";
import type { ComponentChildren } from "preact";
import type { Flow, SourceTable } from "../api/types";
import type { Tone } from "../lib/health";

const ICONS = { bad: CircleX, warn: TriangleAlert, idle: CirclePause, busy: LoaderCircle, good: CircleCheck };

export function ToneIcon({ tone }: { tone: Tone }) {
  const Icon = ICONS[tone];
  return <Icon class={`tone-icon ${tone}`} />;
}

export const Badge = ({ tone, children }: { tone: Tone; children: ComponentChildren }) => (
  <span class={`badge ${tone}`}>
    <ToneIcon tone={tone} />
    {children}
  </span>
);

type State = Flow["state"] | SourceTable["state"];

export const STATES: Record<State, [Tone, string]> = {
  RUNNING: ["good", "Running"],
  COMPLETED: ["good", "Completed"],
  PAUSED: ["idle", "Paused"],
  DELAYED: ["warn", "Delayed"],
  WAITING: ["warn", "Waiting"],
  FAILED: ["bad", "Failed"],
  BUILDING: ["busy", "Building"],
  REBUILDING: ["busy", "Rebuilding"],
  NEW: ["idle", "Not started"],
  SNAPSHOT_REPLICATION: ["busy", "Copying"],
  INCREMENTAL_REPLICATION: ["good", "Following"],
};

export function StateBadge({ state }: { state: State }) {
  const [tone, label] = STATES[state];
  return <Badge tone={tone}>{label}</Badge>;
}
