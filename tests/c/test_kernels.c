/* Check the scalar kernels against known answers, and every other set against the scalar ones.
 *
 * The optional argument names the set that this CPU must choose. */
#include "kernels/stream.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { MOST_INPUTS = 5, ARRAY_BYTES = 20000, GUARD_BYTES = 64, UNTOUCHED = 0xa5 };

static int failures;

#define EXPECT(condition, ...)                                                                     \
    do {                                                                                           \
        if (!(condition) && failures++ < 20) {                                                     \
            printf("line %d, %s: ", __LINE__, pycoll_kernel_name());                               \
            printf(__VA_ARGS__);                                                                   \
            printf("\n");                                                                          \
        }                                                                                          \
    } while (0)

static uint64_t random_bits(void) {
    static uint64_t state = 0x9e3779b97f4a7c15;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

/* Operands and result as bit patterns, in either order. */
static const struct {
    pycoll_dtype dtype;
    pycoll_op op;
    uint64_t left, right, result;
} known_pairs[] = {
    {PYCOLL_BOOL, PYCOLL_SUM, 2, 254, 1},
    {PYCOLL_BOOL, PYCOLL_MAX, 2, 0, 1},
    {PYCOLL_BOOL, PYCOLL_PROD, 16, 16, 1},
    {PYCOLL_BOOL, PYCOLL_MIN, 2, 0, 0},
    {PYCOLL_BOOL, PYCOLL_BAND, 2, 1, 1},
    {PYCOLL_BOOL, PYCOLL_BXOR, 2, 1, 0},
    {PYCOLL_INT8, PYCOLL_SUM, 0x7f, 1, 0x80},
    {PYCOLL_INT8, PYCOLL_MIN, 0x80, 1, 0x80},
    {PYCOLL_UINT8, PYCOLL_MIN, 0x80, 1, 1},
    {PYCOLL_UINT16, PYCOLL_PROD, 0xffff, 0xffff, 1},
    {PYCOLL_INT16, PYCOLL_LAND, 0x100, 1, 1},
    {PYCOLL_INT32, PYCOLL_PROD, 0x80000000, 0xffffffff, 0x80000000},
    {PYCOLL_INT32, PYCOLL_BXOR, 0xff00ff00, 0x0ff00ff0, 0xf0f0f0f0},
    {PYCOLL_INT64, PYCOLL_MAX, UINT64_MAX, 0, 0},
    {PYCOLL_UINT64, PYCOLL_MAX, UINT64_MAX, 0, UINT64_MAX},
    {PYCOLL_UINT64, PYCOLL_LOR, UINT64_C(1) << 63, 0, 1},
    {PYCOLL_FLOAT16, PYCOLL_SUM, 0x6800, 0x3c00, 0x6800},  /* 2048 + 1 ties down, to even */
    {PYCOLL_FLOAT16, PYCOLL_SUM, 0x6801, 0x3c00, 0x6802},  /* 2050 + 1 ties up */
    {PYCOLL_FLOAT16, PYCOLL_SUM, 0x7bff, 0x4c00, 0x7c00},  /* 65504 + 16 overflows */
    {PYCOLL_FLOAT16, PYCOLL_AVG, 0x7bff, 0x7bff, 0x7bff},  /* a mean does not */
    {PYCOLL_FLOAT16, PYCOLL_PROD, 0x0003, 0x3800, 0x0002}, /* half a subnormal */
    {PYCOLL_FLOAT16, PYCOLL_SUM, 0x7c00, 0xfc00, 0x7e00},  /* inf - inf */
    {PYCOLL_FLOAT16, PYCOLL_MAX, 0xfc01, 0x7c00, 0x7e00},
    {PYCOLL_BFLOAT16, PYCOLL_SUM, 0x4380, 0x3f80, 0x4380}, /* 256 + 1 */
    {PYCOLL_BFLOAT16, PYCOLL_SUM, 0x4381, 0x3f80, 0x4382}, /* 258 + 1 */
    {PYCOLL_BFLOAT16, PYCOLL_SUM, 0x0001, 0x0001, 0x0002},
    {PYCOLL_BFLOAT16, PYCOLL_SUM, 0xffff, 0x3f80, 0x7fc0},
    {PYCOLL_BFLOAT16, PYCOLL_AVG, 0x7f7f, 0x7f7f, 0x7f7f},
    {PYCOLL_BFLOAT16, PYCOLL_MIN, 0xbf80, 0xc000, 0xc000},
    {PYCOLL_FLOAT32, PYCOLL_SUM, 0xffc00001, 0x7f800002, 0x7fc00000},
    {PYCOLL_FLOAT32, PYCOLL_SUM, 0x80000000, 0x80000000, 0x80000000},
    {PYCOLL_FLOAT32, PYCOLL_MIN, 0x80000000, 0, 0x80000000},
    {PYCOLL_FLOAT32, PYCOLL_MAX, 0x80000000, 0, 0},
    {PYCOLL_FLOAT32, PYCOLL_MIN, 0x7f800001, 0xff800000, 0x7fc00000},
    {PYCOLL_FLOAT64, PYCOLL_PROD, 0x7ff0000000000000, 0, 0x7ff8000000000000},
    {PYCOLL_FLOAT64, PYCOLL_MAX, 0xfff8000000000001, 0, 0x7ff8000000000000},
    /* (1 + 2i)(3 + 4i) = -5 + 10i */
    {PYCOLL_COMPLEX64, PYCOLL_PROD, 0x400000003f800000, 0x4080000040400000, 0x41200000c0a00000},
    /* (x + xi)^2 has a real part of 0, unless a multiplication is fused with the subtraction. */
    {PYCOLL_COMPLEX64, PYCOLL_PROD, 0x3f8000013f800001, 0x3f8000013f800001, 0x4000000200000000},
};

static void test_known_pairs(void) {
    enum { COPIES = 131 }; /* enough for whole vectors and a tail */
    for (size_t row = 0; row < sizeof known_pairs / sizeof *known_pairs; row++) {
        pycoll_reduction reduction = {
            .dtype = known_pairs[row].dtype, .op = known_pairs[row].op, .ranks = 2};
        size_t bytes = pycoll_dtype_bytes(reduction.dtype);
        char operands[2][COPIES * sizeof(uint64_t)], out[COPIES * sizeof(uint64_t)];
        for (size_t i = 0; i < COPIES; i++) {
            memcpy(operands[i % 2] + i * bytes, &known_pairs[row].left, bytes);
            memcpy(operands[1 - i % 2] + i * bytes, &known_pairs[row].right, bytes);
        }
        const void *in[] = {operands[0], operands[1]};
        pycoll_reduce(&reduction, out, PYCOLL_VALUE, in, 2, PYCOLL_VALUE, COPIES);
        for (size_t i = 0; i < COPIES; i++) {
            EXPECT(memcmp(out + i * bytes, &known_pairs[row].result, bytes) == 0,
                   "known pair %zu is wrong at %zu", row, i);
        }
    }
}

/* Every finite value widens to what its fields say, and the floats around each tie round right. */
static void test_conversions(pycoll_dtype dtype, int fraction_bits, int bias) {
    enum { VALUES = 0x8000 };
    static uint16_t values[VALUES], rounded[VALUES];
    static float wide[VALUES], near[VALUES];
    const pycoll_reduction sum = {.dtype = dtype, .op = PYCOLL_SUM};
    const size_t finite = (size_t)(2 * bias + 1) << fraction_bits;
    const char *name = pycoll_dtype_name(dtype);

    for (size_t i = 0; i < finite; i++) {
        values[i] = (uint16_t)i;
    }
    pycoll_reduce(&sum, wide, PYCOLL_PARTIAL, (const void *[]){values}, 1, PYCOLL_VALUE, finite);
    for (size_t i = 0; i < finite; i++) {
        int one = 1 << fraction_bits, exponent = (int)i / one, fraction = (int)i % one;
        double expected = exponent == 0 ? ldexp(fraction, 1 - bias - fraction_bits)
                                        : ldexp(one + fraction, exponent - bias - fraction_bits);
        EXPECT(wide[i] == expected, "%s %#zx widens to %a", name, i, wide[i]);
    }
    for (int side = -1; side <= 1; side++) {
        for (size_t i = 0; i < finite; i++) {
            float gap = i + 1 < finite ? wide[i + 1] - wide[i] : wide[i] - wide[i - 1];
            float tie = wide[i] + gap / 2;
            near[i] = side == 0 ? -tie : -nextafterf(tie, (float)side * INFINITY);
        }
        pycoll_reduce(&sum, rounded, PYCOLL_VALUE, (const void *[]){near}, 1, PYCOLL_PARTIAL,
                      finite);
        for (size_t i = 0; i < finite; i++) {
            size_t expected = i + (side == 0 ? i % 2 : side > 0);
            EXPECT(rounded[i] == (expected | 0x8000), "%a rounds to %s %#x", near[i], name,
                   rounded[i]);
        }
    }
}

static void test_many_inputs(void) {
    /* 256 + 1 + 1 is 258 in bfloat16 only if it is rounded once. */
    uint16_t big = 0x4380, one = 0x3f80, total = 0;
    pycoll_reduce(&(pycoll_reduction){.dtype = PYCOLL_BFLOAT16, .op = PYCOLL_SUM, .ranks = 3},
                  &total, PYCOLL_VALUE, (const void *[]){&big, &one, &one}, 3, PYCOLL_VALUE, 1);
    EXPECT(total == 0x4381, "256 + 1 + 1 gave %#x", total);

    float large = 1e30F, opposite = -1e30F, small = 1, sum = 0;
    pycoll_reduce(&(pycoll_reduction){.dtype = PYCOLL_FLOAT32, .op = PYCOLL_SUM, .ranks = 3}, &sum,
                  PYCOLL_VALUE, (const void *[]){&large, &opposite, &small}, 3, PYCOLL_VALUE, 1);
    EXPECT(sum == 1, "inputs were not added from the left");

    double most = DBL_MAX, mean = 0;
    pycoll_reduce(&(pycoll_reduction){.dtype = PYCOLL_FLOAT64, .op = PYCOLL_AVG, .ranks = 3}, &mean,
                  PYCOLL_VALUE, (const void *[]){&most, &most, &most}, 3, PYCOLL_VALUE, 1);
    EXPECT(mean <= most && mean >= nextafter(most, 0), "the mean of DBL_MAX is %a", mean);
}

/* Random words, of which a quarter are extreme and, for floats, half are close to 1. */
static void fill(unsigned char *array, size_t bytes, pycoll_dtype dtype, size_t element_bytes) {
    size_t word_bytes = dtype >= PYCOLL_COMPLEX64 ? element_bytes / 2 : element_bytes;
    uint64_t sign = UINT64_C(1) << (8 * word_bytes - 1);
    int fraction_bits = word_bytes == 8 ? 52 : word_bytes == 4 ? 23 : 7;
    fraction_bits = word_bytes == 2 && dtype == PYCOLL_FLOAT16 ? 10 : fraction_bits;
    uint64_t fraction = (UINT64_C(1) << fraction_bits) - 1, infinity = (sign - 1) & ~fraction;
    const uint64_t extremes[] = {0, 0, 1, fraction, infinity - 1, infinity, infinity + 1, sign - 1};

    for (size_t at = 0; at < bytes; at += word_bytes) {
        uint64_t word = random_bits(), kind = random_bits() % 32;
        if (kind < 8) {
            word = extremes[kind] | (word & sign);
        } else if (kind < 24 && dtype >= PYCOLL_FLOAT16) {
            word = (word & (sign | fraction)) | (infinity >> 1 & ~fraction);
        }
        memcpy(array + at, &word, word_bytes);
    }
}

typedef struct {
    pycoll_reduction reduction;
    pycoll_form in_form, out_form;
    size_t inputs, count;
} trial;

static size_t element_bytes(const trial *t, pycoll_form form) {
    return pycoll_form_bytes(&t->reduction, form);
}

static void expect_equal(const trial *t, const char *how, const void *got, const void *expected,
                         size_t bytes) {
    EXPECT(memcmp(got, expected, bytes) == 0, "%s %s of %zu x %zu, form %d to %d, %s",
           pycoll_dtype_name(t->reduction.dtype), pycoll_op_name(t->reduction.op), t->inputs,
           t->count, t->in_form, t->out_form, how);
}

/* What kernels.h promises, spelt out: change form, combine two at a time, change form. */
static void reduce_step_by_step(const trial *t, void *out, void *const *arrays) {
    static unsigned char running[ARRAY_BYTES], next[ARRAY_BYTES];
    const pycoll_reduction *r = &t->reduction;
    pycoll_kernel_select("scalar");
    if (t->inputs == 1) {
        pycoll_reduce(r, out, t->out_form, (const void *[]){arrays[0]}, 1, t->in_form, t->count);
        return;
    }
    pycoll_reduce(r, running, PYCOLL_PARTIAL, (const void *[]){arrays[0]}, 1, t->in_form, t->count);
    for (size_t i = 1; i < t->inputs; i++) {
        pycoll_reduce(r, next, PYCOLL_PARTIAL, (const void *[]){arrays[i]}, 1, t->in_form,
                      t->count);
        /* Swapped, since every op is commutative bit for bit. */
        pycoll_reduce(r, running, PYCOLL_PARTIAL, (const void *[]){next, running}, 2,
                      PYCOLL_PARTIAL, t->count);
    }
    pycoll_reduce(r, out, t->out_form, (const void *[]){running}, 1, PYCOLL_PARTIAL, t->count);
}

static void run_trial(const trial *t, const char *set) {
    static unsigned char storage[MOST_INPUTS + 1][ARRAY_BYTES + 2 * GUARD_BYTES];
    static unsigned char expected[ARRAY_BYTES + GUARD_BYTES];
    size_t in_bytes = t->count * element_bytes(t, t->in_form);
    size_t out_bytes = t->count * element_bytes(t, t->out_form);
    void *arrays[MOST_INPUTS];
    const void *const *in = (const void *const *)arrays;

    for (size_t i = 0; i < t->inputs; i++) {
        arrays[i] = storage[i] + random_bits() % GUARD_BYTES;
        memset(arrays[i], UNTOUCHED, in_bytes + GUARD_BYTES);
        fill(arrays[i], in_bytes, t->reduction.dtype, element_bytes(t, t->in_form));
    }
    unsigned char *out = storage[MOST_INPUTS] + random_bits() % GUARD_BYTES;
    memset(out, UNTOUCHED, out_bytes + GUARD_BYTES);
    memset(expected, UNTOUCHED, out_bytes + GUARD_BYTES);
    reduce_step_by_step(t, expected, arrays);

    pycoll_kernel_select(set);
    pycoll_reduce(&t->reduction, out, t->out_form, in, t->inputs, t->in_form, t->count);
    expect_equal(t, "out of place", out, expected, out_bytes + GUARD_BYTES);
    if (in_bytes == out_bytes) {
        void *target = arrays[random_bits() % t->inputs];
        memcpy(out, target, in_bytes);
        pycoll_reduce(&t->reduction, target, t->out_form, in, t->inputs, t->in_form, t->count);
        expect_equal(t, "in place", target, expected, out_bytes + GUARD_BYTES);
        memcpy(target, out, in_bytes);
    }
    if (t->in_form == PYCOLL_VALUE && t->out_form == PYCOLL_VALUE) {
        pycoll_reduce_to_all(&t->reduction, arrays, t->inputs, t->count);
        for (size_t i = 0; i < t->inputs; i++) {
            expect_equal(t, "to all", arrays[i], expected, out_bytes + GUARD_BYTES);
        }
    }
}

static void test_against_reference(const char *set, pycoll_dtype dtype, pycoll_op op) {
    const pycoll_reduction kind = {.dtype = dtype, .op = op};
    const size_t most = ARRAY_BYTES / pycoll_form_bytes(&kind, PYCOLL_PARTIAL);
    const size_t shapes[][2] = {{1, 0}, {1, 131}, {2, 0},   {2, 1},   {2, 31},   {2, 128}, {2, 777},
                                {3, 0}, {3, 5},   {4, 131}, {5, 257}, {2, most}, {3, most}};
    for (int forms = 0; forms < (pycoll_has_partial_form(dtype, op) ? 4 : 1); forms++) {
        for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
            trial t = {{.dtype = dtype, .op = op, .ranks = 1 + (int)(random_bits() % 12)},
                       (pycoll_form)(forms / 2),
                       (pycoll_form)(forms % 2),
                       shapes[i][0],
                       shapes[i][1]};
            run_trial(&t, set);
        }
    }
}

/* Enough elements for several of the kernels' blocks, and room for them in any form. */
enum { ELEMENTS = 2100, WIDEST_BYTES = 32 };
typedef unsigned char any_array[ELEMENTS * WIDEST_BYTES];

static void convert(const pycoll_reduction *r, void *out, pycoll_form out_form, const void *in,
                    pycoll_form in_form) {
    pycoll_reduce(r, out, out_form, &in, 1, in_form, ELEMENTS);
}

/* The scalar kernels take all terms at once. `set` takes them backwards, in groups, as ranks do. */
static void test_reproducible_bits(const char *set, pycoll_dtype dtype, pycoll_op op) {
    static any_array terms[4], zeros, scales[2], sums[3], expected, got;
    trial t = {{dtype, op, 5, PYCOLL_REPRODUCIBLE, scales[0]}, .inputs = 4, .count = ELEMENTS};
    const pycoll_reduction *r = &t.reduction;
    const size_t bytes = ELEMENTS * pycoll_dtype_bytes(dtype);
    for (size_t i = 0; i < 4; i++) {
        fill(terms[i], bytes, dtype, pycoll_dtype_bytes(dtype));
    }
    const void *forwards[] = {terms[0], terms[1], terms[2], terms[3]};
    const void *backwards[] = {terms[3], zeros, terms[2], terms[1], terms[0]};
    pycoll_kernel_select("scalar");
    pycoll_reduce(r, expected, PYCOLL_VALUE, forwards, 4, PYCOLL_VALUE, ELEMENTS);

    pycoll_kernel_select(set);
    pycoll_reduce(r, scales[0], PYCOLL_SCALE, backwards, 4, PYCOLL_VALUE, ELEMENTS);
    convert(r, scales[1], PYCOLL_SCALE, terms[0], PYCOLL_VALUE);
    pycoll_reduce(r, scales[0], PYCOLL_SCALE, (const void *[]){scales[0], scales[1]}, 2,
                  PYCOLL_SCALE, ELEMENTS);
    pycoll_reduce(r, sums[0], PYCOLL_PARTIAL, backwards, 3, PYCOLL_VALUE, ELEMENTS);
    convert(r, sums[1], PYCOLL_PARTIAL, terms[1], PYCOLL_VALUE);
    convert(r, sums[2], PYCOLL_PARTIAL, terms[0], PYCOLL_VALUE);
    const void *partials[] = {sums[2], sums[0], sums[1]};
    pycoll_reduce(r, got, PYCOLL_VALUE, partials, 3, PYCOLL_PARTIAL, ELEMENTS);
    expect_equal(&t, "reproducibly, in groups", got, expected, bytes);
    pycoll_reduce(r, sums[0], PYCOLL_PARTIAL, partials, 3, PYCOLL_PARTIAL, ELEMENTS);
    convert(r, got, PYCOLL_VALUE, sums[0], PYCOLL_PARTIAL);
    expect_equal(&t, "reproducibly, rounded apart", got, expected, bytes);

    for (size_t value = 0; value < 3; value++) {
        const void *mixed[3];
        pycoll_reduce(r, sums[0], PYCOLL_PARTIAL, backwards, 3, PYCOLL_VALUE, ELEMENTS);
        mixed[value] = terms[0], mixed[(value + 1) % 3] = sums[0], mixed[(value + 2) % 3] = sums[1];
        pycoll_reduce_mixed(r, sums[0], mixed, 3, value, ELEMENTS);
        convert(r, got, PYCOLL_VALUE, sums[0], PYCOLL_PARTIAL);
        expect_equal(&t, "reproducibly, in mixed forms", got, expected, bytes);
    }

    for (size_t value = 0; value < 3 && pycoll_form_bytes(r, PYCOLL_SHORT) > 0; value++) {
        const void *mixed[3];
        pycoll_reduce(r, sums[0], PYCOLL_SHORT, backwards, 2, PYCOLL_VALUE, ELEMENTS);
        pycoll_reduce_short(r, sums[0], PYCOLL_SHORT, (const void *[]){terms[2], sums[0]}, 2, 0,
                            ELEMENTS);
        convert(r, sums[1], PYCOLL_SHORT, terms[1], PYCOLL_VALUE);
        mixed[value] = terms[0], mixed[(value + 1) % 3] = sums[0], mixed[(value + 2) % 3] = sums[1];
        pycoll_reduce_short(r, sums[2], PYCOLL_PARTIAL, mixed, 3, value, ELEMENTS);
        convert(r, got, PYCOLL_VALUE, sums[2], PYCOLL_PARTIAL);
        expect_equal(&t, "reproducibly, in short sums", got, expected, bytes);
    }

    /* Two terms have loops of their own, which are IEEE's addition. */
    pycoll_reduce(r, got, PYCOLL_VALUE, (const void *[]){terms[3], terms[2]}, 2, PYCOLL_VALUE,
                  ELEMENTS);
    pycoll_reduce(r, sums[0], PYCOLL_VALUE, backwards, 3, PYCOLL_VALUE, ELEMENTS);
    expect_equal(&t, "reproducibly, two terms and a zero", got, sums[0], bytes);

    pycoll_reduce_to_all(r, (void *[]){terms[2], terms[0], terms[3], terms[1]}, 4, ELEMENTS);
    expect_equal(&t, "reproducibly, to all", terms[0], expected, bytes);
}

static void test_fullest_short_sums(void) {
    static const float terms[] = {
        0x1.fffffep0F, -0x1.fffffep0F, 0x1.fffffep-127F / 2, FLT_MAX, INFINITY, -INFINITY, NAN};
    enum { COUNT = sizeof terms / sizeof *terms };
    unsigned char scales[COUNT];
    int32_t sums[COUNT];
    double lengthened[COUNT];
    const void *in[PYCOLL_MOST_SHORT_TERMS];
    pycoll_reduction r = {PYCOLL_FLOAT32, PYCOLL_SUM, 1, PYCOLL_REPRODUCIBLE, scales};
    for (size_t i = 0; i < PYCOLL_MOST_SHORT_TERMS; i++) {
        in[i] = terms;
    }
    pycoll_reduce(&r, scales, PYCOLL_SCALE, in, 1, PYCOLL_VALUE, COUNT);
    pycoll_reduce(&r, sums, PYCOLL_SHORT, in, PYCOLL_MOST_SHORT_TERMS - 1, PYCOLL_VALUE, COUNT);
    in[0] = sums;
    pycoll_reduce_short(&r, lengthened, PYCOLL_PARTIAL, in, 2, 1, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        double exact = (double)terms[i] * PYCOLL_MOST_SHORT_TERMS;
        EXPECT(isnan(exact) ? isnan(lengthened[i]) : lengthened[i] == exact, "term %zu gave %a", i,
               lengthened[i]);
    }
}

static void test_reproducible_answers(void) {
    static const struct {
        pycoll_op op;
        double terms[3], result;
    } doubles[] =
        {
            {PYCOLL_SUM, {DBL_MAX, DBL_MAX, -DBL_MAX}, DBL_MAX},
            {PYCOLL_SUM, {DBL_MAX, DBL_MAX, 1}, INFINITY},
            {PYCOLL_AVG, {DBL_MAX, DBL_MAX, DBL_MAX}, DBL_MAX},
            {PYCOLL_SUM, {DBL_MAX, DBL_MAX, -INFINITY}, -INFINITY},
            {PYCOLL_SUM, {INFINITY, 1, -INFINITY}, NAN},
            {PYCOLL_SUM, {-0.0, -0.0, -0.0}, 0},
            {PYCOLL_SUM, {0x1p-1074, 0x1p-1022, 0x1p-1073}, 0x1.0000000000003p-1022},
            {PYCOLL_SUM, {1, 0x1p-65, -1}, 0x1p-65},
            {PYCOLL_SUM, {1, 0x1.fp-66, -1}, 0},
            {PYCOLL_SUM, {1, 0x1.00001p-53, 0}, 0x1.0000000000001p0}, /* lost bits break the tie */
        },
      floats[] = {
          {PYCOLL_SUM, {FLT_MAX, FLT_MAX, -FLT_MAX}, FLT_MAX},
          {PYCOLL_AVG, {FLT_MAX, FLT_MAX, FLT_MAX}, FLT_MAX},
          {PYCOLL_SUM, {INFINITY, 1, -INFINITY}, NAN},
          {PYCOLL_SUM, {-0.0, -0.0, -0.0}, 0},
          {PYCOLL_SUM, {0x1p-149, 0x1p-126, 0x1p-148}, 0x1.000006p-126},
          {PYCOLL_SUM, {1, 0x1p-26, -1}, 0x1p-26},
          {PYCOLL_SUM, {1, 0x1.fp-27, -1}, 0},
          {PYCOLL_SUM, {1, 0x1.00001p-24, 0}, 0x1.000002p0},
      };
    pycoll_reduction r = {.dtype = PYCOLL_FLOAT64, .ranks = 3, .sums = PYCOLL_REPRODUCIBLE};
    for (size_t row = 0; row < sizeof doubles / sizeof *doubles; row++) {
        const double *terms = doubles[row].terms;
        double got = 1;
        r.op = doubles[row].op;
        pycoll_reduce(&r, &got, PYCOLL_VALUE, (const void *[]){terms, terms + 1, terms + 2}, 3,
                      PYCOLL_VALUE, 1);
        EXPECT(memcmp(&got, &doubles[row].result, sizeof got) == 0, "row %zu gave %a", row, got);
    }
    r.dtype = PYCOLL_FLOAT32;
    for (size_t row = 0; row < sizeof floats / sizeof *floats; row++) {
        const double *wide = floats[row].terms;
        float terms[] = {(float)wide[0], (float)wide[1], (float)wide[2]}, got = 1;
        float expected = (float)floats[row].result;
        r.op = floats[row].op;
        pycoll_reduce(&r, &got, PYCOLL_VALUE, (const void *[]){terms, terms + 1, terms + 2}, 3,
                      PYCOLL_VALUE, 1);
        EXPECT(memcmp(&got, &expected, sizeof got) == 0, "row %zu gave %a", row, got);
    }
}

/* A narrow sum is the accurate one with its partial results rounded to bfloat16. */
static void test_narrow(const char *set, pycoll_dtype dtype, pycoll_op op) {
    static any_array terms[3], wide, expected, got;
    const pycoll_reduction accurate = {.dtype = dtype, .op = op, .ranks = 5};
    const pycoll_reduction bfloat16 = {.dtype = PYCOLL_BFLOAT16, .op = PYCOLL_SUM};
    const void *in[] = {terms[0], terms[1], terms[2]};
    trial t = {{dtype, op, 5, PYCOLL_NARROW, NULL}, .count = ELEMENTS};

    for (t.inputs = 1; t.inputs <= 3; t.inputs++) {
        for (t.in_form = PYCOLL_VALUE; t.in_form <= PYCOLL_PARTIAL; t.in_form++) {
            bool enters = t.in_form == PYCOLL_VALUE;
            t.out_form = enters ? PYCOLL_PARTIAL : PYCOLL_VALUE;
            fill(terms[t.inputs - 1], sizeof wide, dtype, pycoll_dtype_bytes(dtype));
            pycoll_kernel_select("scalar");
            pycoll_reduce(enters ? &accurate : &bfloat16, wide, PYCOLL_PARTIAL, in, t.inputs,
                          PYCOLL_VALUE, ELEMENTS);
            convert(enters ? &bfloat16 : &accurate, expected, PYCOLL_VALUE, wide, PYCOLL_PARTIAL);
            pycoll_kernel_select(set);
            pycoll_reduce(&t.reduction, got, t.out_form, in, t.inputs, t.in_form, ELEMENTS);
            expect_equal(&t, "narrowly", got, expected, ELEMENTS * element_bytes(&t, t.out_form));
        }
    }

    static any_array widened[3];
    const pycoll_reduction float32 = {.dtype = PYCOLL_FLOAT32, .op = PYCOLL_SUM};
    for (t.inputs = 1; t.inputs <= 3; t.inputs++) {
        for (size_t value = 0; value < t.inputs; value++) {
            convert(&accurate, widened[0], PYCOLL_PARTIAL, in[value], PYCOLL_VALUE);
            for (size_t i = 1; i < t.inputs; i++) {
                convert(&bfloat16, widened[i], PYCOLL_PARTIAL, in[i - (i <= value)], PYCOLL_VALUE);
            }
            pycoll_reduce(&float32, wide, PYCOLL_VALUE,
                          (const void *[]){widened[0], widened[1], widened[2]}, t.inputs,
                          PYCOLL_VALUE, ELEMENTS);
            convert(&bfloat16, expected, PYCOLL_VALUE, wide, PYCOLL_PARTIAL);
            pycoll_reduce_mixed(&t.reduction, got, in, t.inputs, value, ELEMENTS);
            /* A lone bfloat16 is only copied, so its NaN keeps its payload. */
            if (t.inputs > 1 || dtype != PYCOLL_BFLOAT16) {
                expect_equal(&t, "narrowly, in mixed forms", got, expected, ELEMENTS * 2UL);
            }
        }
    }
}

/* Values among partial results give what they would have given as partial results. */
static void test_mixed(pycoll_dtype dtype, pycoll_op op) {
    static any_array terms[3], partials[3], expected, got;
    trial t = {{dtype, op, .ranks = 5}, .count = ELEMENTS};
    for (size_t i = 0; i < 3; i++) {
        fill(terms[i], sizeof got, dtype, pycoll_dtype_bytes(dtype));
        convert(&t.reduction, partials[i], PYCOLL_PARTIAL, terms[i], PYCOLL_VALUE);
    }
    for (t.inputs = 1; t.inputs <= 3; t.inputs++) {
        for (size_t value = 0; value < t.inputs; value++) {
            const void *in[] = {partials[0], partials[1], partials[2]};
            pycoll_reduce(&t.reduction, expected, PYCOLL_PARTIAL, in, t.inputs, PYCOLL_PARTIAL,
                          ELEMENTS);
            in[value] = terms[value];
            pycoll_reduce_mixed(&t.reduction, got, in, t.inputs, value, ELEMENTS);
            expect_equal(&t, "in mixed forms", got, expected,
                         ELEMENTS * element_bytes(&t, PYCOLL_PARTIAL));
        }
    }
}

/* Each length, alignment and skew takes another way through the heads, blocks and tails. */
static void test_copies_past_the_caches(void) {
    enum { MOST_BYTES = 45000, ROOM = MOST_BYTES + 2 * GUARD_BYTES };
    static char first[ROOM], second[ROOM], to[ROOM], via[ROOM], expected[ROOM];
    for (size_t at = 0; at < ROOM; at++) {
        first[at] = (char)random_bits();
        second[at] = (char)random_bits();
    }
    for (size_t bytes = 0; bytes < MOST_BYTES; bytes += 1 + bytes / 8) {
        size_t start = random_bits() % GUARD_BYTES, skew = random_bits() % GUARD_BYTES;
        memset(to, UNTOUCHED, ROOM);
        memset(expected, UNTOUCHED, ROOM);
        memcpy(expected + start, first + skew, bytes);
        pycoll_stream(to + start, first + skew, bytes);
        EXPECT(memcmp(to, expected, ROOM) == 0, "a streamed copy of %zu bytes", bytes);

        memset(to, UNTOUCHED, ROOM);
        memcpy(via, first, ROOM);
        pycoll_stream_relay(to + start, via + skew, second, bytes);
        EXPECT(memcmp(to, expected, ROOM) == 0, "the output of a relay of %zu bytes", bytes);
        memcpy(expected, first, ROOM);
        memcpy(expected + skew, second, bytes);
        EXPECT(memcmp(via, expected, ROOM) == 0, "the refill of a relay of %zu bytes", bytes);
    }
}

int main(int argc, char **argv) {
    static const char *const sets[] = {"scalar", "avx2", "avx512", "neon", "sve"};
    EXPECT(argc < 2 || strcmp(pycoll_kernel_name(), argv[1]) == 0, "expected %s", argv[1]);
    EXPECT(!pycoll_kernel_select("mmx"), "an unknown set was accepted");

    for (size_t i = 0; i < sizeof sets / sizeof *sets; i++) {
        if (!pycoll_kernel_select(sets[i])) {
            continue;
        }
        test_known_pairs();
        test_conversions(PYCOLL_FLOAT16, 10, 15);
        test_conversions(PYCOLL_BFLOAT16, 7, 127);
        test_many_inputs();
        test_copies_past_the_caches();
        for (int dtype = 0; dtype < PYCOLL_DTYPES; dtype++) {
            for (int op = 0; op < PYCOLL_OPS; op++) {
                if (pycoll_op_applies((pycoll_dtype)dtype, (pycoll_op)op)) {
                    test_against_reference(sets[i], (pycoll_dtype)dtype, (pycoll_op)op);
                }
            }
        }
        test_reproducible_answers();
        test_fullest_short_sums();
        for (pycoll_dtype dtype = PYCOLL_FLOAT16; dtype <= PYCOLL_COMPLEX128; dtype++) {
            for (pycoll_op op = PYCOLL_SUM; op <= PYCOLL_AVG; op++) {
                test_reproducible_bits(sets[i], dtype, op);
                test_mixed(dtype, op);
                if (dtype <= PYCOLL_FLOAT32) {
                    test_narrow(sets[i], dtype, op);
                }
            }
        }
        printf("%s: %d failures so far\n", sets[i], failures);
    }
    return failures != 0;
}
