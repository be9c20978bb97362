/* What each instruction set provides. loops.c fills one table per set; reduce.c picks from it. */
#ifndef PYCOLL_KERNELS_TABLE_H
#define PYCOLL_KERNELS_TABLE_H

#include "kernels/kernels.h"

/* A value times `scale` is a partial mean; a partial mean over `divisor` is a value. */
typedef struct {
    double scale;
    double divisor;
} pycoll_mean;

typedef void pycoll_combine_loop(void *out, const void *left, const void *right, size_t count,
                                 pycoll_mean mean);
typedef void pycoll_share_loop(void *left, void *right, size_t count, pycoll_mean mean);
typedef void pycoll_convert_loop(void *out, const void *in, size_t count, pycoll_mean mean);

/* The loops of one dtype and op. They count in words: a complex sum is a real one twice as long. */
typedef struct {
    pycoll_combine_loop *first[2][2]; /* by the form of both operands, then of the result */
    pycoll_combine_loop *next[2][2];  /* the same, but the left operand is a partial result */
    pycoll_share_loop *share;         /* two values, and the result over both */
    pycoll_convert_loop *convert[2];  /* by the form of the result; NULL if there is one form */
    unsigned char word_bytes[2];      /* by form */
} pycoll_loops;

/* Those that enter values into sums of one form. */
typedef struct {
    void (*first)(void *sums, const void *values, const void *scales, size_t count);
    void (*next)(void *out, const void *sums, const void *values, const void *scales, size_t count);
} pycoll_term_loops;

/* The loops of one format's reproducible sum, which count in words too. */
typedef struct {
    void (*raise_scales)(void *scales, const void *values, size_t count);
    pycoll_term_loops terms, short_terms;
    void (*lengthen)(void *out, const void *short_sums, const void *scales, size_t count);
    void (*total)(void *values, const void *sums, size_t count, double divisor);
    void (*two_terms)(void *out, void *copy, const void *left, const void *right, size_t count);
    unsigned char word_bytes[PYCOLL_FORMS];
} pycoll_reproducible_loops;

typedef struct {
    const pycoll_loops *const (*loops)[PYCOLL_OPS]; /* by dtype; NULL where the op does not apply */
    const pycoll_reproducible_loops *const *reproducible; /* by dtype */
    void (*relay)(char *to, char *via, const char *from, size_t bytes);
} pycoll_kernel_table;

extern const pycoll_kernel_table pycoll_kernels_scalar;
extern const pycoll_kernel_table pycoll_kernels_avx2;
extern const pycoll_kernel_table pycoll_kernels_avx512;
extern const pycoll_kernel_table pycoll_kernels_neon;
extern const pycoll_kernel_table pycoll_kernels_sve;

#endif
