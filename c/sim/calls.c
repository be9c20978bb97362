/* Inputs are small whole numbers, whose sums are exact in any order and in the call's dtype. */
#include "sim/calls.h"

#include "sim/events.h"
#include "support/hash.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

size_t sim_in_count(const sim_call *call) {
    pycoll_collective kind = call->call.collective;
    bool has_parts = kind == PYCOLL_REDUCE_SCATTER || kind == PYCOLL_ALLTOALL;
    return call->call.count * (size_t)(has_parts ? call->size : 1);
}

size_t sim_out_count(const sim_call *call) {
    pycoll_collective kind = call->call.collective;
    bool has_parts = kind == PYCOLL_ALLGATHER || kind == PYCOLL_ALLTOALL;
    return call->call.count * (size_t)(has_parts ? call->size : 1);
}

/* The elements that one rank has for another. Uneven parts are random, and average half the count.
 */
static size_t part_count(const sim_call *call, size_t from, size_t to) {
    if (call->call.root >= 0)
        return call->call.count;
    return pycoll_mix(pycoll_mix((uint64_t)call->number, from), to) % (call->call.count + 1);
}

static size_t part_start(const sim_call *call, size_t from, size_t to) {
    size_t start = 0;
    for (size_t earlier = 0; earlier < to; earlier++)
        start += part_count(call, from, earlier);
    return start;
}

void sim_split(sim_call *call) {
    size_t ranks = (size_t)call->size, own = (size_t)call->rank;
    size_t bytes = pycoll_dtype_bytes(call->call.dtype);
    size_t *sent = call->in_offsets = sim_new(2 * (ranks + 1), sizeof(size_t));
    size_t *received = call->out_offsets = sent + ranks + 1;
    for (size_t peer = 0; peer < ranks; peer++) {
        sent[peer + 1] = sent[peer] + part_count(call, own, peer) * bytes;
        received[peer + 1] = received[peer] + part_count(call, peer, own) * bytes;
    }
}

/* An input is 1 + rank % by_rank + index % by_index, or 0 unless `stride` divides rank + index. */
typedef struct {
    size_t stride, by_rank, by_index, first_index;
} pattern;

/* The narrowest types count only to 127, so there at most 12 ranks add up to 10 each. */
static pattern pattern_of(const sim_call *call) {
    size_t first = (size_t)call->number;
    if (pycoll_call_reduces(&call->call) &&
        (call->may_be_narrow || pycoll_dtype_bytes(call->call.dtype) <= 2))
        return (pattern){((size_t)call->size + 11) / 12, 4, 7, first};
    return (pattern){1, 61, 67, first};
}

static unsigned input(pattern by, size_t rank, size_t index) {
    index += by.first_index;
    return (rank + index) % by.stride ? 0 : (unsigned)(1 + rank % by.by_rank + index % by.by_index);
}

static void store(void *to, pycoll_dtype dtype, unsigned number) {
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
        float f32[2];
        double f64[2];
    } element;
    size_t bytes = pycoll_dtype_bytes(dtype);
    element.f32[0] = element.f32[1] = (float)number;
    if (dtype == PYCOLL_BFLOAT16)
        element.u16 = (uint16_t)(element.u32 >> 16);
    else if (dtype == PYCOLL_FLOAT16) /* its exponent's bias is less by 112 */
        element.u16 = number ? (uint16_t)((element.u32 >> 13) - (112 << 10)) : 0;
    else if (dtype == PYCOLL_FLOAT64 || dtype == PYCOLL_COMPLEX128)
        element.f64[0] = element.f64[1] = number;
    else if (bytes == 1)
        element.u8 = dtype == PYCOLL_BOOL ? number > 0 : (uint8_t)number;
    else if (bytes == 2)
        element.u16 = (uint16_t)number;
    else if (dtype == PYCOLL_INT32 || dtype == PYCOLL_UINT32)
        element.u32 = number;
    else if (dtype == PYCOLL_INT64 || dtype == PYCOLL_UINT64)
        element.u64 = number;
    memcpy(to, &element, bytes);
}

/* Write `count` elements from `first` on of the sum of `ranks` ranks' inputs, from `rank` on. */
static void write_sums(const sim_call *call, char *to, size_t rank, size_t ranks, size_t first,
                       size_t count) {
    pattern by = pattern_of(call);
    size_t bytes = pycoll_dtype_bytes(call->call.dtype), period = by.stride * by.by_index;
    for (size_t at = 0; at < count && at < period; at++) {
        unsigned sum = 0;
        for (size_t each = rank; each < rank + ranks; each++)
            sum += input(by, each, first + at);
        store(to + at * bytes, call->call.dtype, sum);
    }
    for (size_t done = period; done < count; done *= 2)
        memcpy(to + done * bytes, to, (count - done < done ? count - done : done) * bytes);
}

void sim_fill(const sim_call *call) {
    pycoll_collective kind = call->call.collective;
    bool sends_out = kind == PYCOLL_BROADCAST || kind == PYCOLL_SEND;
    memset(call->out, 0xff, sim_out_count(call) * pycoll_dtype_bytes(call->call.dtype));
    write_sums(call, sends_out ? call->out : call->in, (size_t)call->rank, 1, 0,
               sim_in_count(call));
}

void sim_check(const sim_call *call) {
    pycoll_collective kind = call->call.collective;
    size_t own = (size_t)call->rank;
    bool scatters = kind == PYCOLL_REDUCE_SCATTER || kind == PYCOLL_ALLTOALL;
    size_t terms = pycoll_call_reduces(&call->call) ? (size_t)call->size : 1;
    if (kind == PYCOLL_REDUCE && call->rank != 0)
        return;

    char *expected = sim_new(pycoll_call_bytes(&call->call), 1);
    const char *got = call->out;
    for (size_t part = 0; part < sim_out_count(call) / call->call.count; part++) {
        size_t count = part_count(call, part, own);
        size_t bytes = count * pycoll_dtype_bytes(call->call.dtype);
        write_sums(call, expected, part, terms, scatters ? part_start(call, part, own) : 0, count);
        if (memcmp(got, expected, bytes) != 0)
            sim_fail("rank %d's result is wrong.", call->rank);
        got += bytes;
    }
    free(expected);
}
