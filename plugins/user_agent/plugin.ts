// Adds the browser, its version, the operating system and the class of device, from a User-Agent header.

import { column, text, transform } from "weir";
import { type Agent, parse } from "./parse.ts";

/** What tells agents apart comes early, and the header is whatever a client cares to send. */
const MAX_LENGTH = 512;
const MAX_REMEMBERED = 10_000;

/** Real traffic repeats a few thousand headers. */
const remembered = new Map<string, Agent>();

function recognise(header: string): Agent {
  let agent = remembered.get(header);
  if (!agent) {
    if (remembered.size === MAX_REMEMBERED) remembered.clear();
    agent = parse(header);
    remembered.set(header, agent);
  }
  return agent;
}

export default transform.withOptions(
  {
    column: { help: "The text column that holds the header", default: "user_agent" },
    prefix: { help: "Goes before the names browser, browser_version, os and device" },
  },
  ({ column: source, prefix = "" }) =>
    transform({
      reads: { header: column(source, text) },
      writes: {
        browser: column(`${prefix}browser`, text),
        version: column(`${prefix}browser_version`, text),
        os: column(`${prefix}os`, text),
        device: column(`${prefix}device`, text),
      },
      row: ({ header }) => recognise(header?.slice(0, MAX_LENGTH).toWellFormed() ?? ""),
    }),
);
