// Requests to Weir, and how they fail.
import createClient from "openapi-fetch";
import { Store, useStore } from "../lib/store";
import type { components, paths } from "./schema";
import type { Result, Session } from "./types";

export const api = createClient<paths>();

/** Who is logged in; `undefined` until the server has said. */
export const login = new Store<Session | "none" | "expired" | undefined>(undefined);

export function useIsReader(): boolean {
  const session = useStore(login);
  return typeof session !== "object" || session.is_reader;
}

export interface Place {
  line: number;
  column: number;
}

export class ApiError extends Error {
  constructor(
    message: string,
    /** 0 if no answer came. */
    readonly status = 0,
    readonly fix?: string,
    readonly place?: Place,
    readonly code?: string,
  ) {
    super(message);
  }

  /** Weir is starting, or gone: then there is no answer, or only that of a proxy. */
  get isOutage(): boolean {
    return this.code ? this.code === "starting" : [0, 502, 503, 504].includes(this.status);
  }
}

export const asApiError = (error: unknown) =>
  error instanceof ApiError ? error : new ApiError(error instanceof Error ? error.message : String(error));

/** The body of a successful answer. Anything else is thrown as an `ApiError`. */
export async function answer<T>(
  request: Promise<{ data?: T; error?: unknown; response: Response }>,
): Promise<T> {
  const { data, error, response } = await request.catch(() => {
    throw new ApiError("Weir does not answer", 0, "check that it runs, and that this computer reaches it");
  });
  if (response.ok) return data as T;
  if (response.status === 401 && typeof login.value === "object") login.set("expired");
  const said = (error as Partial<components["schemas"]["Refusal"]> | undefined)?.error;
  const place = said?.line ? { line: said.line, column: said.column ?? 1 } : undefined;
  const message = said?.message ?? `The server answered ${response.status} ${response.statusText}`;
  throw new ApiError(message, response.status, said?.fix ?? undefined, place, said?.code);
}

export const MAX_ROWS = 1000;

/** Runs one statement. */
export async function execute(sql: string, signal?: AbortSignal, maxRows = MAX_ROWS): Promise<Result> {
  const body = { sql, values: "text", max_rows: maxRows } as const;
  const { results } = await answer(api.POST("/api/v1/sql", { body, signal }));
  if (!results[0]) throw new ApiError("There is no statement to run", 400);
  return results[0] as Result;
}

export const parse = async (sql: string, signal?: AbortSignal) =>
  (await answer(api.POST("/api/v1/parse", { body: { sql }, signal }))).statements;

/** A result's rows, by the names of its columns. */
export const records = <Name extends string>({ columns, rows }: Result) =>
  rows.map(
    (row) =>
      Object.fromEntries(columns.map(({ name }, at) => [name, row[at]])) as Record<Name, string | null>,
  );
