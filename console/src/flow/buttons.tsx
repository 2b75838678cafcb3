// What can be done to a flow, view or sink.
import { Ban, Pause, Pencil, Play, RotateCcw } from "lucide-preact";
import { execute, records, useIsReader } from "../api/client";
import * as statements from "../api/statements";
import type { Flow } from "../api/types";
import { isIntake } from "../lib/health";
import { ActionButton, tell } from "../shell/actions";
import { openInEditor } from "../sql/draft";

export function PauseOrResume({ flow: { name, kind, state } }: { flow: Flow }) {
  if (kind !== "flow") return null;
  return state === "PAUSED" ? (
    <ActionButton verb="Resume" of={name} icon={Play} sql={statements.setState(name, "RESUME")} />
  ) : (
    <ActionButton verb="Pause" of={name} icon={Pause} sql={statements.setState(name, "PAUSE")} />
  );
}

export function Restart({ flow }: { flow: Flow }) {
  if (flow.kind !== "flow" || isIntake(flow)) return null;
  const confirm = {
    title: `Restart ${flow.name} from the beginning?`,
    consequence: `This archives and empties ${flow.writes.length === 1 ? flow.writes[0] : "each of its tables"}, clears the flow's position, state and counts, and reads the source again from its start. The present rows are kept in a table whose name ends in _archive_ and the time. Held rows are superseded.`,
    isDangerous: true,
  };
  const sql = statements.setState(flow.name, "CLEAN_AND_RESTART");
  return <ActionButton verb="Restart" of={flow.name} icon={RotateCcw} sql={sql} confirm={confirm} />;
}

export function CancelRebuild({ flow: { name, is_rebuilding } }: { flow: Flow }) {
  if (!is_rebuilding) return null;
  const confirm = {
    title: `Cancel the rebuild of ${name}?`,
    consequence: "It goes back to its earlier query or list of stages, and to that result.",
  };
  return (
    <ActionButton verb="Cancel rebuild" icon={Ban} sql={statements.cancelRebuild(name)} confirm={confirm} />
  );
}

/** Opens the editor with an ALTER to the present logic, for the user to change. */
export function Alter({
  flow,
  transformations = [],
}: {
  flow: Pick<Flow, "name" | "kind">;
  transformations?: string[];
}) {
  async function open() {
    const sql = statements.describe(flow);
    try {
      const described = records<"property" | "value">(await execute(sql));
      const value = (property: string) => described.find((it) => it.property === property)?.value ?? "";
      if (flow.kind !== "flow") return openInEditor(statements.alterQuery(flow, value("query")));
      // Only the description has a stage twice if it runs twice, but its list hides a comma in a name.
      const listed = value("transformations");
      const names = listed === transformations.join(", ") ? transformations : listed.split(", ");
      openInEditor(statements.alterTransformations(flow.name, names.filter(Boolean)));
    } catch (error) {
      tell({ sql, error });
    }
  }
  if (useIsReader() || isIntake(flow)) return null;
  return (
    <button type="button" onClick={open}>
      <Pencil />
      Alter
    </button>
  );
}
