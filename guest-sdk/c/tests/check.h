// Unit tests of the SDK, compiled for this machine.

#ifndef CHECK_H
#define CHECK_H

#include <assert.h>

#include "../src/internal.h"

#define CHECK_TEXT(actual, expected) check_text(actual, expected, __FILE__, __LINE__)

void check_text(const char *actual, const char *expected, const char *file, int line);
/// The message that failed the call, which then starts anew.
const char *take_failure(void);

void test_calendar(void);
void test_decimals(void);
void test_state(void);
void test_types(void);
void test_writing(void);

#endif
