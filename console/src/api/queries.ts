// What the pages read, and how often. Nothing is polled while the tab is hidden.
import { keepPreviousData, QueryClient, useQuery } from "@tanstack/preact-query";
import { setServerTime } from "../lib/format";
import { answer, api, useIsReader } from "./client";

export const cache = new QueryClient({
  defaultOptions: { queries: { retry: false, networkMode: "always", gcTime: 60_000 } },
});

/** Reads again all that is on show. */
export const refresh = () => cache.invalidateQueries();

/** A server that hangs must look like one that is gone, not like one where nothing changes. */
const polled = <T>(queryKey: unknown[], seconds: number, read: (signal: AbortSignal) => Promise<T>) => ({
  queryKey,
  refetchInterval: seconds * 1000,
  queryFn: ({ signal }: { signal: AbortSignal }) =>
    read(AbortSignal.any([signal, AbortSignal.timeout(10_000 * seconds)])),
});

const named = (name: string) => ({ path: { name } });

export const useOverview = () =>
  useQuery(
    polled(["overview"], 1.5, async (signal) => {
      const overview = await answer(api.GET("/api/v1/overview", { signal }));
      setServerTime(overview.at);
      return overview;
    }),
  );

export const useFlow = (name: string) =>
  useQuery(
    polled(["flow", name], 2, (signal) =>
      answer(api.GET("/api/v1/flows/{name}", { params: named(name), signal })),
    ),
  );

const series = (name: string, seconds: number, every: number) =>
  polled(["series", name, seconds], every, (signal) =>
    answer(
      api.GET("/api/v1/flows/{name}/series", { params: { ...named(name), query: { seconds } }, signal }),
    ),
  );

export const useSeries = (name: string, seconds: number) =>
  useQuery({ ...series(name, seconds, seconds > 3600 ? 15 : 3), placeholderData: keepPreviousData });

export const useTrend = (name: string) => useQuery(series(name, 900, 10));

export const useHistory = (name: string) =>
  useQuery(
    polled(["history", name], 15, (signal) =>
      answer(api.GET("/api/v1/flows/{name}/history", { params: named(name), signal })),
    ),
  );

/** It reads the lake, so only its own page asks often. */
export const useQuarantine = (seconds = 15) =>
  useQuery({
    ...polled(["quarantine"], seconds, (signal) => answer(api.GET("/api/v1/quarantine", { signal }))),
    enabled: !useIsReader(),
    staleTime: 5000,
  });

/** Those of the records that a flow holds from one of its source's tables. */
export const useColumns = (name: string, source_table: string, enabled: boolean) =>
  useQuery({
    queryKey: ["columns", name, source_table],
    enabled,
    staleTime: "static",
    gcTime: 0,
    queryFn: ({ signal }) =>
      answer(
        api.GET("/api/v1/flows/{name}/columns", {
          params: { ...named(name), query: { source_table } },
          signal,
        }),
      ),
  });

export const usePlugins = () =>
  useQuery(polled(["plugins"], 4, (signal) => answer(api.GET("/api/v1/plugins", { signal }))));

export const useLogs = (name: string) =>
  useQuery(
    polled(["logs", name], 3, (signal) =>
      answer(api.GET("/api/v1/plugins/{name}/logs", { params: named(name), signal })),
    ),
  );
