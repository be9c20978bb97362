/* The one description of every reduction, as loops that a compiler can vectorise.
 *
 * The build compiles this file once for each instruction set, naming the result PYCOLL_TABLE. */
#include "kernels/formats.h"
#include "kernels/reproducible.h"
#include "kernels/table.h"

#ifndef PYCOLL_TABLE
#define PYCOLL_TABLE pycoll_kernels_scalar
#endif

/* Reductions with one form: `result` is an expression in the words `a` and `b`. */

#define ONE_FORM_TABLE(name, bytes)                                                                \
    static const pycoll_loops name = {                                                             \
        .first = {{name##_combine, name##_combine}, {name##_combine, name##_combine}},             \
        .next = {{name##_combine, name##_combine}, {name##_combine, name##_combine}},              \
        .share = name##_share,                                                                     \
        .word_bytes = {bytes, bytes}};

#define ONE_FORM(name, word, result)                                                               \
    static void name##_combine(void *out, const void *left, const void *right, size_t count,       \
                               pycoll_mean mean) {                                                 \
        (void)mean;                                                                                \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            word a = ((const word *)left)[i], b = ((const word *)right)[i];                        \
            ((word *)out)[i] = (word)(result);                                                     \
        }                                                                                          \
    }                                                                                              \
    static void name##_share(void *left, void *right, size_t count, pycoll_mean mean) {            \
        (void)mean;                                                                                \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            word a = ((word *)left)[i], b = ((word *)right)[i];                                    \
            ((word *)left)[i] = ((word *)right)[i] = (word)(result);                               \
        }                                                                                          \
    }                                                                                              \
    ONE_FORM_TABLE(name, sizeof(word))

/* Unsigned arithmetic wraps, and gives signed integers the right bits too. */
#define INTEGERS(bits)                                                                             \
    ONE_FORM(sum_i##bits, any_u##bits, (a + b))                                                    \
    ONE_FORM(prod_i##bits, any_u##bits, (1U * a * b))                                              \
    ONE_FORM(min_u##bits, any_u##bits, (a < b ? a : b))                                            \
    ONE_FORM(max_u##bits, any_u##bits, (a > b ? a : b))                                            \
    ONE_FORM(min_i##bits, any_u##bits, ((int##bits##_t)a < (int##bits##_t)b ? a : b))              \
    ONE_FORM(max_i##bits, any_u##bits, ((int##bits##_t)a > (int##bits##_t)b ? a : b))              \
    ONE_FORM(land_i##bits, any_u##bits, ((a != 0) & (b != 0)))                                     \
    ONE_FORM(lor_i##bits, any_u##bits, ((a | b) != 0))

INTEGERS(8)
INTEGERS(16)
INTEGERS(32)
INTEGERS(64)
ONE_FORM(band_bytes, any_u8, (a & b))
ONE_FORM(bor_bytes, any_u8, (a | b))
ONE_FORM(bxor_bytes, any_u8, (a ^ b))
ONE_FORM(xor_bool, any_u8, ((a != 0) ^ (b != 0)))

/* Floats are compared by their bits. Flipping a negative one's size makes integer order theirs. */
#define EXTREMES(F, bits, infinity, nan)                                                           \
    PYCOLL_INLINE int##bits##_t F##_order(uint##bits##_t x) {                                      \
        return (int##bits##_t)((int##bits##_t)x < 0 ? x ^ INT##bits##_MAX : x);                    \
    }                                                                                              \
    PYCOLL_INLINE uint##bits##_t F##_unless_nan(uint##bits##_t a, uint##bits##_t b,                \
                                                uint##bits##_t pick) {                             \
        int##bits##_t size_a = (int##bits##_t)(a & INT##bits##_MAX);                               \
        int##bits##_t size_b = (int##bits##_t)(b & INT##bits##_MAX);                               \
        return (size_a > size_b ? size_a : size_b) > (infinity) ? (nan) : pick;                    \
    }                                                                                              \
    ONE_FORM(min_##F, any_u##bits, F##_unless_nan(a, b, F##_order(a) < F##_order(b) ? a : b))      \
    ONE_FORM(max_##F, any_u##bits, F##_unless_nan(a, b, F##_order(a) > F##_order(b) ? a : b))

EXTREMES(f16, 16, 0x7c00, 0x7e00)
EXTREMES(bf16, 16, 0x7f80, 0x7fc0)
EXTREMES(f32, 32, 0x7f800000, 0x7fc00000)
EXTREMES(f64, 64, 0x7ff0000000000000, 0x7ff8000000000000)
ONE_FORM(sum_f32, any_f32, f32_one_nan(a + b))
ONE_FORM(sum_f64, any_f64, f64_one_nan(a + b))
ONE_FORM(prod_f32, any_f32, f32_one_nan((a * b)))
ONE_FORM(prod_f64, any_f64, f64_one_nan((a * b)))

/* GCC 12 fuses a complex product's multiplications and additions despite -ffp-contract=off.
 * Passing each term through F_one_nan keeps them apart. */
#define COMPLEX_PRODUCT(name, F)                                                                   \
    PYCOLL_INLINE void name##_at(void *out, void *copy, const void *left, const void *right,       \
                                 size_t i) {                                                       \
        F##_number a = F##_load_value(left, 2 * i), b = F##_load_value(left, 2 * i + 1);           \
        F##_number c = F##_load_value(right, 2 * i), d = F##_load_value(right, 2 * i + 1);         \
        F##_number real = F##_one_nan(a * c) - F##_one_nan(b * d);                                 \
        F##_number imaginary = F##_one_nan(a * d) + F##_one_nan(b * c);                            \
        F##_store_value(out, 2 * i, real);                                                         \
        F##_store_value(out, 2 * i + 1, imaginary);                                                \
        F##_store_value(copy, 2 * i, real);                                                        \
        F##_store_value(copy, 2 * i + 1, imaginary);                                               \
    }                                                                                              \
    static void name##_combine(void *out, const void *left, const void *right, size_t count,       \
                               pycoll_mean mean) {                                                 \
        (void)mean;                                                                                \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            name##_at(out, out, left, right, i);                                                   \
        }                                                                                          \
    }                                                                                              \
    static void name##_share(void *left, void *right, size_t count, pycoll_mean mean) {            \
        (void)mean;                                                                                \
        INDEPENDENT for (size_t i = 0; i < count; i++) {                                           \
            name##_at(left, right, left, right, i);                                                \
        }                                                                                          \
    }                                                                                              \
    ONE_FORM_TABLE(name, 2 * sizeof(F##_number))

COMPLEX_PRODUCT(prod_c64, f32)
COMPLEX_PRODUCT(prod_c128, f64)

/* Reductions with two forms. An op says how to combine, and how to enter and leave each form. */

#define sum_of(a, b) ((a) + (b))
#define sum_from_value(x) (x)
#define sum_to_value(x) (x)
#define prod_of(a, b) ((a) * (b))
#define prod_from_value(x) (x)
#define prod_to_value(x) (x)
#define avg_of(a, b) ((a) + (b))
#define avg_from_value(x) ((x) * scale)
#define avg_to_value(x) (divides ? (x) / divisor : (x))

#define READ_value(F, op, in) op##_from_value(F##_load_value(in, i))
#define READ_partial(F, op, in) F##_load_partial(in, i)
#define WRITE_value(F, op, out, x) F##_store_value(out, i, op##_to_value(x))
#define WRITE_partial(F, op, out, x) F##_store_partial(out, i, x)

#define COMBINE_AT(F, op, left_form, right_form, out_form)                                         \
    F##_number x = op##_of(READ_##left_form(F, op, left), READ_##right_form(F, op, right));        \
    WRITE_##out_form(F, op, out, x)
#define CONVERT_AT(F, op, in_form, out_form)                                                       \
    F##_number x = READ_##in_form(F, op, in);                                                      \
    WRITE_##out_form(F, op, out, x)
#define SHARE_AT(F, op)                                                                            \
    F##_number x = op##_of(READ_value(F, op, left), READ_value(F, op, right));                     \
    WRITE_value(F, op, left, x);                                                                   \
    WRITE_value(F, op, right, x)

#define TWIN(F, op, twin)                                                                          \
    op##_of(op##_from_value(F##_load(left, i, twin)), op##_from_value(F##_load(right, i, twin)))
#define TWINS_COMBINE_AT(F, op, ...)                                                               \
    F##_number x = TWIN(F, op, 0), y = TWIN(F, op, 1);                                             \
    F##_store(out, i, op##_to_value(x), op##_to_value(y))
#define TWINS_SHARE_AT(F, op)                                                                      \
    F##_number x = TWIN(F, op, 0), y = TWIN(F, op, 1);                                             \
    F##_store(left, i, op##_to_value(x), op##_to_value(y));                                        \
    F##_store(right, i, op##_to_value(x), op##_to_value(y))

/* Run `wide_body` in the format `wide` as far as its lanes go, and `body` in F for the rest. */
#define EACH(wide, wide_body, F, body, ...)                                                        \
    const F##_real scale = (F##_real)mean.scale, divisor = (F##_real)mean.divisor;                 \
    const bool divides = divisor != 1;                                                             \
    const size_t steps = count / wide##_lanes;                                                     \
    (void)scale, (void)divides;                                                                    \
    INDEPENDENT for (size_t step = 0; step < steps; step++) {                                      \
        const size_t i = step * wide##_lanes;                                                      \
        wide_body(wide, __VA_ARGS__);                                                              \
    }                                                                                              \
    for (size_t i = steps * wide##_lanes; i < count; i++) {                                        \
        body(F, __VA_ARGS__);                                                                      \
    }

#define COMBINE(name, F, bulk, ...)                                                                \
    static void name(void *out, const void *left, const void *right, size_t count,                 \
                     pycoll_mean mean) {                                                           \
        EACH(bulk, COMBINE_AT, F, COMBINE_AT, __VA_ARGS__)                                         \
    }

#define CONVERT(name, F, bulk, ...)                                                                \
    static void name(void *out, const void *in, size_t count, pycoll_mean mean) {                  \
        EACH(bulk, CONVERT_AT, F, CONVERT_AT, __VA_ARGS__)                                         \
    }

#define COMBINE_VALUES(name, F, op)                                                                \
    static void name(void *out, const void *left, const void *right, size_t count,                 \
                     pycoll_mean mean) {                                                           \
        EACH(F##_twin, TWINS_COMBINE_AT, F, COMBINE_AT, op, value, value, value)                   \
    }

#define SHARE(name, F, op)                                                                         \
    static void name(void *left, void *right, size_t count, pycoll_mean mean) {                    \
        EACH(F##_twin, TWINS_SHARE_AT, F, SHARE_AT, op)                                            \
    }

/* The suffixes spell the forms of the left operand, the right one and the result. */
#define TWO_FORMS(name, op, F, bulk)                                                               \
    COMBINE_VALUES(name##_vvv, F, op)                                                              \
    COMBINE(name##_vvp, F, bulk, op, value, value, partial)                                        \
    COMBINE(name##_pvv, F, bulk, op, partial, value, value)                                        \
    COMBINE(name##_pvp, F, bulk, op, partial, value, partial)                                      \
    COMBINE(name##_ppv, F, bulk, op, partial, partial, value)                                      \
    COMBINE(name##_ppp, F, bulk, op, partial, partial, partial)                                    \
    CONVERT(name##_to_value, F, bulk, op, partial, value)                                          \
    CONVERT(name##_to_partial, F, bulk, op, value, partial)                                        \
    SHARE(name##_share, F, op)                                                                     \
    static const pycoll_loops name = {                                                             \
        .first = {{name##_vvv, name##_vvp}, {name##_ppv, name##_ppp}},                             \
        .next = {{name##_pvv, name##_pvp}, {name##_ppv, name##_ppp}},                              \
        .share = name##_share,                                                                     \
        .convert = {name##_to_value, name##_to_partial},                                           \
        .word_bytes = {F##_value_bytes, sizeof(F##_real)}};

TWO_FORMS(sum_f16, sum, f16, f16_bulk)
TWO_FORMS(avg_f16, avg, f16, f16_bulk)
TWO_FORMS(prod_f16, prod, f16, f16_bulk)
TWO_FORMS(sum_bf16, sum, bf16, bf16)
TWO_FORMS(avg_bf16, avg, bf16, bf16)
TWO_FORMS(prod_bf16, prod, bf16, bf16)
TWO_FORMS(avg_f32, avg, f32, f32)
TWO_FORMS(avg_f64, avg, f64, f64)

#define INTEGER_ROW(sign, bits)                                                                    \
    {[PYCOLL_SUM] = &sum_i##bits,      [PYCOLL_PROD] = &prod_i##bits,                              \
     [PYCOLL_MIN] = &min_##sign##bits, [PYCOLL_MAX] = &max_##sign##bits,                           \
     [PYCOLL_BAND] = &band_bytes,      [PYCOLL_BOR] = &bor_bytes,                                  \
     [PYCOLL_BXOR] = &bxor_bytes,      [PYCOLL_LAND] = &land_i##bits,                              \
     [PYCOLL_LOR] = &lor_i##bits}

#define FLOAT_ROW(F)                                                                               \
    {[PYCOLL_SUM] = &sum_##F,                                                                      \
     [PYCOLL_AVG] = &avg_##F,                                                                      \
     [PYCOLL_PROD] = &prod_##F,                                                                    \
     [PYCOLL_MIN] = &min_##F,                                                                      \
     [PYCOLL_MAX] = &max_##F}

#define COMPLEX_ROW(F, C)                                                                          \
    {[PYCOLL_SUM] = &sum_##F, [PYCOLL_AVG] = &avg_##F, [PYCOLL_PROD] = &prod_##C}

static const pycoll_loops *const reductions[PYCOLL_DTYPES][PYCOLL_OPS] = {
    [PYCOLL_BOOL] = {[PYCOLL_SUM] = &lor_i8,
                     [PYCOLL_PROD] = &land_i8,
                     [PYCOLL_MIN] = &land_i8,
                     [PYCOLL_MAX] = &lor_i8,
                     [PYCOLL_BAND] = &land_i8,
                     [PYCOLL_BOR] = &lor_i8,
                     [PYCOLL_BXOR] = &xor_bool,
                     [PYCOLL_LAND] = &land_i8,
                     [PYCOLL_LOR] = &lor_i8},
    [PYCOLL_INT8] = INTEGER_ROW(i, 8),
    [PYCOLL_UINT8] = INTEGER_ROW(u, 8),
    [PYCOLL_INT16] = INTEGER_ROW(i, 16),
    [PYCOLL_UINT16] = INTEGER_ROW(u, 16),
    [PYCOLL_INT32] = INTEGER_ROW(i, 32),
    [PYCOLL_UINT32] = INTEGER_ROW(u, 32),
    [PYCOLL_INT64] = INTEGER_ROW(i, 64),
    [PYCOLL_UINT64] = INTEGER_ROW(u, 64),
    [PYCOLL_FLOAT16] = FLOAT_ROW(f16),
    [PYCOLL_BFLOAT16] = FLOAT_ROW(bf16),
    [PYCOLL_FLOAT32] = FLOAT_ROW(f32),
    [PYCOLL_FLOAT64] = FLOAT_ROW(f64),
    [PYCOLL_COMPLEX64] = COMPLEX_ROW(f32, c64),
    [PYCOLL_COMPLEX128] = COMPLEX_ROW(f64, c128),
};

static void relay(char *to, char *via, const char *from, size_t bytes) {
    INDEPENDENT for (size_t i = 0; i < bytes; i++) {
        char leaving = via[i], arriving = from[i];
        to[i] = leaving;
        via[i] = arriving;
    }
}

const pycoll_kernel_table PYCOLL_TABLE = {reductions, reproducible, relay};
