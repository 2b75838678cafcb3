// A function for SQL that gives the initials of a name.

import { sqlFunction, text } from "weir";

export default sqlFunction({
  name: "my_plugin",
  takes: [text],
  returns: text,
  row(name) {
    if (name === null) return null;
    const initials = name.match(/(?<!\S)\p{L}/gu) ?? [];
    return initials.join("").toUpperCase();
  },
});
