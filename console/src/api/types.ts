// Short names for what the API answers. schema.d.ts is generated from docs/openapi.json.
import type { components } from "./schema";

type Schemas = components["schemas"];

export type Cost = Schemas["Cost"];
export type Flow = Schemas["Flow"];
export type FlowDetail = Schemas["FlowDetails"];
export type LogLine = Schemas["LogLine"];
export type Overview = Schemas["Overview"];
export type Plugin = Schemas["Plugin"];
export type Quarantine = Schemas["Quarantine"];
export type Revision = Schemas["Revision"];
export type Session = Schemas["Session"];
export type SourceTable = Schemas["Table"];
export type Statement = Schemas["ParsedStatement"];

/** The console asks for values as text, which keeps large integers and decimals exact. */
export type Result = Omit<Schemas["StatementResult"], "rows"> & { rows: (string | null)[][] };
