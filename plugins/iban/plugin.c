// Checks international bank account numbers: the country, its length and the check digits. It does not
// check a country's own rules for its account numbers, nor that the account exists.
//
//   CREATE VALIDATION payable TYPE = 'PLUGIN' WITH 'plugin' = 'iban', 'column' = 'account';
//   SELECT iban_valid(account), iban_normalize(account) FROM payees;
//
// NULL passes the rule, and gives NULL in both functions.

#include "iban.h"
#include "weir.h"

static const char *problem_with(weir_value value, char *iban) {
  weir_bytes text = weir_get_bytes(value);
  return iban_parse(text.data, text.size, iban);
}

static void choose_column(weir_rule *rule) {
  (void)rule;
  weir_read(weir_option("column"), "TEXT");
}

/// Reasons end up in logs and dashboards, so they never repeat the number.
static void check(const weir_value *in) {
  if (weir_is_null(in[0])) return;
  char iban[IBAN_MAX_LENGTH + 1];
  const char *problem = problem_with(in[0], iban);
  if (problem) weir_reject("not an IBAN: %s", problem);
}

static void valid(const weir_value *arguments, weir_slot result) {
  char iban[IBAN_MAX_LENGTH + 1];
  if (!weir_is_null(arguments[0])) weir_set_bool(result, !problem_with(arguments[0], iban));
}

/// NULL for an invalid number, so that whatever comes out is safe to join on.
static void normalize(const weir_value *arguments, weir_slot result) {
  char iban[IBAN_MAX_LENGTH + 1];
  if (!weir_is_null(arguments[0]) && !problem_with(arguments[0], iban)) weir_set_string(result, iban);
}

const weir_plugin plugin = {
    .rule.options = {{.name = "column", .help = "The text column to check", .fallback = "iban"}},
    .rule.setup = choose_column,
    .rule.row = check,
    .functions =
        {
            {.name = "iban_valid", .arguments = "TEXT", .returns = "BOOLEAN", .row = valid},
            {.name = "iban_normalize", .arguments = "TEXT", .returns = "TEXT", .row = normalize},
        },
};
