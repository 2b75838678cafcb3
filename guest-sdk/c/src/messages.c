// Formatting, logging, rejecting, failing and aborting.

#include "internal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { MESSAGE_SIZE = 4096 };

/// Formats a variadic function's arguments as a message for the host.
#define MESSAGE(format)                                                                                      \
  __extension__({                                                                                            \
    va_list arguments;                                                                                       \
    va_start(arguments, format);                                                                             \
    weir_bytes message = format_message(format, arguments);                                                  \
    va_end(arguments);                                                                                       \
    message;                                                                                                 \
  })

/// Allocates nothing, so that it works without memory. The host takes only UTF-8, so other bytes become `?`.
static weir_bytes format_message(const char *format, va_list arguments) {
  static char buffer[MESSAGE_SIZE];
  int length = vsnprintf(buffer, sizeof buffer, format, arguments);
  size_t size = length < 0 ? 0 : length < MESSAGE_SIZE ? (size_t)length : MESSAGE_SIZE - 1;
  for (size_t at = 0; (at += weir_utf8_prefix((weir_bytes){buffer + at, size - at})) < size;) {
    buffer[at] = '?';
  }
  return (weir_bytes){buffer, size};
}

char *weir_format(const char *format, ...) {
  char start[256];
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(start, sizeof start, format, arguments);
  va_end(arguments);
  if (length < 0) weir_abort("cannot format \"%s\"", format);
  if ((size_t)length < sizeof start) return weir_copy((weir_bytes){start, length});
  char *whole = weir_alloc((size_t)length + 1);
  va_start(arguments, format);
  vsnprintf(whole, (size_t)length + 1, format, arguments);
  va_end(arguments);
  return whole;
}

void weir_log(weir_level level, const char *format, ...) {
  weir_bytes text = MESSAGE(format);
  weir_host_log(level, text.data, text.size);
}

void weir_fail(const char *format, ...) {
  if (!weir_call.failure) weir_call.failure = weir_copy(MESSAGE(format));
}

/// A row keeps its first reason.
static void reject(size_t row, weir_bytes reason) {
  if (!weir_call.may_reject || row == NO_ROW) {
    if (!weir_call.failure) weir_call.failure = weir_copy(reason);
    return;
  }
  if (!weir_call.reasons) weir_call.reasons = NEW(const char *, weir_call.rows);
  if (!weir_call.reasons[row]) weir_call.reasons[row] = weir_copy(reason);
}

void weir_reject(const char *format, ...) { reject(weir_call.row, MESSAGE(format)); }

void weir_reject_row(size_t row, const char *format, ...) {
  if (row >= weir_call.rows) weir_abort("cannot reject row %zu of %u", row, weir_call.rows);
  reject(row, MESSAGE(format));
}

static inline __attribute__((noreturn, always_inline)) void trap(void) {
  fflush(stdout);
  __builtin_trap();
}

void weir_abort(const char *format, ...) {
  // A plugin that goes on after `weir_fail` is likely to end here, and that message is the cause.
  weir_bytes text = weir_call.failure ? weir_bytes_of(weir_call.failure) : MESSAGE(format);
  weir_host_log(WEIR_ERROR, text.data, text.size);
  trap();
}

#ifdef __wasm__
/// Logs nothing of its own, so that the host takes what the plugin last said as the reason.
__attribute__((used)) void abort(void) {
  if (weir_call.failure) weir_abort("%s", weir_call.failure);
  trap();
}

__attribute__((used, noreturn)) void __assert_fail(const char *test, const char *file, int line,
                                                   const char *function) {
  weir_abort("%s:%d: %s: assertion failed: %s", file, line, function, test);
}
#endif
