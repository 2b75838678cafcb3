// The state store, behind a table that lasts for one call: a key is fetched at most once, and all the puts
// go to the host together at the end.

#include "internal.h"

typedef struct {
  /// A place in the table is free while `key.data` is null.
  weir_bytes key;
  /// No data means no value.
  weir_bytes value;
  uint32_t hash;
  bool changed;
} entry;

/// Open addressing. `capacity` is a power of two, and at least twice `count`.
static entry *table;
static size_t count, capacity;

void weir_state_reset(void) { count = capacity = 0; }

static bool same_bytes(weir_bytes a, weir_bytes b) {
  return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

/// FNV-1a, with its high bits folded into the low ones that choose the place.
static uint32_t hash_of(weir_bytes key) {
  uint32_t hash = 2166136261;
  for (size_t i = 0; i < key.size; i++) hash = (hash ^ (uint8_t)key.data[i]) * 16777619;
  return hash ^ hash >> 16;
}

static entry *place_of(weir_bytes key, uint32_t hash) {
  for (size_t i = hash;; i++) {
    entry *place = &table[i & (capacity - 1)];
    if (!place->key.data || (place->hash == hash && same_bytes(place->key, key))) return place;
  }
}

/// Entries stay where they are until the next call of this.
static void make_room(size_t more) {
  if (!weir_call.stage || !weir_call.stage->stateful) {
    weir_abort("state needs a transform or rule with .stateful = true, and is not available in .setup");
  }
  if (2 * (count + more) <= capacity) return;
  const entry *old = table;
  size_t old_capacity = capacity;
  for (capacity = 64; capacity < 2 * (count + more);) capacity *= 2;
  table = NEW(entry, capacity);
  for (size_t i = 0; i < old_capacity; i++) {
    if (old[i].key.data) *place_of(old[i].key, old[i].hash) = old[i];
  }
}

/// The key's entry, and whether it had to be added. There must be room for it.
static bool enter(weir_bytes key, entry **found) {
  uint32_t hash = hash_of(key);
  *found = place_of(key, hash);
  if ((*found)->key.data) return false;
  **found = (entry){.key = {weir_copy(key), key.size}, .hash = hash};
  count++;
  return true;
}

void weir_state_prefetch(const weir_bytes *keys, size_t key_count) {
  make_room(key_count);
  weir_bytes *missing = NEW(weir_bytes, key_count);
  entry **entries = NEW(entry *, key_count);
  size_t wanted = 0;
  for (size_t i = 0; i < key_count; i++) {
    if (enter(keys[i], &entries[wanted])) missing[wanted++] = keys[i];
  }
  if (!wanted) return;
  abi_state_values values;
  weir_host_get(missing, wanted, &values);
  for (size_t i = 0; i < wanted; i++) {
    if (values.items[i].present) entries[i]->value = values.items[i].bytes;
  }
}

/// The first column whose value in the current row is `key`.
static weir_column column_holding(weir_bytes key) {
  for (size_t i = 0; weir_call.row != NO_ROW && i < weir_call.input_count; i++) {
    weir_value value = {weir_call.inputs[i], weir_call.row};
    if (is_bytes(value.column->kind) && !weir_is_null(value) && same_bytes(weir_get_bytes(value), key)) {
      return value.column;
    }
  }
  return NULL;
}

/// A key that comes from a column is likely to be followed by the rest of that column.
static void fetch(weir_bytes key) {
  weir_column column = column_holding(key);
  if (!column) {
    weir_state_prefetch(&key, 1);
    return;
  }
  weir_bytes *keys = NEW(weir_bytes, column->length);
  size_t key_count = 0;
  for (weir_value value = {column, weir_call.row}; value.index < column->length; value.index++) {
    if (!weir_is_null(value)) keys[key_count++] = weir_get_bytes(value);
  }
  weir_state_prefetch(keys, key_count);
}

weir_bytes weir_state_get(weir_bytes key) {
  make_room(1);
  uint32_t hash = hash_of(key);
  const entry *found = place_of(key, hash);
  if (found->key.data) return found->value;
  fetch(key);
  return place_of(key, hash)->value;
}

static void change(weir_bytes key, weir_bytes value) {
  entry *found;
  make_room(1);
  enter(key, &found);
  found->value = value;
  found->changed = true;
}

void weir_state_put(weir_bytes key, const void *data, size_t size) {
  change(key, (weir_bytes){weir_copy((weir_bytes){data, size}), size});
}

void weir_state_delete(weir_bytes key) { change(key, (weir_bytes){0}); }

void weir_state_flush(void) {
  if (!count) return;
  abi_entry *changes = NEW(abi_entry, count);
  size_t changed = 0;
  for (const entry *e = table; e < table + capacity; e++) {
    if (e->changed) changes[changed++] = (abi_entry){e->key, {e->value.data != NULL, e->value}};
  }
  if (changed) weir_host_put(changes, changed);
}
