// Adds the domain of an email address as a new column.

import { column, reject, text, transform } from "weir";

export default transform.withOptions(
  { column: { help: "The column that holds the address", default: "email" } },
  (options) =>
    transform({
      reads: { email: column(options.column, text) },
      writes: { domain: text },
      row({ email }) {
        if (email === null) return { domain: null };
        const at = email.lastIndexOf("@");
        if (at < 0) return reject("the address has no @");
        return { domain: email.slice(at + 1).toLowerCase() };
      },
    }),
);
