// UTF-8, and the names of columns.

#include "internal.h"

#include <wctype.h>

weir_bytes weir_bytes_of(const char *text) { return (weir_bytes){text, strlen(text)}; }

/// The length of the character that `text` starts with, or 0 if it is not UTF-8.
static size_t decode(const char *text, size_t size, uint32_t *character) {
  static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const uint8_t *bytes = (const uint8_t *)text;
  *character = bytes[0];
  if (bytes[0] < 0x80) return 1;
  size_t length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
  if (bytes[0] < 0xC0 || bytes[0] >= 0xF8 || length > size) return 0;
  uint32_t code = bytes[0] & 0x7F >> length;
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3F);
  }
  *character = code;
  bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < smallest[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

static bool is_ascii(weir_bytes text) {
  uint64_t seen = 0, word;
  if (text.size < sizeof word) {
    for (size_t i = 0; i < text.size; i++) seen |= (uint8_t)text.data[i];
  } else {
    memcpy(&seen, text.data + text.size - sizeof word, sizeof word);
    for (size_t i = 0; i + sizeof word < text.size; i += sizeof word) {
      memcpy(&word, text.data + i, sizeof word);
      seen |= word;
    }
  }
  return !(seen & 0x8080808080808080);
}

size_t weir_utf8_prefix(weir_bytes text) {
  if (is_ascii(text)) return text.size;
  size_t valid = 0, length;
  uint32_t character;
  while (valid < text.size && (length = decode(text.data + valid, text.size - valid, &character))) {
    valid += length;
  }
  return valid;
}

bool weir_same_name(const char *a, const char *b) {
  while (*a && *b) {
    uint32_t x, y;
    // The NUL at the end stops a character that is cut short.
    size_t a_length = decode(a, SIZE_MAX, &x), b_length = decode(b, SIZE_MAX, &y);
    if (!a_length || !b_length || towlower(x) != towlower(y)) return false;
    a += a_length;
    b += b_length;
  }
  return *a == *b;
}

const char *weir_join(const char *list, const char *item) {
  return *list ? weir_format("%s, %s", list, item) : item;
}
