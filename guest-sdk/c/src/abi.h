// plugin.wit in the component model's canonical ABI. On wasm32, C lays these out as that ABI does.

#ifndef WEIR_ABI_H
#define WEIR_ABI_H

#include "weir.h"

#ifdef __wasm__
#define ABI_EXPORT(name) __attribute__((used, export_name(name)))
#define ABI_IMPORT(interface, name)                                                                          \
  __attribute__((import_module("weir:plugin/" interface "@0.1.1"), import_name(name)))
#else
#define ABI_EXPORT(name)
#define ABI_IMPORT(interface, name)
#endif

/// Precedes the definition of `function`: exports it, with a post-return that frees the call's memory.
#define ABI_ENTRY(interface, name, function)                                                                 \
  ABI_EXPORT("cabi_post_weir:plugin/" interface "@0.1.1#" name) void function##_post(void *result) {         \
    (void)result;                                                                                            \
    weir_arena_free();                                                                                       \
  }                                                                                                          \
  ABI_EXPORT("weir:plugin/" interface "@0.1.1#" name)

#define ABI_LIST(item)                                                                                       \
  struct {                                                                                                   \
    item *items;                                                                                             \
    size_t count;                                                                                            \
  }

#define ABI_RESULT(value)                                                                                    \
  struct {                                                                                                   \
    bool failed;                                                                                             \
    union {                                                                                                  \
      value ok;                                                                                              \
      weir_bytes error;                                                                                      \
    };                                                                                                       \
  }

typedef struct {
  weir_bytes name;
  uint8_t kind;
  union {
    struct {
      uint8_t precision, scale;
    };
    uint32_t members;
  };
} abi_node;

typedef ABI_LIST(abi_node) abi_type;

typedef struct {
  weir_bytes name;
  abi_type type;
} abi_field;

typedef struct {
  uint32_t length;
  weir_bytes validity, offsets, data;
} abi_array;

typedef struct {
  weir_bytes name, value;
} abi_option;

typedef struct {
  uint32_t row;
  weir_bytes reason;
} abi_rejection;

typedef struct {
  bool present;
  weir_bytes bytes;
} abi_optional_bytes;

typedef struct {
  weir_bytes key;
  abi_optional_bytes value;
} abi_entry;

typedef ABI_LIST(abi_array) abi_column;
typedef ABI_LIST(weir_bytes) abi_names;
typedef ABI_LIST(abi_rejection) abi_rejections;
typedef ABI_LIST(abi_optional_bytes) abi_state_values;

typedef struct {
  ABI_LIST(const abi_option) options;
  ABI_LIST(const abi_field) input;
} abi_setup;

ABI_IMPORT("state", "get") void weir_host_get(const weir_bytes *keys, size_t count, abi_state_values *values);
ABI_IMPORT("state", "put") void weir_host_put(const abi_entry *entries, size_t count);
ABI_IMPORT("logging", "log") void weir_host_log(weir_level level, const char *message, size_t size);

#endif
