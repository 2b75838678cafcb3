// What stands in for content that is on its way, absent or refused.
import type { UseQueryResult } from "@tanstack/preact-query";
import { LoaderCircle, type LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useRef } from "preact/hooks";
import { asApiError } from "../api/client";
import type { Tone } from "../lib/health";
import { ToneIcon } from "./Badge";
import { Message } from "./Message";

export const Spinner = () => <LoaderCircle class="spin" />;

export const Loading = ({ what }: { what: string }) => (
  <div class="placeholder loading" role="status">
    <Spinner />
    <p>Loading {what}…</p>
  </div>
);

export function Empty(props: { icon?: LucideIcon; title: string; children?: ComponentChildren }) {
  return (
    <div class="placeholder">
      {props.icon && <props.icon />}
      <strong>{props.title}</strong>
      {props.children}
    </div>
  );
}

export const Callout = (props: { tone: Tone; role?: "alert" | "status"; children: ComponentChildren }) => (
  <div class={`callout ${props.tone}`} role={props.role}>
    <ToneIcon tone={props.tone} />
    <div>{props.children}</div>
  </div>
);

export function Failure({ error, children }: { error: unknown; children?: ComponentChildren }) {
  const { message, fix } = asApiError(error);
  return (
    <Callout tone="bad" role="alert">
      <Message text={message} fix={fix} />
      {children}
    </Callout>
  );
}

interface LoadedProps<T> {
  query: UseQueryResult<T>;
  what: string;
  children: (data: T) => ComponentChildren;
}

/** The last data stays through an outage, which the page's banner tells of. */
export function Loaded<T>({ query, what, children }: LoadedProps<T>) {
  // A query without data forgets its error with each new try.
  const last = useRef<unknown>(null);
  if (query.error || query.isSuccess) last.current = query.error;
  const error = last.current ? asApiError(last.current) : undefined;
  if (query.data !== undefined && (!error || error.isOutage)) return <>{children(query.data)}</>;
  if (!error) return <Loading what={what} />;
  return (
    <div class="padded">
      <Failure error={error}>
        <button type="button" onClick={() => query.refetch()}>
          Try again
        </button>
      </Failure>
    </div>
  );
}
