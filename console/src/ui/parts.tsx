// The small pieces that pages are made of.
import type { ComponentChildren } from "preact";
import { useId } from "preact/hooks";
import { ago, clipped, clock, NONE, percent } from "../lib/format";
import type { Tone } from "../lib/health";
import type { Field } from "../lib/record";

interface Parent {
  children: ComponentChildren;
}

export function Card(props: Parent & { title: string; note?: ComponentChildren; tools?: ComponentChildren }) {
  const id = useId();
  return (
    <section class="card" aria-labelledby={id}>
      <header>
        <h2 id={id}>{props.title}</h2>
        {props.note && <span class="muted">{props.note}</span>}
        {props.tools && <div class="tools">{props.tools}</div>}
      </header>
      {props.children}
    </section>
  );
}

/** Content that may be larger than its place, which the keyboard can then scroll. */
export const Scroll = (props: Parent & { label: string; class?: string }) => (
  // biome-ignore lint/a11y/noNoninteractiveTabindex lint/a11y/useSemanticElements: it scrolls, and is no form
  <div class={`scroll ${props.class ?? ""}`} role="group" aria-label={props.label} tabIndex={0}>
    {props.children}
  </div>
);

export const Figure = (props: Parent & { label: string; note?: ComponentChildren; tone?: Tone | false }) => (
  <div class={`figure ${props.tone || ""}`}>
    <dt>{props.label}</dt>
    <dd class="value">{props.children}</dd>
    {props.note && <dd class="note">{props.note}</dd>}
  </div>
);

export function Time({ at, as = "age" }: { at: string | number | null | undefined; as?: "age" | "clock" }) {
  if (at == null) return <>{NONE}</>;
  const date = new Date(at);
  return (
    <time dateTime={date.toISOString()} title={date.toISOString()}>
      {as === "age" ? ago(date) : clock(date)}
    </time>
  );
}

export const Progress = ({ done, label }: { done: number; label: string }) => (
  <span class="progress">
    <progress value={done} aria-label={label} />
    {percent(done)}
  </span>
);

export const Value = ({ value }: { value: string | null | undefined }) =>
  value == null ? <span class="null">NULL</span> : clipped(value);

export const Fields = ({ fields }: { fields: Field[] }) => (
  <dl class="fields">
    {fields.map(([name, value]) => (
      <div key={name}>
        <dt>{name}</dt>
        <dd>
          <Value value={value} />
        </dd>
      </div>
    ))}
  </dl>
);

interface ChoiceProps<T> {
  label: string;
  value: T;
  options: [value: T, label: string][];
  onChange: (value: T) => void;
}

export const Choice = <T,>({ label, value, options, onChange }: ChoiceProps<T>) => (
  <fieldset class="choice" aria-label={label}>
    {options.map(([option, text]) => (
      <button key={option} type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
        {text}
      </button>
    ))}
  </fieldset>
);

/** Links to the first few of many. */
export const Links = ({
  names,
  href,
  most = 3,
}: {
  names: string[];
  href: (name: string) => string;
  most?: number;
}) => (
  <span class="links">
    {names.slice(0, most).map((name) => (
      <a key={name} href={href(name)}>
        {name}
      </a>
    ))}
    {names.length > most && <span>and {names.length - most} more</span>}
  </span>
);
