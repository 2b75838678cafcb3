#include "iban.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  char code[3];
  uint8_t length;
} country;

/// The lengths in release 101 of SWIFT's IBAN registry, sorted by code. Territories such as Jersey and
/// Réunion use the code of GB or FR.
static const country countries[] = {
    {"AD", 24}, {"AE", 23}, {"AL", 28}, {"AT", 20}, {"AZ", 28}, {"BA", 20}, {"BE", 16}, {"BG", 22},
    {"BH", 22}, {"BI", 27}, {"BR", 29}, {"BY", 28}, {"CH", 21}, {"CR", 22}, {"CY", 28}, {"CZ", 24},
    {"DE", 22}, {"DJ", 27}, {"DK", 18}, {"DO", 28}, {"EE", 20}, {"EG", 29}, {"ES", 24}, {"FI", 18},
    {"FK", 18}, {"FO", 18}, {"FR", 27}, {"GB", 22}, {"GE", 22}, {"GI", 23}, {"GL", 18}, {"GR", 27},
    {"GT", 28}, {"HN", 28}, {"HR", 21}, {"HU", 28}, {"IE", 22}, {"IL", 23}, {"IQ", 23}, {"IS", 26},
    {"IT", 27}, {"JO", 30}, {"KW", 30}, {"KZ", 20}, {"LB", 28}, {"LC", 32}, {"LI", 21}, {"LT", 20},
    {"LU", 20}, {"LV", 21}, {"LY", 25}, {"MC", 27}, {"MD", 24}, {"ME", 22}, {"MK", 19}, {"MN", 20},
    {"MR", 27}, {"MT", 31}, {"MU", 30}, {"NI", 28}, {"NL", 18}, {"NO", 15}, {"OM", 23}, {"PK", 24},
    {"PL", 28}, {"PS", 29}, {"PT", 25}, {"QA", 29}, {"RO", 24}, {"RS", 22}, {"RU", 33}, {"SA", 24},
    {"SC", 31}, {"SD", 18}, {"SE", 24}, {"SI", 19}, {"SK", 24}, {"SM", 27}, {"SO", 23}, {"ST", 25},
    {"SV", 28}, {"TL", 23}, {"TN", 24}, {"TR", 26}, {"UA", 29}, {"VA", 22}, {"VG", 24}, {"XK", 20},
    {"YE", 30},
};

static int by_code(const void *iban, const void *entry) {
  return memcmp(iban, ((const country *)entry)->code, 2);
}

/// The bytes of the separator that `text` starts with, or 0. Numbers copied from documents and web pages
/// often hold no-break spaces.
static size_t separator_size(const char *text, size_t size) {
  static const char *const wide[] = {"\u00A0", "\u2009", "\u202F"};
  if (isspace((unsigned char)*text) || *text == '-' || *text == '.') return 1;
  for (size_t i = 0; i < sizeof wide / sizeof *wide; i++) {
    size_t length = strlen(wide[i]);
    if (length <= size && memcmp(text, wide[i], length) == 0) return length;
  }
  return 0;
}

static const char *compact(const char *text, size_t size, char *iban) {
  size_t length = 0;
  bool labelled = false;
  for (size_t at = 0, step; at < size; at += step) {
    unsigned char character = text[at];
    step = 1;
    if (isalnum(character)) {
      if (length == IBAN_MAX_LENGTH) return "it is too long";
      iban[length++] = toupper(character);
      if (length == 4 && !labelled && memcmp(iban, "IBAN", 4) == 0) {
        labelled = true;
        length = 0;
      }
    } else if (!(character == ':' && labelled && length == 0)) {
      step = separator_size(text + at, size - at);
      if (!step) return "it has a character that is not a letter, a digit or a separator";
    }
  }
  iban[length] = '\0';
  return length ? NULL : "it is empty";
}

/// Goes on dividing by 97, with A as 10 up to Z as 35.
static unsigned remainder_after(unsigned rest, const char *text, size_t length) {
  for (size_t i = 0; i < length; i++) {
    rest = (isdigit(text[i]) ? rest * 10 + (text[i] - '0') : rest * 100 + (text[i] - 'A' + 10)) % 97;
  }
  return rest;
}

const char *iban_parse(const char *text, size_t size, char iban[IBAN_MAX_LENGTH + 1]) {
  const char *problem = compact(text, size, iban);
  if (problem) return problem;
  size_t length = strlen(iban);
  const country *found =
      bsearch(iban, countries, sizeof countries / sizeof *countries, sizeof *countries, by_code);
  if (!found) return "it does not start with the code of a country that has IBANs";
  if (length < found->length) return "it is too short for its country";
  if (length > found->length) return "it is too long for its country";
  // Computing them, rather than testing for a remainder of 1, also refuses 00, 01 and 99, which are never
  // issued.
  char start[] = {iban[0], iban[1], '0', '0'};
  int check = 98 - remainder_after(remainder_after(0, iban + 4, length - 4), start, sizeof start);
  return iban[2] == '0' + check / 10 && iban[3] == '0' + check % 10 ? NULL : "its check digits are wrong";
}
