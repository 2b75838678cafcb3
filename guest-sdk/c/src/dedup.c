// The interface `dedup`.

#include "internal.h"

typedef struct {
  weir_bytes keep;
  abi_array store;
} abi_verdict;

static const weir_type key_type = {.name = "key", .kind = WEIR_BYTEA},
                       stored_type = {.name = "stored", .kind = WEIR_BYTEA},
                       store_type = {.name = "store", .kind = WEIR_BYTEA};

static weir_dedup dedup;
static weir_stage stage;

ABI_ENTRY("dedup", "init", weir_dedup_init)
void *weir_dedup_init(const abi_option *options, size_t option_count, const abi_field *input,
                      size_t input_count) {
  static ABI_RESULT(abi_names) result;
  dedup = plugin.dedup;
  stage = (weir_stage){.options = plugin.dedup.options};
  abi_setup setup = {{options, option_count}, {input, input_count}};
  if (weir_begin_setup(&stage, setup, dedup.reads, NULL) && dedup.setup) dedup.setup(&dedup);
  if (!dedup.key || !dedup.decide) weir_fail("a deduplication policy needs .key and .decide");
  result.failed = weir_end_setup(&result.error);
  if (!result.failed) result.ok = stage.plan;
  return &result;
}

ABI_ENTRY("dedup", "keys", weir_dedup_keys)
void *weir_dedup_keys(uint32_t rows, const abi_column *columns, size_t column_count) {
  static ABI_RESULT(abi_array) result;
  (void)column_count;
  weir_value *in = weir_begin_batch(&stage, rows, columns);
  weir_output keys = weir_new_output(&key_type);
  while (next_row(in)) dedup.key(in, weir_slot_at(keys, weir_call.row));
  result.ok = weir_lower_column(keys, rows).items[0];
  result.failed = weir_end_call(&result.error);
  return &result;
}

ABI_ENTRY("dedup", "decide", weir_dedup_decide)
void *weir_dedup_decide(uint32_t rows, const abi_column *columns, size_t column_count, uint32_t length,
                        const char *validity, size_t validity_size, const char *offsets, size_t offsets_size,
                        const char *data, size_t data_size) {
  static ABI_RESULT(abi_verdict) result;
  (void)column_count;
  weir_value *in = weir_begin_batch(&stage, rows, columns);
  abi_array wire = {length, {validity, validity_size}, {offsets, offsets_size}, {data, data_size}};
  weir_column stored = weir_lift_column(&stored_type, &wire);
  weir_output store = weir_new_output(&store_type);
  uint8_t *keep = NEW(uint8_t, bitmap_size(rows));
  while (next_row(in)) {
    uint32_t row = weir_call.row;
    if (dedup.decide(in, weir_value_at(stored, row), weir_slot_at(store, row))) set_bit(keep, row);
  }
  result.ok = (abi_verdict){{(const char *)keep, bitmap_size(rows)}, weir_lower_column(store, rows).items[0]};
  result.failed = weir_end_call(&result.error);
  return &result;
}
