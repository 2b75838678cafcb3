// Sends orders of too many items to the quarantine.

import { int64, reject, rule } from "weir";

export default rule.withOptions({ max: { help: "The largest quantity", default: "100" } }, (options) => {
  const max = BigInt(options.max);
  return rule({
    reads: { quantity: int64 },
    row({ quantity }) {
      if (quantity !== null && quantity > max) return reject(`${quantity} is over ${max}`);
    },
  });
});
