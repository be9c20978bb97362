/* The loops of a sum whose bits do not depend on the order of its terms. Part of loops.c.
 *
 * This is pre-rounding (Demmel and Nguyen, "Fast reproducible floating-point summation", 2013).
 * An element's *scale* is the largest exponent e among its terms. Each term is first rounded to a
 * multiple of a quantum that depends on e alone:
 *
 *            2^(e+21)        2^(e+1)       2^(e-26)  2^(e-32)      2^(e-65)
 *     float32   |  2^20 ranks   |  kept bits  |
 *     float64   |  2^20 ranks   |   upper part          |  lower part  |
 *               '--------------- 53 bits ---------------'
 *
 * A double then adds those multiples without error, so in any order, and the total is rounded once.
 * 16-bit floats are widened to float32. A float64 takes two doubles.
 *
 * A term below the quantum becomes zero, and any other that loses bits is rounded to odd. The lost
 * bits thus still break a tie, and the sum of two terms is exactly IEEE's. A float32 keeps just the
 * three extra bits that this takes, so that 16 terms fit a *short* sum: an int32 of quanta. */
#ifndef PYCOLL_KERNELS_REPRODUCIBLE_H
#define PYCOLL_KERNELS_REPRODUCIBLE_H

#include "kernels/formats.h"
#include "kernels/table.h"

#include <float.h>

enum {
    KEPT_BITS = DBL_MANT_DIG - PYCOLL_REPRODUCIBLE_RANK_BITS, /* of the largest term, in a double */
    F32_KEPT_BITS = FLT_MANT_DIG + 3,
    F32_FRACTION_BITS = FLT_MANT_DIG - 1,
    F64_FRACTION_BITS = DBL_MANT_DIG - 1,
    /* The upper part of a float64 is shrunk by this many binades, so that no sum of them overflows.
     * It cannot underflow either, since no float64's scale is below LEAST_F64_SCALE. */
    SHRINK_BITS = PYCOLL_REPRODUCIBLE_RANK_BITS + 1,
    LEAST_F64_SCALE = SHRINK_BITS + KEPT_BITS - F64_FRACTION_BITS
};

#define SHRINK (1.0 / (1 << SHRINK_BITS))
#define GROW ((double)(1 << SHRINK_BITS))

/* F_exponent is the biased one, and that of the least normal number for those below.
 * F_cut rounds off `drop` bits, to odd or towards zero; past the leading one, nothing is left. */
#define BIT_VERBS(F, bits, real, to_bits, from_bits, fraction_bits)                                \
    PYCOLL_INLINE int##bits##_t F##_exponent(real x) {                                             \
        int##bits##_t field = (int##bits##_t)(to_bits(x) << 1 >> ((fraction_bits) + 1));           \
        return field > 1 ? field : 1;                                                              \
    }                                                                                              \
    PYCOLL_INLINE real F##_cut(real x, int##bits##_t drop, bool to_odd) {                          \
        const uint##bits##_t one = 1, fraction = (one << (fraction_bits)) - 1;                     \
        int##bits##_t most = (fraction_bits), lost = drop > 0 ? drop : 0;                          \
        int##bits##_t shift = lost < most ? lost : most;                                           \
        uint##bits##_t all = to_bits(x), kept = all >> shift;                                      \
        uint##bits##_t odd = to_odd && kept << shift != all && kept << shift << 1 != 0;            \
        uint##bits##_t cut = kept << shift | (odd << shift & fraction);                            \
        return from_bits(drop > (fraction_bits) ? 0 : cut);                                        \
    }

BIT_VERBS(f32, 32, float, bits_of, float_of, F32_FRACTION_BITS)
BIT_VERBS(f64, 64, double, bits_of_double, double_of, F64_FRACTION_BITS)

/* The nearest number of `digits` significant bits, whatever its exponent; the even one in a tie. */
PYCOLL_INLINE double round_to_digits(double x, int digits) {
    const int drop = DBL_MANT_DIG - digits;
    uint64_t bits = bits_of_double(f64_one_nan(x));
    bits += (UINT64_C(1) << (drop - 1)) - 1 + (bits >> drop & 1);
    return double_of(bits >> drop << drop);
}

/* ---- Short sums ---- */

/* Under the scale of infinities, a short sum counts them instead. A NaN is one of each. */
enum { INFINITE_SCALE = 255, PLUS_INFINITY = 1, MINUS_INFINITY = 1 << 8 };

_Static_assert(PYCOLL_MOST_SHORT_TERMS <= 1 << (31 - F32_KEPT_BITS), "a short sum cannot overflow");

/* It takes two factors, since a float32 may not hold their product. The first is 0 under the scale
 * of infinities. */
PYCOLL_INLINE int32_t short_term(float x, uint32_t scale) {
    float shrunk = x * float_of((INFINITE_SCALE - scale) << F32_FRACTION_BITS);
    float quanta = shrunk * (float)(1 << (F32_KEPT_BITS - 2));
    quanta = __builtin_fabsf(quanta) >= 1 ? quanta : 0;
    float below = __builtin_floorf(quanta);
    int32_t to_odd = (int32_t)below | (below != quanta);
    return to_odd + (x <= FLT_MAX ? 0 : PLUS_INFINITY) + (x >= -FLT_MAX ? 0 : MINUS_INFINITY);
}

static void lengthen(void *out, const void *short_sums, const void *scales, size_t count) {
    const uint64_t rebias = DBL_MAX_EXP - FLT_MAX_EXP - (F32_KEPT_BITS - 1);
    INDEPENDENT for (size_t i = 0; i < count; i++) {
        int32_t sum = (int32_t)((const any_u32 *)short_sums)[i];
        uint32_t scale = ((const any_u8 *)scales)[i];
        float infinite = (sum & (MINUS_INFINITY - 1) ? __builtin_inff() : 0) -
                         (sum >= MINUS_INFINITY ? __builtin_inff() : 0);
        double finite = sum * double_of((scale + rebias) << F64_FRACTION_BITS);
        ((any_f64 *)out)[i] = finite + (scale == INFINITE_SCALE ? infinite : 0);
    }
}

#define SHORT_TERMS(F, load)                                                                       \
    static void first_short_##F(void *sums, const void *values, const void *scales,                \
                                size_t count) {                                                    \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            ((any_u32 *)sums)[i] =                                                                 \
                (uint32_t)short_term(load(values, i), ((const any_u8 *)scales)[i]);                \
        }                                                                                          \
    }                                                                                              \
    static void next_short_##F(void *out, const void *sums, const void *values,                    \
                               const void *scales, size_t count) {                                 \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            int32_t term = short_term(load(values, i), ((const any_u8 *)scales)[i]);               \
            ((any_u32 *)out)[i] = ((const any_u32 *)sums)[i] + (uint32_t)term;                     \
        }                                                                                          \
    }

/* ---- Partial results ---- */

/* A format F has F_scale_of an element; F_enter, which stores an element as a partial result, or
 * adds it to one; and F_total, the value of a partial result. Adding 0 makes every zero positive.
 */
#define ONE_DOUBLE(F, digits, load)                                                                \
    typedef any_u8 F##_scale;                                                                      \
    enum { F##_doubles = 1, F##_short_bytes = sizeof(int32_t) };                                   \
    SHORT_TERMS(F, load)                                                                           \
    PYCOLL_INLINE F##_scale F##_scale_of(const void *values, size_t i) {                           \
        return (F##_scale)f32_exponent(load(values, i));                                           \
    }                                                                                              \
    PYCOLL_INLINE void F##_enter(any_f64 *out, bool adds, const any_f64 *sums, const void *values, \
                                 int32_t scale, size_t i) {                                        \
        float x = load(values, i);                                                                 \
        double term = f32_cut(x, scale - f32_exponent(x) + FLT_MANT_DIG - F32_KEPT_BITS, true);    \
        out[i] = adds ? sums[i] + term : term;                                                     \
    }                                                                                              \
    PYCOLL_INLINE float F##_total(const any_f64 *sums, size_t i, bool divides, double divisor) {   \
        double sum = round_to_digits(sums[i] + 0.0, digits);                                       \
        return (float)(divides ? sum / divisor : sum);                                             \
    }

#ifdef __ARM_FEATURE_SVE
ONE_DOUBLE(f16, 11, f16_load_value)
#else /* GCC 12 leaves these loops scalar if they use NEON's own conversion */
#define f16_load_bits(values, i) f16_widen_bits(((const any_u16 *)(values))[i])
ONE_DOUBLE(f16, 11, f16_load_bits)
#endif
ONE_DOUBLE(bf16, 8, bf16_load_value)
ONE_DOUBLE(f32, FLT_MANT_DIG, f32_load_value)

typedef any_u16 f64_scale;
enum { f64_doubles = 2, f64_short_bytes = 0 };
#define first_short_f64 NULL
#define next_short_f64 NULL

PYCOLL_INLINE f64_scale f64_scale_of(const void *values, size_t i) {
    int64_t exponent = f64_exponent(f64_load_value(values, i));
    return (f64_scale)(exponent > LEAST_F64_SCALE ? exponent : LEAST_F64_SCALE);
}

PYCOLL_INLINE void f64_enter(any_f64 *out, bool adds, const any_f64 *sums, const void *values,
                             int64_t scale, size_t i) {
    double x = f64_one_nan(f64_load_value(values, i)); /* cutting could make another NaN infinite */
    int64_t drop = scale - f64_exponent(x) + DBL_MANT_DIG - KEPT_BITS;
    double upper = f64_cut(x, drop, false), lower = f64_cut(x, drop - KEPT_BITS, true) - upper;
    out[2 * i] = adds ? sums[2 * i] + upper * SHRINK : upper * SHRINK;
    out[2 * i + 1] = adds ? sums[2 * i + 1] + lower : lower;
}

PYCOLL_INLINE double f64_total(const any_f64 *sums, size_t i, bool divides, double divisor) {
    double upper = sums[2 * i], lower = sums[2 * i + 1];
    lower = lower == lower ? lower : 0; /* an infinite term has no lower part */
    /* A huge sum stays shrunk to the last, since its mean may fit. */
    bool huge = __builtin_fabs(upper) > 0x1p990;
    double sum = upper * (huge ? 1 : GROW) + lower * (huge ? SHRINK : 1) + 0.0;
    return (divides ? sum / divisor : sum) * (huge ? GROW : 1);
}

#define REPRODUCIBLE(F)                                                                            \
    static void raise_scales_##F(void *scales, const void *values, size_t count) {                 \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            F##_scale old = ((F##_scale *)scales)[i], own = F##_scale_of(values, i);               \
            ((F##_scale *)scales)[i] = own > old ? own : old;                                      \
        }                                                                                          \
    }                                                                                              \
    static void first_term_##F(void *sums, const void *values, const void *scales, size_t count) { \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            F##_enter(sums, false, NULL, values, ((const F##_scale *)scales)[i], i);               \
        }                                                                                          \
    }                                                                                              \
    static void next_term_##F(void *out, const void *sums, const void *values, const void *scales, \
                              size_t count) {                                                      \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            F##_enter(out, true, sums, values, ((const F##_scale *)scales)[i], i);                 \
        }                                                                                          \
    }                                                                                              \
    static void total_##F(void *values, const void *sums, size_t count, double divisor) {          \
        const bool divides = divisor != 1;                                                         \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            F##_store_value(values, i, F##_total(sums, i, divides, divisor));                      \
        }                                                                                          \
    }                                                                                              \
    static void two_terms_##F(void *out, void *copy, const void *left, const void *right,          \
                              size_t count) {                                                      \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            F##_number sum = F##_load_value(left, i) + F##_load_value(right, i) + 0;               \
            F##_store_value(out, i, sum);                                                          \
            F##_store_value(copy, i, sum);                                                         \
        }                                                                                          \
    }                                                                                              \
    static const pycoll_reproducible_loops reproducible_##F = {                                    \
        .raise_scales = raise_scales_##F,                                                          \
        .terms = {first_term_##F, next_term_##F},                                                  \
        .short_terms = {first_short_##F, next_short_##F},                                          \
        .lengthen = lengthen,                                                                      \
        .total = total_##F,                                                                        \
        .two_terms = two_terms_##F,                                                                \
        .word_bytes = {F##_value_bytes, F##_doubles * sizeof(double), sizeof(F##_scale),           \
                       F##_short_bytes}};

REPRODUCIBLE(f16)
REPRODUCIBLE(bf16)
REPRODUCIBLE(f32)
REPRODUCIBLE(f64)

static const pycoll_reproducible_loops *const reproducible[PYCOLL_DTYPES] = {
    [PYCOLL_FLOAT16] = &reproducible_f16,   [PYCOLL_BFLOAT16] = &reproducible_bf16,
    [PYCOLL_FLOAT32] = &reproducible_f32,   [PYCOLL_FLOAT64] = &reproducible_f64,
    [PYCOLL_COMPLEX64] = &reproducible_f32, [PYCOLL_COMPLEX128] = &reproducible_f64,
};

#endif
