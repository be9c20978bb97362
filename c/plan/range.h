/* Arithmetic on ranges, and the units that they count. */
#ifndef PYCOLL_PLAN_RANGE_H
#define PYCOLL_PLAN_RANGE_H

#include "plan/plan.h"

enum { PYCOLL_LINE_BYTES = 256 }; /* the longest cache line, which is the A64FX's */

static inline size_t pycoll_in_lines(size_t bytes) {
    return (bytes + PYCOLL_LINE_BYTES - 1) / PYCOLL_LINE_BYTES * PYCOLL_LINE_BYTES;
}

static inline size_t pycoll_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t pycoll_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline bool pycoll_is_power_of_two(int number) {
    return (number & (number - 1)) == 0;
}

static inline size_t pycoll_ceil_div(size_t a, size_t b) {
    return a <= b ? a != 0 : (a + b - 1) / b;
}

/* Piece `index` of `range`, cut every `size` units. Empty past the end. */
static inline pycoll_range pycoll_piece(pycoll_range range, size_t size, size_t index) {
    size_t begin = pycoll_min(index * size, range.count);
    return (pycoll_range){range.begin + begin, pycoll_min(size, range.count - begin)};
}

static inline bool pycoll_has_parts(const pycoll_call *call) {
    return call->collective == PYCOLL_REDUCE_SCATTER || call->collective == PYCOLL_ALLGATHER;
}

/* The call's count in the units of its ranges. */
static inline size_t pycoll_units(const pycoll_call *call) {
    return pycoll_call_reduces(call) ? call->count : pycoll_call_bytes(call);
}

#endif
