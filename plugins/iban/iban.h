// International bank account numbers (ISO 13616).

#ifndef IBAN_H
#define IBAN_H

#include <stddef.h>

enum { IBAN_MAX_LENGTH = 34 };

/// Writes the electronic form of `text` to `iban`: capitals and digits, without separators or the label
/// "IBAN". Returns NULL if it is valid, and otherwise what is wrong, in words that never quote it.
const char *iban_parse(const char *text, size_t size, char iban[IBAN_MAX_LENGTH + 1]);

#endif
