// A held record as a form, with a field for each of its columns.
import { useLayoutEffect, useRef } from "preact/hooks";
import { type Cell, isAssignable } from "../api/statements";

/** With the value that the record has. */
type EditedCell = Cell & { was: string | null };

interface Props {
  cells: EditedCell[];
  onChange: (name: string, value: string | null) => void;
}

function submitOnEnter(event: KeyboardEvent) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  (event.target as HTMLTextAreaElement).form?.requestSubmit();
}

const hint = (type: string) =>
  !isAssignable(type) ? `${type}: use Write SQL` : type === "BYTEA" ? "BYTEA, as hex" : type;

export function FieldEditor({ cells, onChange }: Props) {
  const form = useRef<HTMLDivElement>(null);
  // The dialog had only its buttons to focus while the columns were loading.
  useLayoutEffect(() => {
    if (document.activeElement?.closest("footer")) form.current?.querySelector("textarea")?.focus();
  }, []);
  return (
    <div ref={form} class="field-editor">
      {cells.map(({ name, type, value, was }, at) => (
        <div key={name} class={value === was ? "" : "edited"}>
          <div>
            <label for={`field-${at}`}>{name}</label>
            <small id={`type-${at}`}>{hint(type)}</small>
          </div>
          <textarea
            id={`field-${at}`}
            aria-describedby={`type-${at}`}
            rows={1}
            spellcheck={false}
            readOnly={!isAssignable(type)}
            value={value ?? ""}
            placeholder={value === null ? "NULL" : ""}
            onInput={(event) => onChange(name, event.currentTarget.value)}
            onKeyDown={submitOnEnter}
          />
          <label class="muted">
            <input
              type="checkbox"
              aria-label={`NULL for ${name}`}
              checked={value === null}
              disabled={was === null && !isAssignable(type)}
              onChange={() => onChange(name, value === null ? (was ?? "") : null)}
            />
            NULL
          </label>
        </div>
      ))}
    </div>
  );
}
