// The columns in which a plugin's cost is shown.
import type { Cost } from "../api/types";
import { count, duration, perRow } from "../lib/format";
import type { Column } from "../ui/lists";

export const costColumns = <T>(costOf: (row: T) => Cost): Column<T>[] => [
  { title: "Rows", kind: "number", cell: (it) => count(costOf(it).rows) },
  { title: "Failed calls", kind: "number", cell: (it) => count(costOf(it).failures) },
  { title: "Time", kind: "number", cell: (it) => duration(costOf(it).seconds) },
  { title: "Per row", kind: "number", cell: (it) => perRow(costOf(it)) },
];
