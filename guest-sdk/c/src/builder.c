// The buffers of a column that is being written, and handing them to the host.

#include "internal.h"

static struct weir_builder builder(const weir_type *type, const char *label) {
  struct weir_builder *children = NEW(struct weir_builder, type->count);
  for (size_t i = 0; i < type->count; i++) children[i] = builder(&type->children[i], label);
  return (struct weir_builder){.type = type, .label = label, .kind = type->kind, .children = children};
}

weir_output weir_new_output(const weir_type *type) {
  weir_output output = NEW(struct weir_builder, 1);
  *output = builder(type, type->name);
  return output;
}

static bool has_offsets(weir_output output) { return is_bytes(output->kind) || is_repeated(output->kind); }

/// The bytes that `count` values take, for a kind without offsets.
static size_t data_size(weir_output output, size_t count) {
  static const uint8_t widths[WEIR_ANY] = {
      [WEIR_TINYINT] = 1, [WEIR_SMALLINT] = 2, [WEIR_INT] = 4,  [WEIR_BIGINT] = 8,    [WEIR_REAL] = 4,
      [WEIR_DOUBLE] = 8,  [WEIR_DECIMAL] = 16, [WEIR_DATE] = 4, [WEIR_TIMESTAMP] = 8, [WEIR_TIMESTAMPTZ] = 8,
  };
  return output->kind == WEIR_BOOLEAN ? bitmap_size(count) : count * widths[output->kind];
}

COLD void weir_reserve(weir_output output, uint32_t count) {
  if (output->same_as) weir_abort("'%s' was already set by weir_set_column", output->label);
  uint32_t old = output->capacity, capacity = old ? 2 * old : weir_call.output_rows + 1;
  if (capacity < count) capacity = count;
  output->capacity = capacity;
  output->validity = weir_grow(output->validity, bitmap_size(old), bitmap_size(capacity), 1);
  if (has_offsets(output)) {
    output->offsets = weir_grow(output->offsets, old ? old + 1 : 0, capacity + 1, sizeof(uint32_t));
  } else {
    output->data = weir_grow(output->data, data_size(output, old), data_size(output, capacity), 1);
  }
  weir_call.may_select = false;
}

void weir_open_entry(weir_output output, uint32_t index) {
  if (index + 1 < output->closed) weir_abort("the values of '%s' must be set in order", output->label);
  while (output->closed <= index) output->offsets[++output->closed] = output->size;
}

static bool all_set(const uint8_t *bits, uint32_t length) {
  for (uint32_t i = 0; i < length / 8; i++) {
    if (bits[i] != 0xFF) return false;
  }
  return length % 8 == 0 || bits[length / 8] == (1 << length % 8) - 1;
}

/// The host refuses a whole batch for one NULL key, so each gets a blank value and costs only its row.
static void reject_null_keys(weir_output map) {
  weir_output keys = &map->children->children[0];
  if (keys->capacity < map->size) weir_reserve(keys, map->size);
  for (uint32_t i = 0; i < map->size; i++) {
    if (bit_at(keys->validity, i)) continue;
    weir_reject_row(map->entry_rows[i], "'%s' has a NULL key", map->label);
    set_bit(keys->validity, i);
  }
}

static void lower(weir_output output, uint32_t length, abi_column *column) {
  if (!output->capacity || output->capacity < length) weir_reserve(output, length);
  abi_array *array = &column->items[column->count++];
  array->length = length;
  if (!all_set(output->validity, length)) {
    array->validity = (weir_bytes){(const char *)output->validity, bitmap_size(length)};
  }
  if (has_offsets(output)) {
    if (length) weir_open_entry(output, length - 1);
    array->offsets = (weir_bytes){(const char *)output->offsets, (length + 1) * sizeof(uint32_t)};
  }
  array->data = (weir_bytes){output->data, is_bytes(output->kind) ? output->size : data_size(output, length)};
  if (output->kind == WEIR_MAP) reject_null_keys(output);
  for (size_t i = 0; i < output->type->count; i++) {
    lower(&output->children[i], is_repeated(output->kind) ? output->size : length, column);
  }
}

abi_column weir_lower_column(weir_output output, uint32_t length) {
  size_t nodes = weir_type_nodes(output->type);
  if (output->same_as) return (abi_column){output->same_as->wire, nodes};
  abi_column column = {NEW(abi_array, nodes), 0};
  lower(output, length, &column);
  return column;
}
