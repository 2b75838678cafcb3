// Dates and timestamps in the Gregorian calendar, to and from text, struct tm and struct timespec.

#include "internal.h"

#include <ctype.h>

#define MICROS_A_SECOND INT64_C(1000000)
#define MICROS_A_DAY (86400 * MICROS_A_SECOND)

/// 0001-01-01 and 9999-12-31.
enum { FIRST_DAY = -719162, LAST_DAY = 2932896 };

bool weir_date_in_range(weir_date value) { return value.days >= FIRST_DAY && value.days <= LAST_DAY; }

bool weir_timestamp_in_range(weir_timestamp value) {
  return value.micros >= FIRST_DAY * MICROS_A_DAY && value.micros < (LAST_DAY + 1) * MICROS_A_DAY;
}

static int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0); }
static int64_t floor_remainder(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }

static int64_t start_of_year(int64_t year) {
  int64_t past = year - 1;
  return FIRST_DAY + 365 * past + floor_divide(past, 4) - floor_divide(past, 100) + floor_divide(past, 400);
}

/// The days of the year before a month, which is 0 to 12.
static int start_of_month(int year, int month) {
  static const int starts[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
  bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
  return starts[month] + (leap && month > 1);
}

struct tm weir_date_to_tm(weir_date value) {
  enum { DAYS_IN_400_YEARS = 146097, THURSDAY = 4 };
  int64_t days = value.days;
  int year = floor_divide((days - FIRST_DAY) * 400, DAYS_IN_400_YEARS) + 2, month = 11;
  while (start_of_year(year) > days) year--;
  int day = days - start_of_year(year);
  while (start_of_month(year, month) > day) month--;
  return (struct tm){
      .tm_year = year - 1900,
      .tm_mon = month,
      .tm_mday = day - start_of_month(year, month) + 1,
      .tm_yday = day,
      .tm_wday = floor_remainder(days + THURSDAY, 7),
  };
}

static bool between(int64_t value, int64_t least, int64_t most) { return value >= least && value <= most; }

bool weir_date_from_tm(const struct tm *parts, weir_date *value) {
  if (!between(parts->tm_year, 1 - 1900, 9999 - 1900) || !between(parts->tm_mon, 0, 11)) return false;
  int year = parts->tm_year + 1900, start = start_of_month(year, parts->tm_mon);
  if (!between(parts->tm_mday, 1, start_of_month(year, parts->tm_mon + 1) - start)) return false;
  value->days = start_of_year(year) + start + parts->tm_mday - 1;
  return true;
}

struct tm weir_timestamp_to_tm(weir_timestamp value, int32_t *micros) {
  struct tm parts = weir_date_to_tm((weir_date){floor_divide(value.micros, MICROS_A_DAY)});
  int seconds = floor_remainder(value.micros, MICROS_A_DAY) / MICROS_A_SECOND;
  parts.tm_hour = seconds / 3600;
  parts.tm_min = seconds / 60 % 60;
  parts.tm_sec = seconds % 60;
  if (micros) *micros = floor_remainder(value.micros, MICROS_A_SECOND);
  return parts;
}

bool weir_timestamp_from_tm(const struct tm *parts, int32_t micros, weir_timestamp *value) {
  weir_date day;
  if (!weir_date_from_tm(parts, &day) || !between(parts->tm_hour, 0, 23) || !between(parts->tm_min, 0, 59) ||
      !between(parts->tm_sec, 0, 59) || !between(micros, 0, MICROS_A_SECOND - 1)) {
    return false;
  }
  int seconds = parts->tm_hour * 3600 + parts->tm_min * 60 + parts->tm_sec;
  value->micros = day.days * MICROS_A_DAY + seconds * MICROS_A_SECOND + micros;
  return true;
}

struct timespec weir_timestamp_to_timespec(weir_timestamp value) {
  return (struct timespec){
      .tv_sec = floor_divide(value.micros, MICROS_A_SECOND),
      .tv_nsec = floor_remainder(value.micros, MICROS_A_SECOND) * 1000,
  };
}

bool weir_timestamp_from_timespec(struct timespec time, weir_timestamp *value) {
  bool exact = between(time.tv_nsec, 0, 999999999) && time.tv_nsec % 1000 == 0;
  if (!exact || !between(floor_divide(time.tv_sec, 86400), FIRST_DAY, LAST_DAY)) return false;
  value->micros = time.tv_sec * MICROS_A_SECOND + time.tv_nsec / 1000;
  return true;
}

const char *weir_date_to_text(weir_date value) {
  struct tm t = weir_date_to_tm(value);
  return weir_format("%04d-%02d-%02d", t.tm_year + 1900, t.tm_mon + 1, t.tm_mday);
}

const char *weir_timestamp_to_text(weir_timestamp value) {
  int32_t micros;
  struct tm t = weir_timestamp_to_tm(value, &micros);
  return weir_format("%04d-%02d-%02dT%02d:%02d:%02d.%06d", t.tm_year + 1900, t.tm_mon + 1, t.tm_mday,
                     t.tm_hour, t.tm_min, t.tm_sec, (int)micros);
}

static bool take(const char **text, char symbol) { return **text == symbol && ++*text; }

static bool take_digits(const char **text, int count, int *number) {
  for (*number = 0; count--; ++*text) {
    if (!isdigit((unsigned char)**text)) return false;
    *number = *number * 10 + (**text - '0');
  }
  return true;
}

static bool take_date(const char **text, struct tm *parts) {
  bool taken = take_digits(text, 4, &parts->tm_year) && take(text, '-') &&
               take_digits(text, 2, &parts->tm_mon) && take(text, '-') &&
               take_digits(text, 2, &parts->tm_mday);
  parts->tm_year -= 1900;
  parts->tm_mon -= 1;
  return taken;
}

static bool take_time(const char **text, struct tm *parts) {
  return take_digits(text, 2, &parts->tm_hour) && take(text, ':') && take_digits(text, 2, &parts->tm_min) &&
         take(text, ':') && take_digits(text, 2, &parts->tm_sec);
}

/// Takes only zeros after the sixth place.
static bool take_fraction(const char **text, int32_t *micros) {
  if (!take(text, '.')) return true;
  const char *start = *text;
  for (int32_t worth = MICROS_A_SECOND / 10; isdigit((unsigned char)**text); worth /= 10, ++*text) {
    if (!worth && **text != '0') return false;
    *micros += worth * (**text - '0');
  }
  return *text > start;
}

static bool take_zone(const char **text, int *minutes_ahead) {
  if (!**text || take(text, 'Z')) return true;
  int sign = take(text, '+') ? 1 : take(text, '-') ? -1 : 0, hours, minutes = 0;
  if (!sign || !take_digits(text, 2, &hours)) return false;
  if ((take(text, ':') || **text) && !take_digits(text, 2, &minutes)) return false;
  *minutes_ahead = sign * (hours * 60 + minutes);
  return hours < 24 && minutes < 60;
}

bool weir_date_from_text(const char *text, weir_date *value) {
  struct tm parts = {0};
  return take_date(&text, &parts) && !*text && weir_date_from_tm(&parts, value);
}

bool weir_timestamp_from_text(const char *text, weir_timestamp *value) {
  struct tm parts = {0};
  int32_t micros = 0;
  int minutes_ahead = 0;
  weir_timestamp time;
  bool parsed = take_date(&text, &parts) && (take(&text, 'T') || take(&text, ' ')) &&
                take_time(&text, &parts) && take_fraction(&text, &micros) &&
                take_zone(&text, &minutes_ahead) && !*text;
  if (!parsed || !weir_timestamp_from_tm(&parts, micros, &time)) return false;
  time.micros -= minutes_ahead * 60 * MICROS_A_SECOND;
  if (!weir_timestamp_in_range(time)) return false;
  *value = time;
  return true;
}
