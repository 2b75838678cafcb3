// A SQL function that counts words: SELECT my_plugin(title) FROM books. The reference is weir/sdk/c/weir.h.
//
//   weir plugin build my_plugin
//   weir plugin test my_plugin --input my_plugin/sample.jsonl

#include "weir.h"

// A result that is not set is NULL.
static void count_words(const weir_value *arguments, weir_slot result) {
  if (weir_is_null(arguments[0])) return;
  const char *text = weir_get_string(arguments[0]);
  int64_t words = 0;
  for (size_t i = 0; text[i]; i++) {
    if (text[i] != ' ' && (i == 0 || text[i - 1] == ' ')) words++;
  }
  weir_set_int(result, words);
}

const weir_plugin plugin = {
    .functions = {{.name = "my_plugin", .arguments = "TEXT", .returns = "BIGINT", .row = count_words}},
};
