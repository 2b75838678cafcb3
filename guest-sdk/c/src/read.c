// Reading values where the host put them.

#include "internal.h"

static struct weir_array lift(const weir_type *type, const char *label, abi_array **next) {
  abi_array *wire = (*next)++;
  struct weir_array array = {
      .type = type,
      .label = label,
      .kind = type->kind,
      .length = wire->length,
      .validity = wire->validity.size ? (const uint8_t *)wire->validity.data : NULL,
      // The arena aligned these.
      .offsets = (const void *)wire->offsets.data,
      .data = wire->data.data,
      .children = NEW(struct weir_array, type->count),
      .wire = wire,
  };
  for (size_t i = 0; i < type->count; i++) array.children[i] = lift(&type->children[i], label, next);
  return array;
}

weir_column weir_lift_column(const weir_type *type, abi_array *arrays) {
  struct weir_array *column = NEW(struct weir_array, 1);
  *column = lift(type, type->name, &arrays);
  return column;
}

weir_value *weir_input_values(void) {
  // One more, without a column, so that the commonest slip is noticed.
  weir_value *values = NEW(weir_value, weir_call.input_count + 1);
  for (size_t i = 0; i < weir_call.input_count; i++) values[i].column = weir_call.inputs[i];
  return values;
}

static weir_column column_of(weir_value value) {
  if (!value.column) weir_abort("the plugin uses more columns than it reads");
  return value.column;
}

bool weir_is_null(weir_value value) {
  const uint8_t *validity = column_of(value)->validity;
  return validity && !bit_at(validity, value.index);
}

weir_kind weir_kind_of(weir_value value) { return column_of(value)->kind; }

static COLD __attribute__((noreturn)) void refuse(weir_column column, bool suits, const char *getter) {
  if (suits) weir_abort("%s: '%s' is NULL; ask weir_is_null first", getter, column->label);
  weir_abort("%s cannot read the %s in '%s'", getter, weir_type_text(column->type), column->label);
}

/// The value's data, if the getter suits its type and it is not NULL.
static inline const void *checked(weir_value value, bool suits, const char *getter) {
  if (!suits || weir_is_null(value)) refuse(value.column, suits, getter);
  return value.column->data;
}

bool weir_get_bool(weir_value value) {
  return bit_at(checked(value, weir_kind_of(value) == WEIR_BOOLEAN, __func__), value.index);
}

int64_t weir_get_int(weir_value value) {
  const void *data = checked(value, is_integer(weir_kind_of(value)), __func__);
  switch (value.column->kind) {
  case WEIR_TINYINT: return ((const int8_t *)data)[value.index];
  case WEIR_SMALLINT: return ((const int16_t *)data)[value.index];
  case WEIR_INT: return ((const int32_t *)data)[value.index];
  default: return ((const int64_t *)data)[value.index];
  }
}

double weir_get_double(weir_value value) {
  weir_kind kind = weir_kind_of(value);
  const void *data = checked(value, kind == WEIR_REAL || kind == WEIR_DOUBLE, __func__);
  return kind == WEIR_REAL ? ((const float *)data)[value.index] : ((const double *)data)[value.index];
}

weir_decimal weir_get_decimal(weir_value value) {
  const __int128 *units = checked(value, weir_kind_of(value) == WEIR_DECIMAL, __func__);
  return (weir_decimal){units[value.index], value.column->type->scale};
}

static inline weir_bytes bytes_of(weir_value value, const char *data) {
  const uint32_t *offset = value.column->offsets + value.index;
  return (weir_bytes){data + offset[0], offset[1] - offset[0]};
}

weir_bytes weir_get_bytes(weir_value value) {
  return bytes_of(value, checked(value, is_bytes(weir_kind_of(value)), __func__));
}

const char *weir_get_string(weir_value value) {
  weir_bytes text = bytes_of(value, checked(value, weir_kind_of(value) == WEIR_TEXT, __func__));
  const char *copy = weir_copy(text);
  if (strlen(copy) != text.size) {
    weir_reject("'%s' holds a NUL character, which a C string cannot", value.column->label);
  }
  return copy;
}

weir_date weir_get_date(weir_value value) {
  const int32_t *days = checked(value, weir_kind_of(value) == WEIR_DATE, __func__);
  return (weir_date){days[value.index]};
}

weir_timestamp weir_get_timestamp(weir_value value) {
  const int64_t *micros = checked(value, is_timestamp(weir_kind_of(value)), __func__);
  return (weir_timestamp){micros[value.index]};
}

static size_t count(weir_value value, const char *getter) {
  weir_kind kind = weir_kind_of(value);
  checked(value, is_repeated(kind) || kind == WEIR_STRUCT, getter);
  if (kind == WEIR_STRUCT) return value.column->type->count;
  return value.column->offsets[value.index + 1] - value.column->offsets[value.index];
}

size_t weir_count(weir_value value) { return count(value, __func__); }

/// An item of a list, an entry of a map or a member of a struct.
static weir_value part(weir_value value, size_t index, const char *getter) {
  weir_column whole = value.column;
  size_t parts = count(value, getter);
  if (index >= parts) weir_abort("%s: index %zu in '%s', which has %zu", getter, index, whole->label, parts);
  if (whole->kind == WEIR_STRUCT) return (weir_value){&whole->children[index], value.index};
  return (weir_value){whole->children, whole->offsets[value.index] + index};
}

weir_value weir_get_item(weir_value value, size_t index) {
  weir_value item = part(value, index, __func__);
  return value.column->kind == WEIR_MAP ? part(item, 1, __func__) : item;
}

weir_value weir_get_key(weir_value map, size_t index) {
  checked(map, weir_kind_of(map) == WEIR_MAP, __func__);
  return part(part(map, index, __func__), 0, __func__);
}

weir_value weir_get_member(weir_value record, const char *name) {
  checked(record, weir_kind_of(record) == WEIR_STRUCT, __func__);
  const weir_type *type = record.column->type, *member = weir_find_child(type, name);
  if (!member) weir_abort("'%s' has no member '%s' in %s", record.column->label, name, weir_type_text(type));
  return part(record, member - type->children, __func__);
}

const char *weir_member_name(weir_value record, size_t index) {
  checked(record, weir_kind_of(record) == WEIR_STRUCT, __func__);
  return part(record, index, __func__).column->type->name;
}
