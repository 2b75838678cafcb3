// Goes wrong in the ways that are peculiar to C, as the column `how` says.

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weir.h"

static __attribute__((noinline)) int descend(int depth) {
  volatile char frame[4096];
  frame[depth] = depth;
  return depth ? descend(depth - 1) + frame[depth] : 0;
}

static void misbehave(const weir_value *in, const weir_slot *out) {
  const char *how = weir_get_string(in[0]);
  assert(strcmp(how, "assert") != 0);
  if (strcmp(how, "abort") == 0) {
    fprintf(stderr, "giving up\n");
    abort();
  }
  if (strcmp(how, "overflow") == 0) weir_set_int(out[0], descend(300));
  if (strcmp(how, "deep") == 0) weir_set_int(out[0], descend(200));
  if (strcmp(how, "getter") == 0) weir_set_int(out[0], weir_get_int(in[0]));
  if (strcmp(how, "column") == 0) weir_set_int(out[1], 1);
  if (strcmp(how, "print") == 0) printf("printed\n");
  if (strcmp(how, "allocate") == 0) memset(weir_alloc(8 << 20), 0xFF, 8 << 20);
}

const weir_plugin plugin = {
    .transform.reads = "how TEXT",
    .transform.writes = "n BIGINT",
    .transform.row = misbehave,
};
