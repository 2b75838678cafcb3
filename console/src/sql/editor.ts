// CodeMirror, set up for Weir's SQL. It is loaded when the SQL page is first opened.
import { autocompletion, completeFromList } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { keywordCompletionSource, PostgreSQL, SQLDialect } from "@codemirror/lang-sql";
import { bracketMatching, HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { type Diagnostic, linter, lintGutter, setDiagnostics } from "@codemirror/lint";
import { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { type ApiError, asApiError, parse } from "../api/client";
import { offsetOf, spanAt } from "./places";

const dialect = SQLDialect.define({
  ...PostgreSQL.spec,
  identifierQuotes: '"`',
  keywords:
    `add all alter and as asc between by cancel case cast check clean_and_restart cluster clusters column create
    cross delete desc describe discard distinct drop else end except exists explain false filter flow flows flush for
    from full group having if ilike in inner insert intersect interval into is join journal journals key left like
    limit materialized not null offset on or order outer over partition pause plugin plugins primary purge quarantine
    rebuild rebuilds reload replace replay restart resume right rollback select set show sink sinks source sources
    state swap syncs table table_name tables then trace transformation transformations true truncate union update
    using validation validations values view views violation warn when where with`.replace(/\s+/g, " "),
});

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.typeName, tags.null, tags.bool], class: "sql-keyword" },
  { tag: [tags.string, tags.number], class: "sql-string" },
  { tag: tags.special(tags.string), class: "sql-name" },
  { tag: tags.comment, class: "sql-comment" },
]);

const diagnostic = (text: string, offset: number, { message, fix }: ApiError): Diagnostic => ({
  ...spanAt(text, offset),
  severity: "error",
  message: fix ? `${message}\nFix: ${fix}` : message,
});

interface Options {
  text: string;
  tables: () => string[];
  onChange: (text: string) => void;
  onRun: () => void;
}

export function createEditor(parent: HTMLElement, { text, tables, onChange, onRun }: Options) {
  /** The error of the last run, which a check of the syntax must not wipe out while the text is the same. */
  let failed: Diagnostic[] = [];
  async function check({ state }: EditorView): Promise<Diagnostic[]> {
    const sql = state.doc.toString();
    try {
      if (sql.trim()) await parse(sql);
    } catch (thrown) {
      const error = asApiError(thrown);
      if (error.place) return [diagnostic(sql, offsetOf(sql, error.place), error)];
    }
    return failed;
  }
  const run = () => {
    onRun();
    return true;
  };
  const view = new EditorView({
    parent,
    doc: text,
    extensions: [
      keymap.of([{ key: "Mod-Enter", run }, ...defaultKeymap, ...historyKeymap]),
      history(),
      lineNumbers(),
      lintGutter(),
      linter(check, { delay: 700 }),
      bracketMatching(),
      dialect,
      syntaxHighlighting(colours),
      autocompletion({
        icons: false,
        activateOnTyping: false,
        override: [keywordCompletionSource(dialect, true), (context) => completeFromList(tables())(context)],
      }),
      placeholder("SHOW FLOWS"),
      EditorView.lineWrapping,
      EditorView.contentAttributes.of({ "aria-label": "SQL", tabindex: "0" }),
      EditorView.updateListener.of(({ docChanged, state }) => {
        if (!docChanged) return;
        failed = [];
        onChange(state.doc.toString());
      }),
    ],
  });
  const whole = () => view.state.doc.toString();
  return {
    text: whole,
    destroy: () => view.destroy(),
    /** The selection, or all if there is none. */
    range(): [from: number, to: number] {
      const { empty, from, to } = view.state.selection.main;
      return empty ? [0, view.state.doc.length] : [from, to];
    },
    /** Undoing brings the earlier text back. */
    replace(insert: string) {
      const doc = view.state.toText(insert);
      view.dispatch({
        changes: { from: 0, to: view.state.doc.length, insert: doc },
        selection: { anchor: doc.length },
      });
      view.focus();
    },
    goTo(offset: number) {
      view.dispatch({ selection: { anchor: Math.min(offset, view.state.doc.length) }, scrollIntoView: true });
      view.focus();
    },
    mark(failure?: { offset: number; error: ApiError }) {
      failed = failure ? [diagnostic(whole(), failure.offset, failure.error)] : [];
      view.dispatch(setDiagnostics(view.state, failed));
    },
  };
}

export type Editor = ReturnType<typeof createEditor>;
