// The interface `function`.

#include "internal.h"

typedef struct {
  weir_bytes name;
  ABI_LIST(abi_type) arguments;
  abi_type returns;
} abi_signature;

typedef struct {
  weir_type arguments, returns;
} signature;

/// The host has no `init` for functions, so each call reads its own types.
static signature parse(const weir_function *function) {
  signature types = {weir_parse_list(function->arguments, false), weir_parse_type(function->returns)};
  if (!weir_type_is_complete(&types.arguments) || !weir_type_is_complete(&types.returns)) {
    weir_fail("its types cannot be ANY or a bare DECIMAL");
  }
  if (!function->row == !function->columns) weir_fail("it needs exactly one of .row and .columns");
  const char *mistake = weir_call.failure;
  weir_call.failure = NULL;
  if (mistake) weir_abort("function '%s': %s", function->name, mistake);
  for (size_t i = 0; i < types.arguments.count; i++) {
    types.arguments.children[i].name = weir_format("argument %zu", i + 1);
  }
  types.returns.name = function->name;
  return types;
}

static abi_signature lower(const weir_function *function) {
  signature types = parse(function);
  size_t count = types.arguments.count;
  abi_type *arguments = NEW(abi_type, count);
  for (size_t i = 0; i < count; i++) arguments[i] = weir_lower_type(&types.arguments.children[i]);
  return (abi_signature){weir_bytes_of(function->name), {arguments, count}, weir_lower_type(&types.returns)};
}

ABI_ENTRY("function", "signatures", weir_function_signatures)
void *weir_function_signatures(void) {
  static ABI_LIST(abi_signature) result;
  weir_begin_call(NULL, 0);
  result.items = NEW(abi_signature, WEIR_MAX_FUNCTIONS);
  size_t i = 0;
  for (; i < WEIR_MAX_FUNCTIONS && plugin.functions[i].name; i++)
    result.items[i] = lower(&plugin.functions[i]);
  result.count = i;
  return &result;
}

ABI_ENTRY("function", "call", weir_function_call)
void *weir_function_call(uint32_t index, uint32_t rows, const abi_column *columns, size_t column_count) {
  static ABI_RESULT(abi_column) result;
  const weir_function *function = &plugin.functions[index];
  weir_begin_call(NULL, rows);
  signature types = parse(function);
  weir_call.input_count = column_count;
  weir_call.inputs = NEW(weir_column, column_count + 1);
  for (size_t i = 0; i < column_count; i++) {
    weir_call.inputs[i] = weir_lift_column(&types.arguments.children[i], columns[i].items);
  }
  weir_output output = weir_new_output(&types.returns);
  if (function->columns) {
    function->columns(weir_call.inputs, output, rows);
  } else {
    weir_value *arguments = weir_input_values();
    while (next_row(arguments)) function->row(arguments, weir_slot_at(output, weir_call.row));
  }
  result.ok = weir_lower_column(output, rows);
  result.failed = weir_end_call(&result.error);
  return &result;
}
