// Exact decimals of up to 38 digits.

#include "internal.h"

#include <ctype.h>

typedef unsigned __int128 u128;

enum { MAX_DIGITS = 38 };

/// For an exponent of at most 38.
static u128 power_of_ten(int exponent) {
  static u128 powers[MAX_DIGITS + 1];
  if (!powers[0]) {
    powers[0] = 1;
    for (int i = 1; i <= MAX_DIGITS; i++) powers[i] = powers[i - 1] * 10;
  }
  return powers[exponent];
}

static u128 magnitude(weir_decimal value) { return value.units < 0 ? -(u128)value.units : (u128)value.units; }

static weir_decimal with_sign(bool negative, u128 units, int scale) {
  return (weir_decimal){negative ? -(__int128)units : (__int128)units, scale};
}

/// Multiplies by a power of ten. False if that overflows.
static bool shift(u128 *units, int places) {
  if (!places || !*units) return true;
  return places <= MAX_DIGITS && !__builtin_mul_overflow(*units, power_of_ten(places), units);
}

bool weir_decimal_fit(weir_decimal *value, uint8_t precision, uint8_t scale) {
  u128 units = magnitude(*value);
  int surplus = value->scale - scale;
  if (surplus > 0 && units) {
    if (surplus > MAX_DIGITS || units % power_of_ten(surplus)) return false;
    units /= power_of_ten(surplus);
  } else if (!shift(&units, -surplus)) {
    return false;
  }
  if (units >= power_of_ten(precision)) return false;
  *value = with_sign(value->units < 0, units, scale);
  return true;
}

const char *weir_decimal_to_text(weir_decimal value) {
  char text[UINT8_MAX + sizeof "-0."], *end = text + sizeof text, *start = end;
  u128 units = magnitude(value);
  for (int digits = 0; units || digits <= value.scale; digits++) {
    if (digits && digits == value.scale) *--start = '.';
    // Dividing 128 bits is slow, and seldom needed.
    u128 rest = units >> 64 ? units / 10 : (uint64_t)units / 10;
    *--start = '0' + ((uint32_t)units - (uint32_t)rest * 10);
    units = rest;
  }
  if (value.units < 0) *--start = '-';
  return weir_copy((weir_bytes){start, end - start});
}

bool weir_decimal_from_text(const char *text, weir_decimal *value) {
  bool negative = *text == '-', point = false, digits = false;
  u128 units = 0;
  int scale = 0;
  for (text += negative || *text == '+'; *text; text++) {
    if (*text == '.' && !point) {
      point = true;
      continue;
    }
    if (!isdigit((unsigned char)*text) || units >= power_of_ten(MAX_DIGITS - 1)) return false;
    if (point && ++scale > MAX_DIGITS) return false;
    units = units * 10 + (*text - '0');
    digits = true;
  }
  if (digits) *value = with_sign(negative, units, scale);
  return digits;
}

static weir_decimal result(bool exact, bool negative, u128 units, int scale) {
  if (exact && units < power_of_ten(MAX_DIGITS) && scale <= UINT8_MAX) {
    return with_sign(negative, units, scale);
  }
  weir_reject("a decimal needs more than %d digits", MAX_DIGITS);
  return (weir_decimal){0, 0};
}

static weir_decimal sum(weir_decimal a, weir_decimal b, bool b_negative) {
  int scale = a.scale > b.scale ? a.scale : b.scale;
  u128 x = magnitude(a), y = magnitude(b);
  bool a_negative = a.units < 0, exact = shift(&x, scale - a.scale) && shift(&y, scale - b.scale);
  if (a_negative == b_negative) return result(exact && x + y >= x, a_negative, x + y, scale);
  return x > y ? result(exact, a_negative, x - y, scale) : result(exact, b_negative, y - x, scale);
}

weir_decimal weir_decimal_add(weir_decimal a, weir_decimal b) { return sum(a, b, b.units < 0); }

weir_decimal weir_decimal_subtract(weir_decimal a, weir_decimal b) { return sum(a, b, b.units > 0); }

weir_decimal weir_decimal_multiply(weir_decimal a, weir_decimal b) {
  u128 product;
  bool exact = !__builtin_mul_overflow(magnitude(a), magnitude(b), &product);
  return result(exact, (a.units < 0) != (b.units < 0), product, a.scale + b.scale);
}

weir_decimal weir_decimal_round(weir_decimal value, uint8_t scale) {
  int surplus = value.scale - scale;
  if (surplus <= 0) return value;
  if (surplus > MAX_DIGITS) return (weir_decimal){0, scale};
  u128 unit = power_of_ten(surplus);
  return with_sign(value.units < 0, (magnitude(value) + unit / 2) / unit, scale);
}

int weir_decimal_compare(weir_decimal a, weir_decimal b) {
  int sign = a.units < 0 ? -1 : 1, scale = a.scale > b.scale ? a.scale : b.scale;
  if ((a.units < 0) != (b.units < 0)) return sign;
  u128 x = magnitude(a), y = magnitude(b);
  if (!shift(&x, scale - a.scale)) return sign;
  if (!shift(&y, scale - b.scale)) return -sign;
  return x == y ? 0 : x > y ? sign : -sign;
}
