// One held row: its record beside the reason.
import type { ComponentChildren } from "preact";
import { Message } from "../ui/Message";
import { Fields, Scroll, Time } from "../ui/parts";
import type { Entry } from "./group";

export const Record = ({ entry: { id, fields, raw } }: { entry: Entry }) => (
  <Scroll label={`Record of entry ${id}`} class="record">
    {fields.length > 0 && <Fields fields={fields} />}
    {raw && <Fields fields={[["as it came", raw]]} />}
    {!fields.length && !raw && <span class="muted">Nothing of it could be read.</span>}
  </Scroll>
);

export const Reason = ({ text }: { text: string }) => (
  <div class="reason">
    <Message text={text} />
  </div>
);

interface Props {
  entry: Entry;
  isTicked: boolean;
  onTick?: () => void;
  children: ComponentChildren;
}

export const EntryRow = ({ entry, isTicked, onTick, children }: Props) => (
  <li>
    {onTick && (
      <input type="checkbox" aria-label={`Select entry ${entry.id}`} checked={isTicked} onChange={onTick} />
    )}
    <div class="why">
      <Reason text={entry.reason} />
      <p class="said muted">
        Entry {`${entry.id}`} · <Time at={entry.at} as="clock" />
        {entry.origin && ` · ${entry.origin}`}
      </p>
      {children}
    </div>
    <Record entry={entry} />
  </li>
);
