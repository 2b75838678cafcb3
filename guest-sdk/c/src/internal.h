// What the SDK's files share.

#ifndef WEIR_INTERNAL_H
#define WEIR_INTERNAL_H

#include "abi.h"

#include <string.h>

#define COLD __attribute__((cold, noinline))
#define NEW(type, count) ((type *)weir_alloc_zeroed(count, sizeof(type)))

static inline bool bit_at(const uint8_t *bits, size_t index) { return bits[index / 8] >> index % 8 & 1; }
static inline void set_bit(uint8_t *bits, size_t index) { bits[index / 8] |= 1 << index % 8; }
static inline void clear_bit(uint8_t *bits, size_t index) { bits[index / 8] &= ~(1 << index % 8); }
static inline size_t bitmap_size(size_t bits) { return (bits + 7) / 8; }

// ---- arena.c ----

void *weir_alloc_zeroed(size_t count, size_t size);
/// A copy of `old` with room for `count` items, of which those after `old_count` are zero.
void *weir_grow(const void *old, size_t old_count, size_t count, size_t size);
/// A copy with a NUL at the end.
char *weir_copy(weir_bytes bytes);
void weir_arena_free(void);
/// Makes all that has been allocated so far last for ever.
void weir_arena_keep(void);

// ---- text.c ----

/// The length of the longest start of `text` that is UTF-8.
size_t weir_utf8_prefix(weir_bytes text);
bool weir_same_name(const char *a, const char *b);
/// Adds an item to a list with commas, which starts as "".
const char *weir_join(const char *list, const char *item);

// ---- types.c and type_parser.c ----

/// Stands for any type, in a column that is read. So does a precision of 0 for any decimal.
enum { WEIR_ANY = WEIR_MAP + 1 };

/// A column, or a part of its type. A map's one child is the struct of its key and value.
typedef struct weir_type {
  const char *name;
  uint8_t kind, precision, scale;
  size_t count;
  struct weir_type *children;
} weir_type;

extern const char *const weir_kind_names[WEIR_ANY + 1];

static inline bool is_integer(int kind) { return kind >= WEIR_TINYINT && kind <= WEIR_BIGINT; }
static inline bool is_bytes(int kind) { return kind == WEIR_TEXT || kind == WEIR_BYTEA; }
static inline bool is_timestamp(int kind) { return kind == WEIR_TIMESTAMP || kind == WEIR_TIMESTAMPTZ; }
static inline bool is_repeated(int kind) { return kind == WEIR_LIST || kind == WEIR_MAP; }

/// A new last child. Pointers to the others may no longer be valid.
weir_type *weir_add_child(weir_type *parent);
/// The child of exactly that name, or else one that differs in case, or else NULL.
const weir_type *weir_find_child(const weir_type *parent, const char *name);
size_t weir_type_nodes(const weir_type *type);
const char *weir_type_text(const weir_type *type);
bool weir_type_accepts(const weir_type *wanted, const weir_type *actual);
bool weir_type_is_complete(const weir_type *type);
weir_type weir_lift_field(const abi_field *field);
abi_type weir_lower_type(const weir_type *type);

/// These fail the call if the text is not understood. A list is the children of the result.
weir_type weir_parse_type(const char *text);
weir_type weir_parse_list(const char *text, bool named);

// ---- call.c ----

#define NO_ROW UINT32_MAX

typedef struct {
  /// What the plugin declared. NULL in a SQL function.
  const struct weir_stage *stage;
  bool may_reject, may_select;
  weir_column *inputs;
  size_t input_count;
  uint32_t rows;
  /// The row that the plugin's function has been given, or NO_ROW.
  uint32_t row;
  uint32_t output_rows;
  /// The input row of each output row. NULL if they are the same rows.
  uint32_t *sources;
  /// For each row, why it is rejected. NULL until one is.
  const char **reasons;
  const char *failure;
} weir_call_state;

extern weir_call_state weir_call;

void weir_begin_call(const struct weir_stage *stage, uint32_t rows);
/// Whether the call has failed, and if so with which message.
bool weir_end_call(weir_bytes *error);
abi_rejections weir_rejections(void);

/// Moves `values` and the call to the next row, which is the first if there is no current one.
static inline bool next_row(weir_value *values) {
  uint32_t row = weir_call.row + 1;
  bool more = row < weir_call.rows && !weir_call.failure;
  weir_call.row = more ? row : NO_ROW;
  for (size_t i = 0; i < weir_call.input_count; i++) values[i].index = row;
  return more;
}

// ---- stage.c ----

/// A transform, rule or deduplication policy as it is set up. The columns are children of the types.
typedef struct weir_stage {
  const weir_setting *options;
  const char *values[WEIR_MAX_OPTIONS];
  weir_type input, reads, writes;
  /// The names that the host is asked for, each once, and the place of each of `reads` among them.
  abi_names plan;
  size_t *places;
  bool may_write, stateful;
} weir_stage;

/// Checks the options and declares the columns. False if that failed.
bool weir_begin_setup(weir_stage *stage, abi_setup setup, const char *reads, const char *writes);
bool weir_end_setup(weir_bytes *error);
/// Begins a call with a batch, and returns the values for `next_row`.
weir_value *weir_begin_batch(const weir_stage *stage, uint32_t rows, const abi_column *columns);

// ---- read.c ----

struct weir_array {
  const weir_type *type;
  /// What messages call the column that this is, or is part of.
  const char *label;
  uint8_t kind;
  uint32_t length;
  /// NULL if no value is.
  const uint8_t *validity;
  const uint32_t *offsets;
  const void *data;
  struct weir_array *children;
  /// This array as it arrived, followed by those of its children.
  abi_array *wire;
};

weir_column weir_lift_column(const weir_type *type, abi_array *arrays);
/// A value in each of the call's inputs.
weir_value *weir_input_values(void);

// ---- builder.c ----

/// Has no buffers until it is first written.
struct weir_builder {
  const weir_type *type;
  const char *label;
  uint8_t kind;
  uint32_t capacity;
  uint8_t *validity;
  void *data;
  /// Entries before `closed` have their end in `offsets`; only the last of them may still change.
  uint32_t *offsets, closed;
  /// The bytes or items so far, and the bytes that `data` has room for.
  uint32_t size, room;
  /// For a map, the input row of each entry.
  uint32_t *entry_rows;
  struct weir_builder *children;
  /// A column of the input that is the whole output.
  weir_column same_as;
};

weir_output weir_new_output(const weir_type *type);
void weir_reserve(weir_output output, uint32_t count);
/// Makes `index` the last entry of a column with offsets.
void weir_open_entry(weir_output output, uint32_t index);
abi_column weir_lower_column(weir_output output, uint32_t length);

// ---- state.c ----

void weir_state_reset(void);
/// Hands the call's puts to the host.
void weir_state_flush(void);

// ---- decimal.c and calendar.c ----

/// False unless the value has that scale exactly, in at most that many digits.
bool weir_decimal_fit(weir_decimal *value, uint8_t precision, uint8_t scale);
bool weir_date_in_range(weir_date value);
bool weir_timestamp_in_range(weir_timestamp value);

#endif
