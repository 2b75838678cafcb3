// The conformance plugin: the same behaviour as in every other language, through weir.h alone.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir.h"

static bool is(const char *option, const char *value) {
  return weir_option(option) && strcmp(weir_option(option), value) == 0;
}

static bool has_when;
static int64_t when;

static bool is_when(weir_value n) { return has_when && !weir_is_null(n) && weir_get_int(n) == when; }

static bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/// WebAssembly is little-endian.
static int64_t number_in(weir_bytes bytes) {
  int64_t number = 0;
  if (bytes.data) memcpy(&number, bytes.data, sizeof number);
  return number;
}

// ---- The transform ----

static size_t echoed;

static void echo_all_columns(void) {
  for (const weir_field *field = weir_input(); field->name; field++) {
    if (field->name[0] == '_') continue;
    weir_read(field->name, field->type);
    echoed = weir_write(weir_format("out_%s", field->name), field->type) + 1;
  }
}

static void echo(const weir_value *in, const weir_slot *out) {
  for (size_t i = 0; i < echoed; i++) weir_set_value(out[i], in[i]);
}

static void echo_columns(const weir_column *in, const weir_output *out, size_t rows) {
  for (size_t i = 0; i < echoed; i++) {
    for (size_t row = 0; row < rows; row++)
      weir_set_value(weir_slot_at(out[i], row), weir_value_at(in[i], row));
  }
}

static void compute_text(weir_bytes text, weir_slot length, weir_slot reversed) {
  char *backwards = weir_alloc(text.size);
  int64_t characters = 0;
  for (size_t end = text.size; end > 0; characters++) {
    size_t start = end - 1;
    while (!starts_character(text.data[start])) start--;
    memcpy(backwards + text.size - end, text.data + start, end - start);
    end = start;
  }
  weir_set_int(length, characters);
  weir_set_bytes(reversed, backwards, text.size);
}

static void compute(const weir_value *in, const weir_slot *out) {
  enum { N, D, T, DAY, AT };
  enum { N_NEXT, D_TEXT, D_NEGATED, T_LENGTH, T_REVERSED, DAY_TEXT, AT_LATER, AT_TEXT };
  if (!weir_is_null(in[N])) weir_set_int(out[N_NEXT], weir_get_int(in[N]) + 1);
  if (!weir_is_null(in[D])) {
    weir_decimal d = weir_get_decimal(in[D]);
    weir_set_string(out[D_TEXT], weir_decimal_to_text(d));
    weir_set_decimal(out[D_NEGATED], weir_decimal_subtract((weir_decimal){0, 0}, d));
  }
  if (!weir_is_null(in[T])) compute_text(weir_get_bytes(in[T]), out[T_LENGTH], out[T_REVERSED]);
  if (!weir_is_null(in[DAY])) weir_set_string(out[DAY_TEXT], weir_date_to_text(weir_get_date(in[DAY])));
  if (!weir_is_null(in[AT])) {
    weir_timestamp at = weir_get_timestamp(in[AT]);
    weir_set_timestamp(out[AT_LATER], (weir_timestamp){at.micros + 1000000});
    weir_set_string(out[AT_TEXT], weir_format("%sZ", weir_timestamp_to_text(at)));
  }
}

static void repeat(const weir_value *in) {
  int64_t n = weir_is_null(in[0]) ? 0 : weir_get_int(in[0]);
  if (n < 0) weir_reject("négatif: %" PRId64, n);
  for (int64_t copy = 0; copy < n; copy++) weir_set_int(weir_emit()[0], copy);
}

static void total(const weir_value *in, const weir_slot *out) {
  weir_bytes key = weir_is_null(in[0]) ? weir_bytes_of("") : weir_get_bytes(in[0]);
  if (weir_is_null(in[1])) {
    weir_state_delete(key);
    return;
  }
  int64_t sum;
  if (__builtin_add_overflow(number_in(weir_state_get(key)), weir_get_int(in[1]), &sum)) {
    weir_reject("'total' is too large");
    return;
  }
  weir_state_put(key, &sum, sizeof sum);
  weir_set_int(out[0], sum);
  if (is_when(in[1])) weir_fail("asked to fail: é");
}

static __attribute__((noinline)) void explode(void) { weir_abort("asked to panic: é"); }

static void fault(const weir_value *in, const weir_slot *out) {
  static void *volatile sink;
  weir_set_string(out[0], "ok");
  weir_set_decimal(out[1], (weir_decimal){100, 2});
  if (!is_when(in[0])) return;
  if (is("how", "error")) weir_fail("asked to fail: é");
  if (is("how", "panic")) explode();
  if (is("how", "too_large")) weir_set_decimal(out[1], (weir_decimal){100000, 2});
  if (is("how", "too_fine")) weir_set_decimal(out[1], (weir_decimal){1005, 3});
  while (is("how", "loop")) (void)sink;
  while (is("how", "memory")) sink = malloc(1 << 20);
}

static void log_text(const weir_value *in, const weir_slot *out) {
  if (!weir_is_null(in[0])) weir_log(WEIR_INFO, "saw %s", weir_get_string(in[0]));
  weir_set_string(out[0], "ok");
}

static void identity(const weir_column *in, const weir_output *out, size_t rows) {
  (void)rows;
  weir_set_column(out[0], in[0]);
  weir_set_column(out[1], in[1]);
}

static void mask(const weir_value *in, const weir_slot *out) {
  if (weir_is_null(in[0])) return;
  weir_bytes email = weir_get_bytes(in[0]);
  size_t after_at = email.size;
  while (after_at > 0 && email.data[after_at - 1] != '@') after_at--;
  if (!after_at) {
    weir_set_string(out[0], "***");
    return;
  }
  size_t at = after_at - 1, first = 0;
  char *masked = weir_alloc(email.size + 3);
  for (; first < at && (first == 0 || !starts_character(email.data[first])); first++) {
    masked[first] = email.data[first];
  }
  memcpy(masked + first, "***", 3);
  memcpy(masked + first + 3, email.data + at, email.size - at);
  weir_set_bytes(out[0], masked, first + 3 + email.size - at);
}

static void reach(const weir_value *in, const weir_slot *out) {
  (void)in;
  FILE *file = weir_option("file") ? fopen(weir_option("file"), "r") : NULL;
  weir_set_string(out[0], file ? "reached" : "denied");
  if (file) fclose(file);
  // WASI preview 1 has no way to connect.
  weir_set_string(out[1], "denied");
  weir_set_string(out[2], weir_option("variable") && getenv(weir_option("variable")) ? "reached" : "denied");
}

static const struct {
  const char *name;
  weir_field reads[6], writes[9];
  void (*row)(const weir_value *in, const weir_slot *out);
  void (*expand)(const weir_value *in);
  void (*columns)(const weir_column *in, const weir_output *out, size_t rows);
} cases[] = {
    {.name = "echo", .row = echo},
    {.name = "echo_columns", .columns = echo_columns},
    {.name = "compute",
     .reads =
         {{"n", "BIGINT"}, {"d", "DECIMAL(38,10)"}, {"t", "TEXT"}, {"day", "DATE"}, {"at", "TIMESTAMPTZ"}},
     .writes = {{"n_next", "BIGINT"},
                {"d_text", "TEXT"},
                {"d_negated", "DECIMAL(38,10)"},
                {"t_length", "INT"},
                {"t_reversed", "TEXT"},
                {"day_text", "TEXT"},
                {"at_later", "TIMESTAMPTZ"},
                {"at_text", "TEXT"}},
     .row = compute},
    {"repeat", {{"n", "BIGINT"}}, {{"copy", "INT"}}, .expand = repeat},
    {"total", {{"key", "TEXT"}, {"n", "BIGINT"}}, {{"total", "BIGINT"}}, .row = total},
    {"fault", {{"n", "BIGINT"}}, {{"note", "TEXT"}, {"price", "DECIMAL(5,2)"}}, .row = fault},
    {"log", {{"t", "TEXT"}}, {{"note", "TEXT"}}, .row = log_text},
    {"identity",
     {{"id", "BIGINT"}, {"amount", "DOUBLE"}},
     {{"id", "BIGINT"}, {"amount", "DOUBLE"}},
     .columns = identity},
    {"mask", {{"email", "TEXT"}}, {{"email", "TEXT"}}, .row = mask},
    {"reach", .writes = {{"file", "TEXT"}, {"network", "TEXT"}, {"variable", "TEXT"}}, .row = reach},
};

static void choose_case(weir_transform *transform) {
  has_when = weir_option("when") != NULL;
  if (has_when) when = weir_option_int("when");
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    if (!is("case", cases[i].name)) continue;
    for (const weir_field *field = cases[i].reads; field->name; field++) weir_read(field->name, field->type);
    for (const weir_field *field = cases[i].writes; field->name; field++)
      weir_write(field->name, field->type);
    if (is("case", "echo") || is("case", "echo_columns")) echo_all_columns();
    transform->row = cases[i].row;
    transform->expand = cases[i].expand;
    transform->columns = cases[i].columns;
    transform->stateful = is("case", "total");
    return;
  }
  weir_fail("unknown case '%s'", weir_option("case"));
}

// ---- The rule ----

static int64_t max;

static void check_max(const weir_value *in) {
  if (!weir_is_null(in[0]) && weir_get_int(in[0]) > max) {
    weir_reject("%" PRId64 " is over %" PRId64, weir_get_int(in[0]), max);
  }
}

static void check_count(const weir_column *in, size_t rows) {
  (void)in;
  int64_t seen = number_in(weir_state_get(weir_bytes_of("seen")));
  for (size_t row = 0; row < rows; row++) {
    if (++seen > max) weir_reject_row(row, "too many");
  }
  weir_state_put(weir_bytes_of("seen"), &seen, sizeof seen);
}

static void choose_check(weir_rule *rule) {
  max = weir_option_int("max");
  rule->stateful = weir_option_bool("counted");
  if (rule->stateful)
    rule->columns = check_count;
  else
    rule->row = check_max;
}

// ---- The deduplication policy ----

static void find_key(const weir_value *in, weir_slot key) { weir_set_value(key, in[0]); }

static bool is_greater(const weir_value *in, weir_value stored, weir_slot store) {
  int64_t n = weir_is_null(in[1]) ? 0 : weir_get_int(in[1]);
  if (!weir_is_null(stored) && n <= number_in(weir_get_bytes(stored))) return false;
  weir_set_bytes(store, &n, sizeof n);
  return true;
}

// ---- The functions ----

static void shout(const weir_value *arguments, weir_slot result) {
  if (weir_is_null(arguments[0])) return;
  weir_bytes text = weir_get_bytes(arguments[0]);
  char *louder = memcpy(weir_alloc(text.size + 1), text.data, text.size);
  louder[text.size] = '!';
  weir_set_bytes(result, louder, text.size + 1);
}

static void add_cents(const weir_value *arguments, weir_slot result) {
  if (weir_is_null(arguments[0]) || weir_is_null(arguments[1])) return;
  weir_decimal cents = {weir_get_int(arguments[1]), 2};
  weir_set_decimal(result, weir_decimal_add(weir_get_decimal(arguments[0]), cents));
}

static void is_missing(const weir_column *arguments, weir_output result, size_t rows) {
  const bool *nulls = weir_get_nulls(arguments[0]);
  for (size_t row = 0; row < rows; row++) weir_set_bool(weir_slot_at(result, row), nulls[row]);
}

static void words(const weir_value *arguments, weir_slot result) {
  if (weir_is_null(arguments[0])) return;
  weir_bytes text = weir_get_bytes(arguments[0]);
  for (size_t start = 0, end = 0; end <= text.size; end++) {
    if (end < text.size && text.data[end] != ' ') continue;
    weir_set_bytes(weir_add_item(result), text.data + start, end - start);
    start = end + 1;
  }
}

static void checked(const weir_value *arguments, weir_slot result) {
  if (!weir_is_null(arguments[0]) && weir_get_int(arguments[0]) == 13) weir_fail("asked to fail: é");
  weir_set_value(result, arguments[0]);
}

const weir_plugin plugin = {
    .transform.options =
        {
            {"case", .help = "What to do", .required = true},
            {"how", .help = "The kind of fault"},
            {"when", .help = "The n at which to misbehave"},
            {"file", .help = "A file to try to read"},
            {"port", .help = "A local port to try to connect to"},
            {"variable", .help = "An environment variable to look for"},
        },
    .transform.setup = choose_case,

    .rule.options =
        {
            {"max", .help = "The largest n that passes", .required = true},
            {"counted", .help = "Whether max limits the number of rows instead", .fallback = "false"},
        },
    .rule.reads = "n BIGINT",
    .rule.setup = choose_check,

    .dedup.reads = "key TEXT, n BIGINT",
    .dedup.key = find_key,
    .dedup.decide = is_greater,

    .functions =
        {
            {"shout", "TEXT", "TEXT", .row = shout},
            {"add_cents", "DECIMAL(12,2), BIGINT", "DECIMAL(12,2)", .row = add_cents},
            {"is_missing", "BIGINT", "BOOLEAN", .columns = is_missing},
            {"words", "TEXT", "TEXT[]", .row = words},
            {"checked", "BIGINT", "BIGINT", .row = checked},
        },
};
