// Short names for what the API answers. schema.d.ts is generated from docs/openapi.json.
import type { paths } from "./schema";

type Json<Operation> = Operation extends { responses: { 200: { content: { "application/json": infer T } } } }
  ? T
  : never;

export type Session = Json<paths["/api/v1/session"]["get"]>;
export type Overview = Json<paths["/api/v1/overview"]["get"]>;
export type Flow = Overview["flows"][number];
export type FlowDetail = Json<paths["/api/v1/flows/{name}"]["get"]>;
export type SourceTable = FlowDetail["tables"][number];
export type Cost = Omit<FlowDetail["plugin_costs"][number], "name">;
export type Revision = Json<paths["/api/v1/flows/{name}/history"]["get"]>["revisions"][number];
export type Quarantine = Json<paths["/api/v1/quarantine"]["get"]>["flows"][number];
export type Plugin = Json<paths["/api/v1/plugins"]["get"]>["plugins"][number];
export type Statement = Json<paths["/api/v1/parse"]["post"]>["statements"][number];

/** The console asks for values as text, which keeps large integers and decimals exact. */
export type Result = Omit<Json<paths["/api/v1/sql"]["post"]>["results"][number], "rows"> & {
  rows: (string | null)[][];
};
