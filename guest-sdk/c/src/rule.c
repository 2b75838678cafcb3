// The interface `rule`.

#include "internal.h"

typedef struct {
  abi_names reads;
  bool stateful;
} abi_plan;

static weir_rule rule;
static weir_stage stage;

ABI_ENTRY("rule", "init", weir_rule_init)
void *weir_rule_init(const abi_option *options, size_t option_count, const abi_field *input,
                     size_t input_count) {
  static ABI_RESULT(abi_plan) result;
  rule = plugin.rule;
  stage = (weir_stage){.options = plugin.rule.options};
  abi_setup setup = {{options, option_count}, {input, input_count}};
  if (weir_begin_setup(&stage, setup, rule.reads, NULL) && rule.setup) rule.setup(&rule);
  if (!rule.row == !rule.columns) weir_fail("a rule needs exactly one of .row and .columns");
  stage.stateful = rule.stateful;
  result.failed = weir_end_setup(&result.error);
  if (!result.failed) result.ok = (abi_plan){stage.plan, stage.stateful};
  return &result;
}

ABI_ENTRY("rule", "check", weir_rule_check)
void *weir_rule_check(uint32_t rows, const abi_column *columns, size_t column_count) {
  static ABI_RESULT(abi_rejections) result;
  (void)column_count;
  weir_value *in = weir_begin_batch(&stage, rows, columns);
  weir_call.may_reject = true;
  if (rule.columns) {
    rule.columns(weir_call.inputs, rows);
  } else {
    while (next_row(in)) rule.row(in);
  }
  result.ok = weir_rejections();
  result.failed = weir_end_call(&result.error);
  return &result;
}
