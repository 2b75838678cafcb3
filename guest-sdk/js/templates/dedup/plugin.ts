// Keeps a row only if its version is the highest so far for its id.

import { dedup, int64 } from "weir";

export default dedup({
  reads: { id: int64, version: int64 },
  stores: int64,
  key: ({ id }) => id?.toString(),
  decide({ version }, highest) {
    if (version === null) return { keep: true };
    if (highest !== undefined && version <= highest) return { keep: false };
    return { keep: true, store: version };
  },
});
