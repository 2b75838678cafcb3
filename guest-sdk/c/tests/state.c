#include "check.h"

static size_t gets, put_entries, deletions;

/// A host in which each key that starts with "k" holds itself.
void weir_host_get(const weir_bytes *keys, size_t count, abi_state_values *values) {
  gets++;
  *values = (abi_state_values){NEW(abi_optional_bytes, count), count};
  for (size_t i = 0; i < count; i++) {
    values->items[i] = (abi_optional_bytes){keys[i].size && keys[i].data[0] == 'k', keys[i]};
  }
}

void weir_host_put(const abi_entry *entries, size_t count) {
  put_entries += count;
  for (size_t i = 0; i < count; i++) deletions += !entries[i].value.present;
}

void test_state(void) {
  enum { ROWS = 1000, KEYS = 300 };
  weir_type text = {.name = "key", .kind = WEIR_TEXT};
  weir_stage stage = {.reads = {.count = 1, .children = &text}, .places = (size_t[]){0}, .stateful = true};
  weir_begin_call(NULL, ROWS);
  weir_output keys = weir_new_output(&text);
  for (size_t row = 0; row < ROWS; row++)
    weir_set_string(weir_slot_at(keys, row), weir_format("k%zu", row % KEYS));
  abi_column column = weir_lower_column(keys, ROWS);

  for (weir_value *in = weir_begin_batch(&stage, ROWS, &column); next_row(in);) {
    weir_bytes key = weir_get_bytes(in[0]), value = weir_state_get(key);
    assert(value.data && value.size == (weir_call.row < KEYS ? key.size : 0));
    weir_state_put(key, NULL, 0);
  }
  weir_state_delete(weir_bytes_of("k1"));
  assert(!weir_state_get(weir_bytes_of("k1")).data && gets == 1);
  assert(!weir_state_get(weir_bytes_of("")).data && !weir_state_get(weir_bytes_of("")).data && gets == 2);
  weir_bytes error;
  assert(!put_entries && !weir_end_call(&error) && put_entries == KEYS && deletions == 1);
}
