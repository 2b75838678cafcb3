#include "check.h"

static const char *respelled(const char *text) {
  weir_type type = weir_parse_type(text);
  if (weir_call.failure) return take_failure();
  weir_type back = weir_lift_field(&(abi_field){.type = weir_lower_type(&type)});
  return weir_type_text(&back);
}

static bool accepts(const char *wanted, const char *actual) {
  weir_type a = weir_parse_type(wanted), b = weir_parse_type(actual);
  return weir_type_accepts(&a, &b);
}

void test_types(void) {
  const char *nested = "STRUCT<a TEXT[][], \"b \"\"c\"\"\" MAP<INT, DECIMAL(38,0)>>[]";
  CHECK_TEXT(respelled(nested), nested);
  CHECK_TEXT(respelled(" numeric( 12 , 2 ) "), "DECIMAL(12,2)");
  CHECK_TEXT(respelled("DECIMAL(2,3)"), "cannot understand \"DECIMAL(2,3)\": expected 0 to 2 at \"3)\"");
  for (size_t size = 0; size < strlen(nested) - 2; size++) {
    assert(strstr(respelled(weir_copy((weir_bytes){nested, size})), "cannot understand"));
  }
  assert(accepts("BIGINT", "INT") && !accepts("INT", "BIGINT") && accepts("ANY[]", "TEXT[]"));
  assert(accepts("DECIMAL", "DECIMAL(5,2)") && !accepts("DECIMAL(5,1)", "DECIMAL(5,2)"));
  assert(!accepts("TIMESTAMP", "TIMESTAMPTZ") && !accepts("STRUCT<a INT>", "STRUCT<b INT>"));
}
