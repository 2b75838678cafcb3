// Carries out statements for buttons: asks first if need be, and shows each with its answer.
import { type LucideIcon, X } from "lucide-preact";
import { useState } from "preact/hooks";
import { asApiError, execute, useIsReader } from "../api/client";
import { refresh } from "../api/queries";
import { route } from "../lib/route";
import { Store, useStore } from "../lib/store";
import { Code } from "../ui/Code";
import { Dialog } from "../ui/Dialog";
import { Message } from "../ui/Message";
import { Callout, Failure, Spinner } from "../ui/states";

export interface Action {
  verb: string;
  sql: string;
  confirm?: { title: string; consequence: string; isDangerous?: boolean };
  onDone?: () => void;
}

interface Outcome {
  sql: string;
  answer?: string;
  error?: unknown;
}

const SHOWN_MS = 12_000;
const asked = new Store<Action | undefined>(undefined);
const outcomes = new Store<Outcome[]>([]);
const running = new Store<string[]>([]);

// A question belongs to the page on which it was asked.
route.subscribe(() => asked.set(undefined));

const dismiss = (outcome: Outcome) => outcomes.set(outcomes.value.filter((it) => it !== outcome));
const leavesRowsHeld = (answer = "") => /\b[1-9]\d* still held/.test(answer);

/** An error stays until it is dismissed. */
export function tell(outcome: Outcome) {
  outcomes.set([...outcomes.value.slice(-2), outcome]);
  if (!outcome.error) setTimeout(() => dismiss(outcome), SHOWN_MS);
}

export function forgetActions() {
  asked.set(undefined);
  outcomes.set([]);
}

/** Runs a statement that changes something, and gives its answer. */
export async function change(sql: string): Promise<string> {
  try {
    const { message, notices } = await execute(sql);
    return [...new Set([message, ...notices])].filter(Boolean).join("\n") || "Done";
  } catch (thrown) {
    const error = asApiError(thrown);
    if (error.status === 0) error.message += ", so the statement may or may not have been carried out";
    throw error;
  } finally {
    void refresh();
  }
}

async function perform({ sql, onDone }: Action) {
  running.set([...running.value, sql]);
  try {
    tell({ sql, answer: await change(sql) });
    onDone?.();
  } catch (error) {
    tell({ sql, error });
  }
  running.set(running.value.filter((it) => it !== sql));
}

/** A reader is offered none. `of` tells buttons of one verb apart for a screen reader. */
export function ActionButton(props: Action & { icon?: LucideIcon; of?: string }) {
  const isBusy = useStore(running).includes(props.sql);
  if (useIsReader()) return null;
  return (
    <button
      type="button"
      title={props.sql}
      aria-label={props.of && `${props.verb} ${props.of}`}
      aria-disabled={isBusy}
      onClick={() => isBusy || (props.confirm ? asked.set(props) : perform(props))}
    >
      {isBusy ? <Spinner /> : props.icon && <props.icon />}
      {props.verb}
    </button>
  );
}

function Confirmation({ action }: { action: Action }) {
  const [isBusy, setBusy] = useState(false);
  const close = () => asked.value === action && asked.set(undefined);
  const submit = () => {
    setBusy(true);
    void perform(action).then(close);
  };
  if (!action.confirm) return null;
  return (
    <Dialog {...action.confirm} verb={action.verb} isBusy={isBusy} onSubmit={submit} onClose={close}>
      <p>{action.confirm.consequence}</p>
      <Code sql={action.sql} />
    </Dialog>
  );
}

/** These live above the pages, so that they outlast the row that they came from. */
export function Actions() {
  const action = useStore(asked);
  return (
    <>
      {action && <Confirmation key={action.sql} action={action} />}
      <section class="toasts" aria-label="Answers" aria-live="polite">
        {useStore(outcomes).map((outcome) => (
          <div key={outcome} class="toast">
            {outcome.error ? (
              <Failure error={outcome.error} />
            ) : (
              <Callout tone={leavesRowsHeld(outcome.answer) ? "warn" : "good"}>
                <Message text={outcome.answer ?? ""} />
              </Callout>
            )}
            <Code sql={outcome.sql} />
            <button type="button" class="icon" aria-label="Dismiss" onClick={() => dismiss(outcome)}>
              <X />
            </button>
          </div>
        ))}
      </section>
    </>
  );
}
