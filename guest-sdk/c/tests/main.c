#include "check.h"

#include <stdio.h>
#include <stdlib.h>

const weir_plugin plugin = {0};

void weir_host_log(weir_level level, const char *message, size_t size) {
  fprintf(stderr, "log %d: %.*s\n", level, (int)size, message);
}

void check_text(const char *actual, const char *expected, const char *file, int line) {
  if (actual && strcmp(actual, expected) == 0) return;
  fprintf(stderr, "%s:%d: expected \"%s\", found \"%s\"\n", file, line, expected, actual ? actual : "(null)");
  exit(1);
}

const char *take_failure(void) {
  const char *failure = weir_call.failure;
  weir_begin_call(NULL, 0);
  return failure;
}

int main(void) {
  void (*const tests[])(void) = {test_calendar, test_decimals, test_state, test_types, test_writing};
  for (size_t i = 0; i < sizeof tests / sizeof *tests; i++) {
    weir_begin_call(NULL, 0);
    tests[i]();
    weir_arena_free();
  }
  puts("The C SDK's tests pass.");
}
