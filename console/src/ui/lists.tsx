// Tables, and the filter and pages that keep long ones short.
import { ChevronLeft, ChevronRight, Search } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count } from "../lib/format";
import { Scroll } from "./parts";

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /** `number` aligns right, and `wide` takes the spare width and wraps. */
  kind?: "number" | "wide";
  /** A narrow window does without it. */
  isMinor?: boolean;
}

interface TableProps<T> {
  label: string;
  rows: T[];
  keyOf: (row: T) => unknown;
  columns: (Column<T> | false)[];
}

export function Table<T>({ label, rows, keyOf, ...props }: TableProps<T>) {
  const columns = props.columns
    .filter((it) => it !== false)
    .map((it) => ({ ...it, look: `${it.kind ?? ""} ${it.isMinor ? "minor" : ""}` }));
  return (
    <Scroll label={`${label}, scrollable`}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, look }) => (
              <th key={title} scope="col" class={look}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={keyOf(row)}>
              {columns.map(({ title, cell, look }) => (
                <td key={title} class={look}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </Scroll>
  );
}

/** The key `/` leads to the first of these on a page. */
export const Filter = (props: { label: string; value: string; onChange: (value: string) => void }) => (
  <label class="filter">
    <Search />
    <input
      type="search"
      aria-label={props.label}
      aria-keyshortcuts="/"
      placeholder={props.label}
      value={props.value}
      onInput={(event) => props.onChange(event.currentTarget.value)}
    />
  </label>
);

/** Which of `total` items to show, and the buttons for that. Another `scope` starts at the first page. */
export function usePages(what: string, total: number, size: number, scope = "") {
  const [chosen, choose] = useState({ scope, page: 0 });
  const last = Math.max(0, Math.ceil(total / size) - 1);
  const page = chosen.scope === scope ? Math.min(chosen.page, last) : 0;
  const [start, end] = [page * size, Math.min(total, (page + 1) * size)];
  const step = (label: string, target: number, Icon: typeof ChevronLeft) => {
    const isBeyond = target < 0 || target > last;
    // A button that became `disabled` would lose the focus.
    return (
      <button
        type="button"
        class="icon"
        aria-label={`${label} page of ${what}`}
        aria-disabled={isBeyond}
        onClick={() => isBeyond || choose({ scope, page: target })}
      >
        <Icon />
      </button>
    );
  };
  const pager = last > 0 && (
    <div class="pager">
      <span>
        {count(start + 1)}–{count(end)} of {count(total)}
      </span>
      {step("Previous", page - 1, ChevronLeft)}
      {step("Next", page + 1, ChevronRight)}
    </div>
  );
  return { start, end, pager };
}

export function usePaged<T>(what: string, items: T[], size: number, scope = "") {
  const { start, end, pager } = usePages(what, items.length, size, scope);
  return { shown: items.slice(start, end), pager };
}
