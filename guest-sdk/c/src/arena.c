// The memory of one call: the host's arguments, the results, and whatever the plugin asks for.

#include "internal.h"

#include <stdlib.h>

enum { ALIGNMENT = 16, BLOCK_SIZE = 64 << 10, LARGEST_SHARED = BLOCK_SIZE / 8 };

typedef struct block {
  struct block *previous;
  _Alignas(ALIGNMENT) char bytes[];
} block;

static block *blocks;
/// What is left of the block that small allocations share.
static char *spare;
static size_t spare_size;

static char *new_block(size_t size) {
  block *added = size < SIZE_MAX / 2 ? malloc(sizeof(block) + size) : NULL;
  if (!added) weir_abort("out of memory, asking for %zu bytes", size);
  added->previous = blocks;
  blocks = added;
  return added->bytes;
}

void *weir_alloc(size_t size) {
  if (size > LARGEST_SHARED) return new_block(size);
  size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  if (size >= spare_size) {
    spare = new_block(BLOCK_SIZE);
    spare_size = BLOCK_SIZE;
  }
  spare += size;
  spare_size -= size;
  return spare - size;
}

void *weir_grow(const void *old, size_t old_count, size_t count, size_t size) {
  size_t total, kept = old_count * size;
  if (__builtin_mul_overflow(count, size, &total)) weir_abort("out of memory, asking for %zu items", count);
  char *grown = weir_alloc(total);
  if (kept) memcpy(grown, old, kept);
  memset(grown + kept, 0, total - kept);
  return grown;
}

void *weir_alloc_zeroed(size_t count, size_t size) { return weir_grow(NULL, 0, count, size); }

char *weir_copy(weir_bytes bytes) {
  char *copy = weir_alloc(bytes.size + 1);
  if (bytes.size) memcpy(copy, bytes.data, bytes.size);
  copy[bytes.size] = '\0';
  return copy;
}

void weir_arena_keep(void) {
  blocks = NULL;
  spare_size = 0;
}

void weir_arena_free(void) {
  while (blocks) {
    block *last = blocks;
    blocks = last->previous;
    free(last);
  }
  spare_size = 0;
}

/// Where the host puts arguments, and the results of imports.
ABI_EXPORT("cabi_realloc") void *weir_realloc(void *old, size_t old_size, size_t alignment, size_t size) {
  (void)alignment;
  void *moved = weir_alloc(size);
  if (old_size) memcpy(moved, old, old_size < size ? old_size : size);
  return moved;
}

/// The WASI adapter's stack and state outlive every call. Without this export it would take them from the
/// arena.
ABI_EXPORT("cabi_realloc_adapter")
void *weir_realloc_adapter(void *old, size_t old_size, size_t alignment, size_t size) {
  (void)old_size, (void)alignment;
  void *moved = realloc(old, size);
  if (!moved) __builtin_trap();
  return moved;
}
