// A modal form. The browser keeps the focus inside it, and gives it back afterwards.
import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import { Spinner } from "./states";

interface Props {
  title: string;
  verb: string;
  isDangerous?: boolean;
  isReady?: boolean;
  isBusy?: boolean;
  onSubmit: () => void;
  onClose: () => void;
  children: ComponentChildren;
}

export function Dialog({
  title,
  verb,
  isDangerous,
  isReady = true,
  isBusy,
  onSubmit,
  onClose,
  children,
}: Props) {
  const ref = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    // Never the button that acts: Enter must not confirm what has not been read.
    dialog?.querySelector<HTMLElement>("textarea, footer button")?.focus();
    return () => dialog?.close();
  }, []);
  return (
    <dialog ref={ref} aria-labelledby={id} onClose={onClose}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (isReady && !isBusy) onSubmit();
        }}
      >
        <h2 id={id}>{title}</h2>
        <div class="stack">{children}</div>
        <footer>
          <button type="button" onClick={() => ref.current?.close()}>
            {isBusy ? "Close" : "Cancel"}
          </button>
          <button type="submit" class={isDangerous ? "danger" : "primary"} aria-disabled={isBusy || !isReady}>
            {isBusy && <Spinner />}
            {verb}
          </button>
        </footer>
      </form>
    </dialog>
  );
}
