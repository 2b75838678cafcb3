// A transform that adds the domain of an email address. The reference is weir/sdk/c/weir.h.
//
//   weir plugin build my_plugin
//   weir plugin test my_plugin --input my_plugin/sample.jsonl

#include <string.h>

#include "weir.h"

// `in` and `out` follow the order of .reads and .writes. What is not set is NULL.
static void add_domain(const weir_value *in, const weir_slot *out) {
  if (weir_is_null(in[0])) return;
  const char *at = strrchr(weir_get_string(in[0]), '@');
  if (!at) {
    weir_reject("the address has no @");
    return;
  }
  weir_set_string(out[0], at + 1);
}

const weir_plugin plugin = {
    .transform.reads = "email TEXT",
    .transform.writes = "domain TEXT",
    .transform.row = add_domain,
};
