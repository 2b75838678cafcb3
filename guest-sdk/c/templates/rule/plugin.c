// A rule that rejects large quantities. The reference is weir/sdk/c/weir.h.
//
//   weir plugin build my_plugin
//   weir plugin test my_plugin --input my_plugin/sample.jsonl --option max=5

#include <inttypes.h>

#include "weir.h"

static int64_t max;

static void set_up(weir_rule *rule) {
  (void)rule;
  max = weir_option_int("max");
}

// `in` follows the order of .reads.
static void check(const weir_value *in) {
  if (weir_is_null(in[0])) return;
  int64_t quantity = weir_get_int(in[0]);
  if (quantity > max) weir_reject("%" PRId64 " is over %" PRId64, quantity, max);
}

const weir_plugin plugin = {
    .rule.options = {{.name = "max", .help = "The largest quantity that passes", .fallback = "100"}},
    .rule.reads = "quantity BIGINT",
    .rule.setup = set_up,
    .rule.row = check,
};
