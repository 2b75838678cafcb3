#include "check.h"

#define NINES "99999999999999999999999999999999999999"
#define CHECK_DECIMAL(actual, expected) CHECK_TEXT(weir_decimal_to_text(actual), expected)

static weir_decimal d(const char *text) {
  weir_decimal value;
  assert(weir_decimal_from_text(text, &value));
  return value;
}

static void text_survives(void) {
  const char *good[] = {"0", "-0.5000000000", "18446744073709551616.01", NINES, "-0." NINES};
  for (size_t i = 0; i < sizeof good / sizeof *good; i++) CHECK_DECIMAL(d(good[i]), good[i]);
  const char *bad[] = {"", "-", ".", "1.2.3", "1e3", " 1", "--1", NINES "9", "0.0" NINES};
  weir_decimal value;
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) assert(!weir_decimal_from_text(bad[i], &value));
}

static void arithmetic_is_exact(void) {
  CHECK_DECIMAL(weir_decimal_add(d("0.1"), d("-0.25")), "-0.15");
  CHECK_DECIMAL(weir_decimal_subtract(d("-1"), d("-1.00")), "0.00");
  CHECK_DECIMAL(weir_decimal_subtract(d("0"), d("0." NINES)), "-0." NINES);
  CHECK_DECIMAL(weir_decimal_multiply(d("-19.99"), d("1.2")), "-23.988");
  CHECK_DECIMAL(weir_decimal_round(d("-23.985"), 2), "-23.99");
  CHECK_DECIMAL(weir_decimal_round(d("23.9849"), 2), "23.98");
  assert(weir_decimal_compare(d("1.50"), d("1.5")) == 0 && weir_decimal_compare(d("-2"), d("-1.9")) < 0);
  assert(weir_decimal_compare(d(NINES), d("0." NINES)) > 0 && !take_failure());
  weir_decimal_add(d(NINES), d("1"));
  CHECK_TEXT(take_failure(), "a decimal needs more than 38 digits");
  weir_decimal_multiply(d(NINES), d(NINES));
  assert(take_failure());
}

static const char *fitted(const char *text) {
  weir_decimal value = d(text);
  return weir_decimal_fit(&value, 5, 2) ? weir_decimal_to_text(value) : "refused";
}

static void fitting_never_rounds(void) {
  CHECK_TEXT(fitted("-999.990"), "-999.99");
  CHECK_TEXT(fitted("1"), "1.00");
  CHECK_TEXT(fitted("0.0000"), "0.00");
  CHECK_TEXT(fitted("1000"), "refused");
  CHECK_TEXT(fitted("1.005"), "refused");
  CHECK_TEXT(fitted(NINES), "refused");
}

void test_decimals(void) {
  text_survives();
  arithmetic_is_exact();
  fitting_never_rounds();
}
