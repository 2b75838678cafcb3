// The interface `transform`.

#include "internal.h"

typedef struct {
  abi_names reads;
  ABI_LIST(abi_field) writes;
  bool stateful;
} abi_plan;

typedef struct {
  bool has_rows;
  ABI_LIST(uint32_t) rows;
  ABI_LIST(abi_column) columns;
  abi_rejections rejected;
} abi_output;

static weir_transform transform;
static weir_stage stage;

/// The columns of the running call. Each list has a blank at its end, so that one too many is noticed.
static weir_output *outputs;
static weir_slot *slots;
static uint32_t sources_capacity;

static abi_plan lower_plan(void) {
  abi_plan plan = {.writes = {NEW(abi_field, stage.writes.count), stage.writes.count}};
  for (size_t i = 0; i < stage.writes.count; i++) {
    const weir_type *column = &stage.writes.children[i];
    plan.writes.items[i] = (abi_field){weir_bytes_of(column->name), weir_lower_type(column)};
  }
  plan.reads = stage.plan;
  plan.stateful = stage.stateful;
  return plan;
}

ABI_ENTRY("transform", "init", weir_transform_init)
void *weir_transform_init(const abi_option *options, size_t option_count, const abi_field *input,
                          size_t input_count) {
  static ABI_RESULT(abi_plan) result;
  transform = plugin.transform;
  stage = (weir_stage){.options = plugin.transform.options, .may_write = true};
  abi_setup setup = {{options, option_count}, {input, input_count}};
  if (weir_begin_setup(&stage, setup, transform.reads, transform.writes) && transform.setup) {
    transform.setup(&transform);
  }
  if (!!transform.row + !!transform.expand + !!transform.columns != 1) {
    weir_fail("a transform needs exactly one of .row, .expand and .columns");
  }
  stage.stateful = transform.stateful;
  result.failed = weir_end_setup(&result.error);
  if (!result.failed) result.ok = lower_plan();
  return &result;
}

static const weir_slot *slots_at(uint32_t index) {
  for (size_t i = 0; i < stage.writes.count; i++) slots[i] = (weir_slot){outputs[i], index, weir_call.row};
  return slots;
}

const weir_slot *weir_emit(void) {
  if (weir_call.stage != &stage || !transform.expand || weir_call.row == NO_ROW) {
    weir_abort("weir_emit works only in a transform's .expand");
  }
  uint32_t index = weir_call.output_rows++;
  if (index == sources_capacity) {
    sources_capacity *= 2;
    weir_call.sources = weir_grow(weir_call.sources, index, sources_capacity, sizeof(uint32_t));
  }
  weir_call.sources[index] = weir_call.row;
  return slots_at(index);
}

static void run(weir_value *in) {
  if (transform.row) {
    while (next_row(in)) transform.row(in, slots_at(weir_call.row));
  } else if (transform.expand) {
    sources_capacity = weir_call.rows;
    weir_call.sources = NEW(uint32_t, sources_capacity);
    weir_call.output_rows = 0;
    while (next_row(in)) transform.expand(in);
  } else {
    weir_call.may_select = true;
    transform.columns(weir_call.inputs, outputs, weir_call.rows);
  }
}

static abi_output lower_output(void) {
  abi_output output = {
      .has_rows = weir_call.sources != NULL,
      .rows = {weir_call.sources, weir_call.output_rows},
      .columns = {NEW(abi_column, stage.writes.count), stage.writes.count},
  };
  for (size_t i = 0; i < stage.writes.count; i++) {
    output.columns.items[i] = weir_lower_column(outputs[i], weir_call.output_rows);
  }
  output.rejected = weir_rejections();
  return output;
}

ABI_ENTRY("transform", "apply", weir_transform_apply)
void *weir_transform_apply(uint32_t rows, const abi_column *columns, size_t column_count) {
  static ABI_RESULT(abi_output) result;
  (void)column_count;
  weir_value *in = weir_begin_batch(&stage, rows, columns);
  weir_call.may_reject = true;
  outputs = NEW(weir_output, stage.writes.count + 1);
  slots = NEW(weir_slot, stage.writes.count + 1);
  for (size_t i = 0; i < stage.writes.count; i++) outputs[i] = weir_new_output(&stage.writes.children[i]);
  run(in);
  result.ok = lower_output();
  result.failed = weir_end_call(&result.error);
  return &result;
}
