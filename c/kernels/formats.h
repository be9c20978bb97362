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

PYCOLL_INLINE float f32_one_nan(float x) {
    return x != x ? __builtin_nanf("") : x;
}

PYCOLL_INLINE double f64_one_nan(double x) {
    return x != x ? __builtin_nan("") : x;
}

PYCOLL_INLINE float bf16_widen(uint16_t value) {
    return float_of((uint32_t)value << 16);
}

PYCOLL_INLINE uint16_t bf16_round(float x) {
    uint32_t bits = bits_of(x);
    return (uint16_t)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

#if defined(__aarch64__) && defined(PYCOLL_VECTORS)
typedef __fp16 any_f16 UNALIGNED;
#define f16_widen(value) ((float)(value))
#define f16_round(x) ((__fp16)(x))
#else
typedef any_u16 any_f16;

PYCOLL_INLINE float f16_widen(uint16_t value) {
    uint32_t size = value & 0x7fffU;
    uint32_t rebias = size >= 0x7c00 ? (255U - 31) << 23 : (127U - 15) << 23;
    uint32_t bits = size < 0x400 ? bits_of((float)(int32_t)size * 0x1p-24F) : (size << 13) + rebias;
    return float_of(bits | (value & 0x8000U) << 16);
}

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

/* Compilers do not vectorise float16 conversions for x86, so it gets a format of many lanes. */
#if defined(__F16C__) && defined(PYCOLL_VECTORS)
#include <immintrin.h>

#ifdef __AVX512F__
typedef __m512 f16_bulk_number;
#define widen_halves(in) _mm512_cvtph_ps(_mm256_loadu_si256(in))
#define round_halves(out, x) _mm256_storeu_si256(out, _mm512_maskz_cvtps_ph(0xffff, x, 0))
#define replace_nans(x, nan)                                                                       \
    _mm512_mask_mov_ps(x, _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), _mm512_set1_ps(nan))
#else
typedef __m256 f16_bulk_number;
#define widen_halves(in) _mm256_cvtph_ps(_mm_loadu_si128(in))
#define round_halves(out, x) _mm_storeu_si128(out, _mm256_cvtps_ph(x, 0))
#define replace_nans(x, nan)                                                                       \
    _mm256_blendv_ps(x, _mm256_set1_ps(nan), _mm256_cmp_ps(x, x, _CMP_UNORD_Q))
#endif

enum { f16_bulk_lanes = sizeof(f16_bulk_number) / sizeof(float) };

PYCOLL_INLINE f16_bulk_number f16_bulk_load_value(const void *in, size_t i) {
    return widen_halves((const void *)((const any_u16 *)in + i));
}

PYCOLL_INLINE f16_bulk_number f16_bulk_load_partial(const void *in, size_t i) {
    f16_bulk_number x;
    memcpy(&x, (const any_f32 *)in + i, sizeof x);
    return x;
}

PYCOLL_INLINE void f16_bulk_store_value(void *out, size_t i, f16_bulk_number x) {
    round_halves((void *)((any_u16 *)out + i), replace_nans(x, __builtin_nanf("")));
}

PYCOLL_INLINE void f16_bulk_store_partial(void *out, size_t i, f16_bulk_number x) {
    x = replace_nans(x, __builtin_nanf(""));
    memcpy((any_f32 *)out + i, &x, sizeof x);
}
#else
FORMAT(f16_bulk, float, f32, any_f16, f16_widen, f16_round)
#endif

#endif
