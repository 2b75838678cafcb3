// The beginning and end of a call from the host.

#include "internal.h"

#include <stdio.h>

weir_call_state weir_call;

void weir_begin_call(const weir_stage *stage, uint32_t rows) {
  weir_call = (weir_call_state){.stage = stage, .rows = rows, .row = NO_ROW, .output_rows = rows};
  weir_state_reset();
}

bool weir_end_call(weir_bytes *error) {
  fflush(stdout);
  if (weir_call.failure) {
    *error = weir_bytes_of(weir_call.failure);
    return true;
  }
  weir_state_flush();
  return false;
}

abi_rejections weir_rejections(void) {
  abi_rejections rejections = {0};
  if (!weir_call.reasons) return rejections;
  rejections.items = NEW(abi_rejection, weir_call.rows);
  for (uint32_t row = 0; row < weir_call.rows; row++) {
    const char *reason = weir_call.reasons[row];
    if (reason) rejections.items[rejections.count++] = (abi_rejection){row, weir_bytes_of(reason)};
  }
  return rejections;
}
