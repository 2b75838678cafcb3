// Setting values. One that does not fit its column rejects its row, and is never rounded or wrapped.

#include "internal.h"

#include <inttypes.h>

static weir_kind kind_of(weir_slot slot) {
  if (!slot.output) weir_abort("the plugin uses more columns than it writes");
  return slot.output->kind;
}

static COLD void misfit(weir_output output, uint32_t row, const char *value) {
  weir_reject_row(row, "'%s': %s does not fit %s", output->label, value, weir_type_text(output->type));
}

static inline bool suits(weir_slot slot, bool right_kind, const char *value) {
  if (!right_kind) misfit(slot.output, slot.row, value);
  return right_kind;
}

/// Makes the slot not NULL, and returns its column's data.
static inline void *fill(weir_slot slot) {
  if (slot.index >= slot.output->capacity) weir_reserve(slot.output, slot.index + 1);
  set_bit(slot.output->validity, slot.index);
  return slot.output->data;
}

void weir_set_null(weir_slot slot) {
  weir_kind kind = kind_of(slot);
  weir_output output = slot.output;
  if (slot.index >= output->capacity) weir_reserve(output, slot.index + 1);
  if (kind >= WEIR_LIST && bit_at(output->validity, slot.index)) {
    weir_abort("a list, map or struct in '%s' can be set only once", output->label);
  }
  clear_bit(output->validity, slot.index);
}

void weir_set_bool(weir_slot slot, bool value) {
  if (!suits(slot, kind_of(slot) == WEIR_BOOLEAN, "a boolean")) return;
  (value ? set_bit : clear_bit)(fill(slot), slot.index);
}

void weir_set_int(weir_slot slot, int64_t value) {
  weir_kind kind = kind_of(slot);
  if (kind == WEIR_BIGINT)
    ((int64_t *)fill(slot))[slot.index] = value;
  else if (kind == WEIR_INT && value == (int32_t)value)
    ((int32_t *)fill(slot))[slot.index] = value;
  else if (kind == WEIR_SMALLINT && value == (int16_t)value)
    ((int16_t *)fill(slot))[slot.index] = value;
  else if (kind == WEIR_TINYINT && value == (int8_t)value)
    ((int8_t *)fill(slot))[slot.index] = value;
  else
    misfit(slot.output, slot.row, weir_format("the integer %" PRId64, value));
}

void weir_set_double(weir_slot slot, double value) {
  weir_kind kind = kind_of(slot);
  bool is_float = (float)value == value || __builtin_isnan(value);
  if (kind == WEIR_DOUBLE)
    ((double *)fill(slot))[slot.index] = value;
  else if (kind == WEIR_REAL && is_float)
    ((float *)fill(slot))[slot.index] = value;
  else
    misfit(slot.output, slot.row, weir_format("the double %.17g", value));
}

void weir_set_decimal(weir_slot slot, weir_decimal value) {
  if (!suits(slot, kind_of(slot) == WEIR_DECIMAL, "a decimal")) return;
  const weir_type *type = slot.output->type;
  if (weir_decimal_fit(&value, type->precision, type->scale))
    ((__int128 *)fill(slot))[slot.index] = value.units;
  else
    misfit(slot.output, slot.row, weir_decimal_to_text(value));
}

static COLD void make_room(weir_output output, size_t more) {
  enum { FIRST_BYTES_A_VALUE = 16 };
  if (more > INT32_MAX - output->size) weir_abort("'%s' is too large", output->label);
  uint32_t room = output->room ? 2 * output->room : output->capacity * FIRST_BYTES_A_VALUE;
  output->room = room > output->size + more ? room : output->size + more;
  void *data = weir_alloc(output->room);
  if (output->size) memcpy(data, output->data, output->size);
  output->data = data;
}

void weir_set_bytes(weir_slot slot, const void *data, size_t size) {
  weir_kind kind = kind_of(slot);
  if (!suits(slot, is_bytes(kind), "text or bytes")) return;
  bool readable = kind == WEIR_BYTEA || weir_utf8_prefix((weir_bytes){data, size}) == size;
  if (!suits(slot, readable, "text that is not UTF-8")) return;
  weir_output output = slot.output;
  fill(slot);
  weir_open_entry(output, slot.index);
  output->size = output->offsets[slot.index];
  if (size > output->room - output->size) make_room(output, size);
  if (size) memcpy((char *)output->data + output->size, data, size);
  output->offsets[slot.index + 1] = output->size += size;
}

void weir_set_string(weir_slot slot, const char *text) {
  if (text)
    weir_set_bytes(slot, text, strlen(text));
  else
    weir_set_null(slot);
}

void weir_set_date(weir_slot slot, weir_date value) {
  if (!suits(slot, kind_of(slot) == WEIR_DATE, "a date")) return;
  if (!suits(slot, weir_date_in_range(value), "a day outside the years 1 to 9999")) return;
  ((int32_t *)fill(slot))[slot.index] = value.days;
}

void weir_set_timestamp(weir_slot slot, weir_timestamp value) {
  if (!suits(slot, is_timestamp(kind_of(slot)), "a timestamp")) return;
  if (!suits(slot, weir_timestamp_in_range(value), "a time outside the years 1 to 9999")) return;
  ((int64_t *)fill(slot))[slot.index] = value.micros;
}

void weir_begin(weir_slot slot) {
  weir_kind kind = kind_of(slot);
  if (!suits(slot, kind >= WEIR_LIST, "a list, map or struct")) return;
  fill(slot);
  if (is_repeated(kind)) weir_open_entry(slot.output, slot.index);
}

/// A slot that leads nowhere, for the parts of a value that has been refused.
static COLD weir_slot discarded(weir_slot slot) {
  return (weir_slot){weir_new_output(slot.output->type), 0, slot.row};
}

static weir_slot append(weir_slot slot) {
  weir_output output = slot.output;
  weir_begin(slot);
  output->offsets[slot.index + 1] = ++output->size;
  return (weir_slot){output->children, output->size - 1, slot.row};
}

weir_slot weir_add_item(weir_slot list) {
  return suits(list, kind_of(list) == WEIR_LIST, "a list") ? append(list) : discarded(list);
}

static weir_slot member_at(weir_slot record, size_t index) {
  fill(record);
  return (weir_slot){&record.output->children[index], record.index, record.row};
}

weir_entry weir_add_entry(weir_slot map) {
  if (!suits(map, kind_of(map) == WEIR_MAP, "a map")) return (weir_entry){discarded(map), discarded(map)};
  weir_slot entry = append(map);
  uint32_t **rows = &map.output->entry_rows, count = entry.index;
  if ((count & (count - 1)) == 0) *rows = weir_grow(*rows, count, count ? 2 * count : 1, sizeof **rows);
  (*rows)[count] = map.row;
  return (weir_entry){member_at(entry, 0), member_at(entry, 1)};
}

weir_slot weir_member_slot(weir_slot record, const char *name) {
  if (!suits(record, kind_of(record) == WEIR_STRUCT, "a struct")) return discarded(record);
  const weir_type *type = record.output->type, *member = weir_find_child(type, name);
  if (member) return member_at(record, member - type->children);
  misfit(record.output, record.row, weir_format("the member '%s'", name));
  return discarded(record);
}

static void set_parts(weir_slot slot, weir_value value) {
  weir_kind kind = weir_kind_of(value);
  if (!suits(slot, kind_of(slot) == kind, weir_kind_names[kind])) return;
  weir_set_null(slot);
  weir_begin(slot);
  for (size_t i = 0, count = weir_count(value); i < count; i++) {
    weir_slot part;
    if (kind == WEIR_MAP) {
      weir_entry entry = weir_add_entry(slot);
      weir_set_value(entry.key, weir_get_key(value, i));
      part = entry.value;
    } else {
      part = kind == WEIR_LIST ? weir_add_item(slot) : weir_member_slot(slot, weir_member_name(value, i));
    }
    weir_set_value(part, weir_get_item(value, i));
  }
}

void weir_set_value(weir_slot slot, weir_value value) {
  if (weir_is_null(value)) {
    weir_set_null(slot);
    return;
  }
  weir_kind kind = weir_kind_of(value);
  switch (kind) {
  case WEIR_BOOLEAN: weir_set_bool(slot, weir_get_bool(value)); break;
  case WEIR_TINYINT:
  case WEIR_SMALLINT:
  case WEIR_INT:
  case WEIR_BIGINT: weir_set_int(slot, weir_get_int(value)); break;
  case WEIR_REAL:
  case WEIR_DOUBLE: weir_set_double(slot, weir_get_double(value)); break;
  case WEIR_DECIMAL: weir_set_decimal(slot, weir_get_decimal(value)); break;
  case WEIR_TEXT:
  case WEIR_BYTEA: weir_set_bytes(slot, weir_get_bytes(value).data, weir_get_bytes(value).size); break;
  case WEIR_DATE: weir_set_date(slot, weir_get_date(value)); break;
  case WEIR_TIMESTAMP:
  case WEIR_TIMESTAMPTZ:
    if (suits(slot, kind_of(slot) == kind, weir_kind_names[kind])) {
      weir_set_timestamp(slot, weir_get_timestamp(value));
    }
    break;
  case WEIR_LIST:
  case WEIR_STRUCT:
  case WEIR_MAP: set_parts(slot, value); break;
  }
}
