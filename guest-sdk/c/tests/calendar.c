#include "check.h"

static void days_agree_with_the_c_library(void) {
  for (weir_date day = {-719162}, back; day.days <= 2932896; day.days += 11) {
    time_t seconds = (time_t)day.days * 86400;
    struct tm own = weir_date_to_tm(day), *other = gmtime(&seconds);
    assert(own.tm_year == other->tm_year && own.tm_mon == other->tm_mon && own.tm_mday == other->tm_mday);
    assert(own.tm_wday == other->tm_wday && own.tm_yday == other->tm_yday);
    assert(weir_date_from_tm(&own, &back) && back.days == day.days);
  }
}

static const char *reread(const char *text) {
  weir_timestamp time, back;
  if (!weir_timestamp_from_text(text, &time)) return "refused";
  assert(weir_timestamp_from_timespec(weir_timestamp_to_timespec(time), &back) && back.micros == time.micros);
  return weir_timestamp_to_text(time);
}

static void text_is_exact_or_refused(void) {
  CHECK_TEXT(reread("0001-01-01 00:00:00"), "0001-01-01T00:00:00.000000");
  CHECK_TEXT(reread("9999-12-31T23:59:59.999999000Z"), "9999-12-31T23:59:59.999999");
  CHECK_TEXT(reread("1969-12-31T23:59:59.5"), "1969-12-31T23:59:59.500000");
  CHECK_TEXT(reread("2024-03-01T00:30:00+01:00"), "2024-02-29T23:30:00.000000");
  CHECK_TEXT(reread("2024-03-01T00:30:00-0530"), "2024-03-01T06:00:00.000000");
  CHECK_TEXT(reread("2024-03-01T00:30:00+02"), "2024-02-29T22:30:00.000000");
  const char *bad[] = {"",
                       "2023-02-29T00:00:00",
                       "2024-01-01T24:00:00",
                       "2024-01-01T00:00:00.0000001",
                       "2024-01-01T00:00:00.",
                       "0001-01-01T00:00:00+01:00",
                       "2024-01-01T00:00:00+01:",
                       "2024-01-01T00:00:00Zx",
                       "2024-01-01"};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) CHECK_TEXT(reread(bad[i]), "refused");

  weir_date day;
  weir_timestamp time;
  assert(weir_date_from_text("1969-12-31", &day) && day.days == -1);
  assert(!weir_date_from_text("0000-01-01", &day) && !weir_date_from_text("2024-1-01", &day));
  assert(!weir_timestamp_from_timespec((struct timespec){.tv_nsec = 1}, &time));
  assert(!weir_timestamp_from_timespec((struct timespec){.tv_sec = INT64_MAX}, &time));
}

void test_calendar(void) {
  days_agree_with_the_c_library();
  text_is_exact_or_refused();
}
