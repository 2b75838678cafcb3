// Weir's SDK for plugins in C. Define `const weir_plugin plugin`, and build with `weir plugin build`.
//
// Nothing that the SDK returns is yours to free. What it returns during set-up lasts for ever, and
// everything else lasts until the end of the call, which is one batch of rows.

#ifndef WEIR_H
#define WEIR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define WEIR_PRINTF(position) __attribute__((format(printf, position, position + 1)))
#define WEIR_CHECK_RESULT __attribute__((warn_unused_result))

// ---- Values ----

typedef enum {
  WEIR_BOOLEAN,
  WEIR_TINYINT,
  WEIR_SMALLINT,
  WEIR_INT,
  WEIR_BIGINT,
  WEIR_REAL,
  WEIR_DOUBLE,
  WEIR_DECIMAL,
  WEIR_TEXT,
  WEIR_BYTEA,
  WEIR_DATE,
  WEIR_TIMESTAMP,
  WEIR_TIMESTAMPTZ,
  WEIR_LIST,
  WEIR_STRUCT,
  WEIR_MAP,
} weir_kind;

/// Bytes or UTF-8, with no NUL at the end.
typedef struct {
  const char *data;
  size_t size;
} weir_bytes;

/// The number `units` / 10^`scale`: `(weir_decimal){1999, 2}` is 19.99.
typedef struct {
  __extension__ __int128 units;
  uint8_t scale;
} weir_decimal;

/// Days since 1970-01-01.
typedef struct {
  int32_t days;
} weir_date;

/// Microseconds since 1970-01-01 00:00, which is UTC for a TIMESTAMPTZ.
typedef struct {
  int64_t micros;
} weir_timestamp;

/// A column to read.
typedef const struct weir_array *weir_column;

/// A column to write.
typedef struct weir_builder *weir_output;

/// One value to read, with the `weir_get_` functions. Its members are private.
typedef struct {
  weir_column column;
  uint32_t index;
} weir_value;

/// One value to write, with the `weir_set_` functions. It is NULL until then. Its members are private.
typedef struct {
  weir_output output;
  uint32_t index, row;
} weir_slot;

// ---- The plugin ----
//
// `reads` and `writes` list columns as SQL does: "id BIGINT, price DECIMAL(12,2), tags TEXT[]".
// `in` and `out` hold them in that order, followed by those that `setup` added.
// `setup` runs once, and may choose the functions and `stateful` in its own copy of the description.

enum { WEIR_MAX_OPTIONS = 32, WEIR_MAX_FUNCTIONS = 128 };

typedef struct {
  const char *name;
  const char *help;
  /// The value unless the user gives one.
  const char *fallback;
  bool required;
} weir_setting;

/// Adds or replaces columns. It has one of `row`, `expand` and `columns`.
typedef struct weir_transform {
  weir_setting options[WEIR_MAX_OPTIONS];
  const char *reads, *writes;
  bool stateful;
  void (*setup)(struct weir_transform *self);
  /// Makes one row of each row.
  void (*row)(const weir_value *in, const weir_slot *out);
  /// Makes a row each time it calls `weir_emit`, so it drops a row by not calling it.
  void (*expand)(const weir_value *in);
  void (*columns)(const weir_column *in, const weir_output *out, size_t rows);
} weir_transform;

/// Rejects the rows that break it. It has `row` or `columns`.
typedef struct weir_rule {
  weir_setting options[WEIR_MAX_OPTIONS];
  const char *reads;
  bool stateful;
  void (*setup)(struct weir_rule *self);
  void (*row)(const weir_value *in);
  void (*columns)(const weir_column *in, size_t rows);
} weir_rule;

/// Keeps or drops a row, given what it stored for the row's key. `key`, `stored` and `store` are BYTEA.
typedef struct weir_dedup {
  weir_setting options[WEIR_MAX_OPTIONS];
  const char *reads;
  void (*setup)(struct weir_dedup *self);
  /// A row whose key stays NULL is kept.
  void (*key)(const weir_value *in, weir_slot key);
  /// True keeps the row. `stored` is NULL for a new key, and stays as it is unless `store` is set.
  bool (*decide)(const weir_value *in, weir_value stored, weir_slot store);
} weir_dedup;

/// A SQL function. It has `row` or `columns`, and also sees NULL arguments.
typedef struct {
  const char *name;
  /// Types, such as "DECIMAL(12,2), BIGINT".
  const char *arguments;
  const char *returns;
  void (*row)(const weir_value *arguments, weir_slot result);
  void (*columns)(const weir_column *arguments, weir_output result, size_t rows);
} weir_function;

/// Any of the four kinds.
typedef struct {
  weir_transform transform;
  weir_rule rule;
  weir_dedup dedup;
  weir_function functions[WEIR_MAX_FUNCTIONS];
} weir_plugin;

extern const weir_plugin plugin;

// ---- Options and set-up ----

/// The user's value, or else the fallback, or else NULL.
const char *weir_option(const char *name);
/// Fails unless the option is a whole number.
int64_t weir_option_int(const char *name);
/// Fails unless the option is `true`, `false` or absent, which is false.
bool weir_option_bool(const char *name);

typedef struct {
  const char *name, *type;
} weir_field;

/// In `setup`: the row's columns, then `_op` and the like. The name after the last one is NULL.
const weir_field *weir_input(void);
/// In `setup`: reads a column, and returns its place in `in`. BIGINT also takes narrower integers,
/// a bare DECIMAL takes any decimal, and ANY takes anything.
size_t weir_read(const char *name, const char *type);
/// In `setup`: writes a column, and returns its place in `out`.
size_t weir_write(const char *name, const char *type);

// ---- Reading. A getter aborts on NULL, and on a value of another type. ----

bool weir_is_null(weir_value value);
weir_kind weir_kind_of(weir_value value);

bool weir_get_bool(weir_value value);
/// An integer of any width.
int64_t weir_get_int(weir_value value);
/// REAL or DOUBLE.
double weir_get_double(weir_value value);
weir_decimal weir_get_decimal(weir_value value);
/// TEXT, copied to end in NUL. Text that itself holds a NUL rejects the row.
const char *weir_get_string(weir_value value);
/// TEXT or BYTEA, in place.
weir_bytes weir_get_bytes(weir_value value);
weir_date weir_get_date(weir_value value);
weir_timestamp weir_get_timestamp(weir_value value);

/// The number of a list's items, a map's entries or a struct's members.
size_t weir_count(weir_value value);
/// An item of a list, a value of a map or a member of a struct.
weir_value weir_get_item(weir_value value, size_t index);
weir_value weir_get_key(weir_value map, size_t index);
weir_value weir_get_member(weir_value record, const char *name);
const char *weir_member_name(weir_value record, size_t index);

// ---- Writing. A value that does not fit its column exactly rejects the row. ----

void weir_set_null(weir_slot slot);
void weir_set_bool(weir_slot slot, bool value);
void weir_set_int(weir_slot slot, int64_t value);
/// To round for a REAL, cast to float.
void weir_set_double(weir_slot slot, double value);
void weir_set_decimal(weir_slot slot, weir_decimal value);
/// TEXT, which must be UTF-8, or BYTEA. Both copy. A null `text` is NULL.
void weir_set_string(weir_slot slot, const char *text);
void weir_set_bytes(weir_slot slot, const void *data, size_t size);
void weir_set_date(weir_slot slot, weir_date value);
void weir_set_timestamp(weir_slot slot, weir_timestamp value);
/// Copies a value of any type, or NULL.
void weir_set_value(weir_slot slot, weir_value value);

typedef struct {
  weir_slot key, value;
} weir_entry;

/// Makes a list, map or struct not NULL, as adding to it also does. Finish one item before adding the next.
void weir_begin(weir_slot slot);
weir_slot weir_add_item(weir_slot list);
weir_entry weir_add_entry(weir_slot map);
weir_slot weir_member_slot(weir_slot record, const char *name);

/// In `expand`: adds a row, and returns its `out`.
const weir_slot *weir_emit(void);

// ---- Whole columns ----

weir_value weir_value_at(weir_column column, size_t row);
/// Write each column from its first row to its last.
weir_slot weir_slot_at(weir_output output, size_t row);

/// A column as an array. The numbers in the places of NULLs mean nothing.
const int64_t *weir_get_ints(weir_column column);
const double *weir_get_doubles(weir_column column);
/// True for each NULL.
const bool *weir_get_nulls(weir_column column);

/// Sets every row from an array. `nulls` may be a null pointer.
void weir_set_ints(weir_output output, const int64_t *values, const bool *nulls);
void weir_set_doubles(weir_output output, const double *values, const bool *nulls);
/// Sets every row from a column, without a copy if the types are the same.
void weir_set_column(weir_output output, weir_column column);

/// In a transform's `columns`, before it writes: the output has `count` rows, which come from these rows
/// of the input. They may repeat or skip, but not descend.
void weir_select_rows(const size_t *rows, size_t count);

// ---- Rejecting, failing and logging. These return, so follow them with `return`. ----

/// Sends the row to the quarantine. In a SQL function or a deduplication policy, it fails the call.
void weir_reject(const char *format, ...) WEIR_PRINTF(1);
/// The same in `columns`, for a row of the input.
void weir_reject_row(size_t row, const char *format, ...) WEIR_PRINTF(2);
/// Fails the set-up or the whole call. Weir then searches for the row, which is far slower than rejecting.
void weir_fail(const char *format, ...) WEIR_PRINTF(1);
/// Like `weir_fail`, but it stops at once and leaves a backtrace.
__attribute__((noreturn)) void weir_abort(const char *format, ...) WEIR_PRINTF(1);

typedef enum { WEIR_DEBUG, WEIR_INFO, WEIR_WARN, WEIR_ERROR } weir_level;

void weir_log(weir_level level, const char *format, ...) WEIR_PRINTF(2);

// ---- Memory that is freed for you ----

/// Never null, aligned for any type, and not cleared.
void *weir_alloc(size_t size);
char *weir_format(const char *format, ...) WEIR_PRINTF(1);

/// The bytes of a C string, in place.
weir_bytes weir_bytes_of(const char *text);

// ---- State, for a transform or rule that is `stateful`. Not during set-up. ----

/// A copy of the value, aligned for any type. Its `data` is null if there is none.
weir_bytes weir_state_get(weir_bytes key);
void weir_state_put(weir_bytes key, const void *data, size_t size);
void weir_state_delete(weir_bytes key);
/// Fetches many keys in one step, ahead of `weir_state_get`. In `row` and `expand` this happens by itself
/// when the key is the value of a column.
void weir_state_prefetch(const weir_bytes *keys, size_t count);

// ---- Decimals. They are exact, and a result of more than 38 digits rejects the row. ----

/// Such as "-0.50", with every place of the scale.
const char *weir_decimal_to_text(weir_decimal value);
/// Takes a sign, digits and a point.
bool weir_decimal_from_text(const char *text, weir_decimal *value) WEIR_CHECK_RESULT;
weir_decimal weir_decimal_add(weir_decimal a, weir_decimal b);
weir_decimal weir_decimal_subtract(weir_decimal a, weir_decimal b);
weir_decimal weir_decimal_multiply(weir_decimal a, weir_decimal b);
/// To at most `scale` places, with halves away from zero.
weir_decimal weir_decimal_round(weir_decimal value, uint8_t scale);
/// Negative, zero or positive, like strcmp.
int weir_decimal_compare(weir_decimal a, weir_decimal b);

// ---- Dates and times. A `_from_` function is false unless it is exact and in the years 1 to 9999. ----

/// "YYYY-MM-DD".
const char *weir_date_to_text(weir_date value);
bool weir_date_from_text(const char *text, weir_date *value) WEIR_CHECK_RESULT;
struct tm weir_date_to_tm(weir_date value);
/// Reads only the year, month and day.
bool weir_date_from_tm(const struct tm *parts, weir_date *value) WEIR_CHECK_RESULT;

/// "YYYY-MM-DDTHH:MM:SS.ffffff", without a zone.
const char *weir_timestamp_to_text(weir_timestamp value);
/// Also takes a space for the T, fewer places, and a Z or an offset such as +01:00, which it converts to UTC.
bool weir_timestamp_from_text(const char *text, weir_timestamp *value) WEIR_CHECK_RESULT;
/// Stores the fraction of the second in `micros`, unless that is null.
struct tm weir_timestamp_to_tm(weir_timestamp value, int32_t *micros);
bool weir_timestamp_from_tm(const struct tm *parts, int32_t micros, weir_timestamp *value) WEIR_CHECK_RESULT;
struct timespec weir_timestamp_to_timespec(weir_timestamp value);
bool weir_timestamp_from_timespec(struct timespec time, weir_timestamp *value) WEIR_CHECK_RESULT;

#endif
