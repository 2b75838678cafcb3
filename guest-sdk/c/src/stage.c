// Setting up a transform, rule or deduplication policy: its options, and the columns that it asks for.

#include "internal.h"

#include <errno.h>
#include <stdlib.h>

/// The stage whose `init` is running.
static weir_stage *unfinished;

static int find_option(const weir_stage *stage, const char *name) {
  for (int i = 0; i < WEIR_MAX_OPTIONS && stage->options[i].name; i++) {
    if (strcmp(stage->options[i].name, name) == 0) return i;
  }
  return -1;
}

static void refuse_option(const weir_stage *stage, const char *name) {
  const char *known = "";
  for (int i = 0; i < WEIR_MAX_OPTIONS && stage->options[i].name; i++) {
    known = weir_join(known, stage->options[i].name);
  }
  if (*known)
    weir_fail("unknown option '%s'; the options are: %s", name, known);
  else
    weir_fail("unknown option '%s'; the plugin has no options", name);
}

static void take_options(weir_stage *stage, abi_setup setup) {
  for (size_t i = 0; i < setup.options.count; i++) {
    const char *name = weir_copy(setup.options.items[i].name);
    int index = find_option(stage, name);
    if (index < 0)
      refuse_option(stage, name);
    else
      stage->values[index] = weir_copy(setup.options.items[i].value);
  }
  for (int i = 0; i < WEIR_MAX_OPTIONS && stage->options[i].name; i++) {
    const weir_setting *option = &stage->options[i];
    if (!stage->values[i]) stage->values[i] = option->fallback;
    if (!stage->values[i] && option->required) weir_fail("the option '%s' is required", option->name);
  }
}

const char *weir_option(const char *name) {
  int index = weir_call.stage ? find_option(weir_call.stage, name) : -1;
  if (index < 0) weir_abort("the option '%s' is not declared in .options", name);
  return weir_call.stage->values[index];
}

int64_t weir_option_int(const char *name) {
  const char *text = weir_option(name);
  if (!text) {
    weir_fail("the option '%s' is required", name);
    return 0;
  }
  char *end;
  errno = 0;
  int64_t value = strtoll(text, &end, 10);
  if (errno || end == text || end[strspn(end, " ")]) {
    weir_fail("option '%s': expected a whole number, found '%s'", name, text);
    return 0;
  }
  return value;
}

bool weir_option_bool(const char *name) {
  const char *text = weir_option(name);
  if (text && weir_same_name(text, "true")) return true;
  if (text && !weir_same_name(text, "false")) {
    weir_fail("option '%s': expected true or false, found '%s'", name, text);
  }
  return false;
}

static weir_stage *stage_for(const char *function) {
  if (!unfinished) weir_abort("%s works only in .setup", function);
  return unfinished;
}

const weir_field *weir_input(void) {
  const weir_type *input = &stage_for(__func__)->input;
  weir_field *fields = NEW(weir_field, input->count + 1);
  for (size_t i = 0; i < input->count; i++) {
    fields[i] = (weir_field){input->children[i].name, weir_type_text(&input->children[i])};
  }
  return fields;
}

static void refuse_column(const weir_type *input, const char *name) {
  enum { MOST_NAMED = 30 };
  const char *known = "";
  for (size_t i = 0; i < input->count && i <= MOST_NAMED; i++) {
    known = weir_join(known, i < MOST_NAMED ? input->children[i].name : "...");
  }
  weir_fail("there is no column '%s'; the columns are: %s", name, known);
}

static size_t add_read(weir_stage *stage, const char *name, weir_type wanted) {
  const weir_type *column = weir_find_child(&stage->input, name);
  if (!column) {
    refuse_column(&stage->input, name);
    return 0;
  }
  if (!weir_type_accepts(&wanted, column)) {
    weir_fail("column '%s': expected %s, found %s", column->name, weir_type_text(&wanted),
              weir_type_text(column));
  }
  *weir_add_child(&stage->reads) = *column;
  return stage->reads.count - 1;
}

static size_t add_write(weir_stage *stage, const char *name, weir_type type) {
  const weir_type *replaced = weir_find_child(&stage->input, name);
  type.name = replaced ? replaced->name : weir_copy(weir_bytes_of(name));
  const weir_type *written = weir_find_child(&stage->writes, type.name);
  if (!stage->may_write) weir_fail("only a transform can write the column '%s'", name);
  if (written && (!replaced || written->name == type.name)) weir_fail("column '%s' is written twice", name);
  if (!weir_type_is_complete(&type)) {
    weir_fail("column '%s': %s is too vague to write", name, weir_type_text(&type));
  }
  *weir_add_child(&stage->writes) = type;
  return stage->writes.count - 1;
}

size_t weir_read(const char *name, const char *type) {
  if (!name) weir_abort("weir_read was given no name");
  return add_read(stage_for(__func__), name, weir_parse_type(type));
}

size_t weir_write(const char *name, const char *type) {
  if (!name) weir_abort("weir_write was given no name");
  return add_write(stage_for(__func__), name, weir_parse_type(type));
}

bool weir_begin_setup(weir_stage *stage, abi_setup setup, const char *reads, const char *writes) {
  weir_begin_call(stage, 0);
  unfinished = stage;
  take_options(stage, setup);
  for (size_t i = 0; i < setup.input.count; i++) {
    *weir_add_child(&stage->input) = weir_lift_field(&setup.input.items[i]);
  }
  weir_type read = weir_parse_list(reads, true), written = weir_parse_list(writes, true);
  for (size_t i = 0; i < read.count; i++) add_read(stage, read.children[i].name, read.children[i]);
  for (size_t i = 0; i < written.count; i++) add_write(stage, written.children[i].name, written.children[i]);
  return !weir_call.failure;
}

static void plan_reads(weir_stage *stage) {
  abi_names *plan = &stage->plan;
  plan->items = NEW(weir_bytes, stage->reads.count);
  stage->places = NEW(size_t, stage->reads.count);
  for (size_t i = 0; i < stage->reads.count; i++) {
    const char *name = stage->reads.children[i].name;
    size_t place = 0;
    while (place < plan->count && plan->items[place].data != name) place++;
    if (place == plan->count) plan->items[plan->count++] = weir_bytes_of(name);
    stage->places[i] = place;
  }
}

bool weir_end_setup(weir_bytes *error) {
  plan_reads(unfinished);
  unfinished = NULL;
  weir_arena_keep();
  return weir_end_call(error);
}

weir_value *weir_begin_batch(const weir_stage *stage, uint32_t rows, const abi_column *columns) {
  weir_begin_call(stage, rows);
  weir_call.input_count = stage->reads.count;
  weir_call.inputs = NEW(weir_column, stage->reads.count + 1);
  for (size_t i = 0; i < stage->reads.count; i++) {
    weir_call.inputs[i] = weir_lift_column(&stage->reads.children[i], columns[stage->places[i]].items);
  }
  return weir_input_values();
}
