// A deduplication policy that keeps only newer versions of an order. The reference is weir/sdk/c/weir.h.
//
//   weir plugin build my_plugin
//   weir plugin test my_plugin --input my_plugin/sample.jsonl

#include <string.h>

#include "weir.h"

// The order of .reads.
enum { ORDER_ID, VERSION };

// A row without a key is kept.
static void find_key(const weir_value *in, weir_slot key) {
  if (weir_is_null(in[ORDER_ID]) || weir_is_null(in[VERSION])) return;
  int64_t id = weir_get_int(in[ORDER_ID]);
  weir_set_bytes(key, &id, sizeof id);
}

static bool is_newer(const weir_value *in, weir_value stored, weir_slot store) {
  int64_t version = weir_get_int(in[VERSION]);
  if (!weir_is_null(stored)) {
    int64_t newest;
    memcpy(&newest, weir_get_bytes(stored).data, sizeof newest);
    if (version <= newest) return false;
  }
  weir_set_bytes(store, &version, sizeof version);
  return true;
}

const weir_plugin plugin = {
    .dedup.reads = "order_id BIGINT, version BIGINT",
    .dedup.key = find_key,
    .dedup.decide = is_newer,
};
