#include "check.h"

enum { ROWS = 100 };

static weir_output begin(const char *type_text) {
  weir_begin_call(NULL, ROWS);
  weir_call.may_reject = true;
  weir_type *type = NEW(weir_type, 1);
  *type = weir_parse_type(type_text);
  type->name = "c";
  return weir_new_output(type);
}

static weir_column finish(weir_output output) {
  return weir_lift_column(output->type, weir_lower_column(output, weir_call.output_rows).items);
}

static void nested_values_survive_a_copy(void) {
  weir_output output = begin("STRUCT<n INT, tags MAP<TEXT, TEXT[]>>");
  for (size_t row = 1; row < ROWS; row += 2) {
    weir_slot tags = weir_member_slot(weir_slot_at(output, row), "TAGS");
    for (size_t i = 0; i < row; i++) {
      weir_entry entry = weir_add_entry(tags);
      weir_set_string(entry.key, "overwritten");
      weir_set_string(entry.key, weir_format("%zu", i));
      weir_add_item(entry.value);
      weir_set_string(weir_add_item(entry.value), weir_format("%300zu", row));
    }
  }
  weir_column first = finish(output);
  output = weir_new_output(output->type);
  for (size_t row = 0; row < ROWS; row++)
    weir_set_value(weir_slot_at(output, row), weir_value_at(first, row));
  weir_column copy = finish(output);
  for (size_t row = 1; row < ROWS; row += 2) {
    weir_value record = weir_value_at(copy, row), tags = weir_get_member(record, "tags");
    assert(weir_is_null(weir_value_at(copy, row - 1)) && weir_is_null(weir_get_member(record, "n")));
    assert(weir_count(tags) == row && weir_is_null(weir_get_item(weir_get_item(tags, 0), 0)));
    CHECK_TEXT(weir_get_string(weir_get_key(tags, row - 1)), weir_format("%zu", row - 1));
    CHECK_TEXT(weir_get_string(weir_get_item(weir_get_item(tags, row - 1), 1)), weir_format("%300zu", row));
  }
  assert(!weir_call.reasons);
}

static const char *only_reason(void) {
  abi_rejections rejections = weir_rejections();
  assert(rejections.count == 1 && rejections.items[0].row == 7);
  return rejections.items[0].reason.data;
}

static void a_misfit_rejects_its_row(void) {
  weir_set_int(weir_add_item(weir_slot_at(begin("TINYINT[]"), 7)), 128);
  CHECK_TEXT(only_reason(), "'c': the integer 128 does not fit TINYINT");
  weir_set_double(weir_slot_at(begin("REAL"), 7), 0.1);
  CHECK_TEXT(only_reason(), "'c': the double 0.10000000000000001 does not fit REAL");
  weir_set_string(weir_add_item(weir_slot_at(begin("TEXT"), 7)), "x");
  CHECK_TEXT(only_reason(), "'c': a list does not fit TEXT");
  weir_set_date(weir_slot_at(begin("DATE"), 7), (weir_date){2932897});
  CHECK_TEXT(only_reason(), "'c': a day outside the years 1 to 9999 does not fit DATE");
  const char *broken[] = {"\xC3", "\xC0\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80", "12345678\x80"};
  for (size_t i = 0; i < sizeof broken / sizeof *broken; i++) {
    weir_set_string(weir_slot_at(begin("TEXT"), 7), broken[i]);
    CHECK_TEXT(only_reason(), "'c': text that is not UTF-8 does not fit TEXT");
  }
  weir_output map = begin("MAP<TEXT, INT>");
  weir_add_entry(weir_slot_at(map, 7));
  assert(!finish(map)->children->children[0].validity);
  CHECK_TEXT(only_reason(), "'c' has a NULL key");
  begin("TEXT");
  weir_reject_row(7, "%.3s", "éé");
  CHECK_TEXT(only_reason(), "é?");
}

static void arrays_and_selections_keep_nulls(void) {
  const char *types[] = {"BIGINT", "SMALLINT"};
  for (size_t i = 0; i < 2; i++) {
    weir_output output = begin(types[i]);
    weir_set_ints(output, (int64_t[ROWS]){[98] = -5}, (bool[ROWS]){[3] = true});
    weir_column column = finish(output);
    weir_call.may_select = true;
    weir_select_rows((size_t[]){3, 98, 98}, 3);
    output = weir_new_output(output->type);
    weir_set_column(output, column);
    column = finish(output);
    assert(weir_get_nulls(column)[0] && !weir_get_nulls(column)[1] && weir_get_ints(column)[2] == -5);
  }
}

void test_writing(void) {
  nested_values_survive_a_copy();
  a_misfit_rejects_its_row();
  arrays_and_selections_keep_nulls();
}
