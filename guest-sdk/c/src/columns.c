// Reading and writing whole columns.

#include "internal.h"

static weir_column declared(weir_column column) {
  if (!column) weir_abort("the plugin uses more columns than it reads");
  return column;
}

weir_value weir_value_at(weir_column column, size_t row) {
  if (row >= declared(column)->length) weir_abort("weir_value_at: row %zu of %u", row, column->length);
  return (weir_value){column, row};
}

static uint32_t source_of(size_t row) { return weir_call.sources ? weir_call.sources[row] : row; }

weir_slot weir_slot_at(weir_output output, size_t row) {
  if (row >= weir_call.output_rows) weir_abort("weir_slot_at: row %zu of %u", row, weir_call.output_rows);
  return (weir_slot){output, row, source_of(row)};
}

const int64_t *weir_get_ints(weir_column column) {
  if (declared(column)->kind == WEIR_BIGINT) return column->data;
  int64_t *values = NEW(int64_t, column->length);
  for (weir_value value = {column, 0}; value.index < column->length; value.index++) {
    if (!weir_is_null(value)) values[value.index] = weir_get_int(value);
  }
  return values;
}

const double *weir_get_doubles(weir_column column) {
  if (declared(column)->kind == WEIR_DOUBLE) return column->data;
  double *values = NEW(double, column->length);
  for (weir_value value = {column, 0}; value.index < column->length; value.index++) {
    if (!weir_is_null(value)) values[value.index] = weir_get_double(value);
  }
  return values;
}

const bool *weir_get_nulls(weir_column column) {
  bool *nulls = NEW(bool, declared(column)->length);
  for (uint32_t row = 0; column->validity && row < column->length; row++) {
    nulls[row] = !bit_at(column->validity, row);
  }
  return nulls;
}

/// Sets a column of eight-byte values in one step, if it is of that kind.
static bool set_all(weir_output output, weir_kind kind, const void *values, const bool *nulls) {
  uint32_t rows = weir_call.output_rows;
  if (!output || output->kind != kind || !rows) return false;
  if (output->capacity < rows) weir_reserve(output, rows);
  memcpy(output->data, values, rows * sizeof(int64_t));
  memset(output->validity, 0xFF, rows / 8);
  for (uint32_t row = rows / 8 * 8; row < rows; row++) set_bit(output->validity, row);
  for (uint32_t row = 0; nulls && row < rows; row++) {
    if (nulls[row]) clear_bit(output->validity, row);
  }
  return true;
}

void weir_set_ints(weir_output output, const int64_t *values, const bool *nulls) {
  if (set_all(output, WEIR_BIGINT, values, nulls)) return;
  for (size_t row = 0; row < weir_call.output_rows; row++) {
    if (nulls && nulls[row])
      weir_set_null(weir_slot_at(output, row));
    else
      weir_set_int(weir_slot_at(output, row), values[row]);
  }
}

void weir_set_doubles(weir_output output, const double *values, const bool *nulls) {
  if (set_all(output, WEIR_DOUBLE, values, nulls)) return;
  for (size_t row = 0; row < weir_call.output_rows; row++) {
    if (nulls && nulls[row])
      weir_set_null(weir_slot_at(output, row));
    else
      weir_set_double(weir_slot_at(output, row), values[row]);
  }
}

void weir_set_column(weir_output output, weir_column column) {
  const weir_type *given = declared(column)->type;
  weir_call.may_select = false;
  if (output && !output->capacity && !weir_call.sources && weir_type_accepts(output->type, given) &&
      weir_type_accepts(given, output->type)) {
    output->same_as = column;
    return;
  }
  for (size_t row = 0; row < weir_call.output_rows; row++) {
    weir_set_value(weir_slot_at(output, row), weir_value_at(column, source_of(row)));
  }
}

void weir_select_rows(const size_t *rows, size_t count) {
  if (!weir_call.may_select) {
    weir_abort("weir_select_rows works once in a transform's .columns, before anything is set");
  }
  weir_call.may_select = false;
  weir_call.output_rows = count;
  weir_call.sources = NEW(uint32_t, count);
  for (size_t i = 0; i < count; i++) {
    if (rows[i] >= weir_call.rows || (i && rows[i] < rows[i - 1])) {
      weir_abort("weir_select_rows: row %zu is out of order, or not below %u", rows[i], weir_call.rows);
    }
    weir_call.sources[i] = rows[i];
  }
}
