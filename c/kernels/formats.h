/* How floating-point elements are read and written, without branches so that loops vectorise.
 *
 * A format F computes in `F_number`, which holds `F_lanes` elements, and has F_load_FORM and
 * F_store_FORM for both forms. Every store turns any NaN into the positive quiet one, because
 * CPUs disagree on which operand's payload survives. */
#ifndef PYCOLL_KERNELS_FORMATS_H
#define PYCOLL_KERNELS_FORMATS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PYCOLL_INLINE static inline __attribute__((always_inline, unused))

/* The output may be an input, but never overlaps one at an offset. */
#if !defined(PYCOLL_VECTORS)
#define INDEPENDENT
#elif defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

/* Arrays may start at any address. */
#define UNALIGNED __attribute__((aligned(1), may_alias))
typedef uint8_t any_u8 UNALIGNED;
typedef uint16_t any_u16 UNALIGNED;
typedef uint32_t any_u32 UNALIGNED;
typedef uint64_t any_u64 UNALIGNED;
typedef float any_f32 UNALIGNED;
typedef double any_f64 UNALIGNED;

PYCOLL_INLINE uint32_t bits_of(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

PYCOLL_INLINE float float_of(uint32_t bits) {
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

PYCOLL_INLINE uint64_t bits_of_double(double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

PYCOLL_INLINE double double_of(uint64_t bits) {
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

PYCOLL_INLINE float f32_one_nan(float x) {
    return x != x ? __builtin_nanf("") : x;
}

PYCOLL_INLINE double f64_one_nan(double x) {
    return x != x ? __builtin_nan("") : x;
}

PYCOLL_INLINE float bf16_widen(uint16_t value) {
    return float_of((uint32_t)value << 16);
}

/* The upper half of the result is the nearest bfloat16, and the even one in a tie. */
PYCOLL_INLINE uint32_t bf16_nudge(float x) {
    uint32_t bits = bits_of(x);
    return bits + 0x7fff + ((bits >> 16) & 1);
}

PYCOLL_INLINE uint16_t bf16_round(float x) {
    return (uint16_t)(bf16_nudge(x) >> 16);
}

PYCOLL_INLINE float f16_widen_bits(uint16_t value) {
    uint32_t size = value & 0x7fffU;
    uint32_t rebias = size >= 0x7c00 ? (255U - 31) << 23 : (127U - 15) << 23;
    uint32_t bits = size < 0x400 ? bits_of((float)(int32_t)size * 0x1p-24F) : (size << 13) + rebias;
    return float_of(bits | (value & 0x8000U) << 16);
}

#if defined(__aarch64__) && defined(PYCOLL_VECTORS)
typedef __fp16 any_f16 UNALIGNED;
#define f16_widen(value) ((float)(value))
#define f16_round(x) ((__fp16)(x))
#else
typedef any_u16 any_f16;

#define f16_widen f16_widen_bits

PYCOLL_INLINE uint16_t f16_round(float x) {
    uint32_t size = bits_of(x) & 0x7fffffffU;
    /* The floats above 0.5 are as far apart as float16's subnormals, so the addition rounds. */
    uint32_t subnormal = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
    uint32_t normal = (size - ((127U - 15) << 23) + 0xfff + ((size >> 13) & 1)) >> 13;
    uint32_t finite = size < bits_of(0x1p-14F) ? subnormal : normal;
    uint32_t beyond = size > 0x7f800000U ? 0x7e00 : 0x7c00;
    return (uint16_t)((size < bits_of(0x1p16F) ? finite : beyond) | ((bits_of(x) >> 16) & 0x8000));
}
#endif

#define UNCHANGED(x) (x)

/* A format of one lane. `real` is the format of its partial results. */
#define FORMAT(F, number, real, stored, widen, round)                                              \
    typedef number F##_number;                                                                     \
    typedef number F##_real;                                                                       \
    enum { F##_lanes = 1, F##_value_bytes = sizeof(stored) };                                      \
    PYCOLL_INLINE number F##_load_value(const void *in, size_t i) {                                \
        return widen(((const stored *)in)[i]);                                                     \
    }                                                                                              \
    PYCOLL_INLINE number F##_load_partial(const void *in, size_t i) {                              \
        return ((const any_##real *)in)[i];                                                        \
    }                                                                                              \
    PYCOLL_INLINE void F##_store_value(void *out, size_t i, number x) {                            \
        ((stored *)out)[i] = round(real##_one_nan(x));                                             \
    }                                                                                              \
    PYCOLL_INLINE void F##_store_partial(void *out, size_t i, number x) {                          \
        ((any_##real *)out)[i] = real##_one_nan(x);                                                \
    }

FORMAT(f16, float, f32, any_f16, f16_widen, f16_round)
FORMAT(bf16, float, f32, any_u16, bf16_widen, bf16_round)
FORMAT(f32, float, f32, any_f32, UNCHANGED, UNCHANGED)
FORMAT(f64, double, f64, any_f64, UNCHANGED, UNCHANGED)

/* F_bulk is F with as many lanes as it pays to have. F_twin serves loops from values to values,
 * which may take the elements in any order: F_twin_lanes of them make two F_twin_numbers. */
#define NO_TWIN(F)                                                                                 \
    typedef F##_number F##_twin_number;                                                            \
    enum { F##_twin_lanes = 1 };                                                                   \
    PYCOLL_INLINE F##_number F##_twin_load(const void *in, size_t i, size_t twin) {                \
        (void)twin;                                                                                \
        return F##_load_value(in, i);                                                              \
    }                                                                                              \
    PYCOLL_INLINE void F##_twin_store(void *out, size_t i, F##_number x, F##_number y) {           \
        (void)y;                                                                                   \
        F##_store_value(out, i, x);                                                                \
    }

NO_TWIN(f32)
NO_TWIN(f64)

#if defined(__F16C__) && defined(PYCOLL_VECTORS)
#include "kernels/formats_x86.h"
#else
FORMAT(f16_bulk, float, f32, any_f16, f16_widen, f16_round)
NO_TWIN(f16)

/* The two halves of a 32-bit word widen with a shift and a mask, so no lanes need shuffling. */
typedef float bf16_twin_number;
enum { bf16_twin_lanes = 2 };

PYCOLL_INLINE float bf16_twin_load(const void *in, size_t i, size_t twin) {
    uint32_t both = *(const any_u32 *)((const any_u16 *)in + i);
    return float_of(twin == 0 ? both << 16 : both & 0xffff0000U);
}

PYCOLL_INLINE void bf16_twin_store(void *out, size_t i, float x, float y) {
    uint32_t both = bf16_nudge(f32_one_nan(x)) >> 16 | (bf16_nudge(f32_one_nan(y)) & 0xffff0000U);
    *(any_u32 *)((any_u16 *)out + i) = both;
}
#endif

#endif
