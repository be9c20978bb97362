/* Element-wise reductions. Every instruction set gives the bits of the scalar reference. */
#ifndef PYCOLL_KERNELS_H
#define PYCOLL_KERNELS_H

#include "pycoll.h"

enum { PYCOLL_DTYPES = PYCOLL_COMPLEX128 + 1, PYCOLL_OPS = PYCOLL_LOR + 1 };

/* How floats are added. Only a sum or a mean may be other than accurate, and only one of float32
 * or 16-bit floats may be narrow. */
typedef enum { PYCOLL_ACCURATE, PYCOLL_NARROW, PYCOLL_REPRODUCIBLE } pycoll_sums;

/* A reproducible sum has room for the terms of 2^20 ranks. Its bits depend on this figure. */
enum { PYCOLL_KINDS_OF_SUM = PYCOLL_REPRODUCIBLE + 1, PYCOLL_REPRODUCIBLE_RANK_BITS = 20 };

enum { PYCOLL_MOST_SHORT_TERMS = 16 };

/* How an element is held: as the user's value, or as a partial result on its way to one.
 *
 *   accurate      A partial sum, product or mean of 16-bit floats is a float32. A partial mean is
 *                 the sum scaled by 2^-ceil(log2(ranks)), which is exact and cannot overflow. In
 *                 all other cases the two forms are the same.
 *   narrow        The same, rounded to a bfloat16.
 *   reproducible  One double, or two for a float64. The terms must first share a *scale*, their
 *                 largest exponent, which is a third form; see reproducible.h. Except for float64,
 * a sum of a few terms also has a *short* form, of 32 bits. */
typedef enum { PYCOLL_VALUE, PYCOLL_PARTIAL, PYCOLL_SCALE, PYCOLL_SHORT } pycoll_form;

enum { PYCOLL_FORMS = PYCOLL_SHORT + 1 };

typedef struct {
    pycoll_dtype dtype;
    pycoll_op op;
    int ranks; /* the divisor of a mean */
    pycoll_sums sums;
    const void *scales; /* of all ranks' terms, to turn values into reproducible partial results */
} pycoll_reduction;

const char *pycoll_dtype_name(pycoll_dtype dtype); /* as NumPy spells it */
const char *pycoll_op_name(pycoll_op op);
const char *pycoll_sums_name(pycoll_sums sums);
size_t pycoll_dtype_bytes(pycoll_dtype dtype);
bool pycoll_op_applies(pycoll_dtype dtype, pycoll_op op);

/* Whether the result is the same however the operands are bracketed. */
bool pycoll_op_is_associative(pycoll_dtype dtype, pycoll_op op);

/* Whether an accurate partial result differs from a value, and its size. */
bool pycoll_has_partial_form(pycoll_dtype dtype, pycoll_op op);
size_t pycoll_partial_bytes(pycoll_dtype dtype, pycoll_op op);

/* The size of an element in `form`, or 0 if the reduction has no such form. */
size_t pycoll_form_bytes(const pycoll_reduction *reduction, pycoll_form form);

/* out[i] = ((in[0][i] op in[1][i]) op in[2][i]) ..., over `inputs` >= 1 arrays of `count` elements.
 *
 * Values become partial results first, and the result is rounded to a value once, at the end, so
 * one input only changes form. Every op is commutative bit for bit: a NaN result is always the
 * same NaN, and -0 is less than +0. `out` may equal any input if the forms have the same size.
 * No pointer needs alignment.
 *
 * Scales are made of values or of scales, and short sums here only of values. A reproducible sum
 * from values to values must be given all its terms, and finds their scales itself. */
void pycoll_reduce(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                   const void *const *in, size_t inputs, pycoll_form in_form, size_t count);

/* The same on partial results, except that `in[value]` holds values. That spares a pass which would
 * only change their form. */
void pycoll_reduce_mixed(const pycoll_reduction *reduction, void *out, const void *const *in,
                         size_t inputs, size_t value, size_t count);

/* The same on short sums, except that `in[value]` holds values. The result is short or partial. */
void pycoll_reduce_short(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                         const void *const *in, size_t inputs, size_t value, size_t count);

/* The same on values, with the result written back over each of the `inputs` arrays. Of two, the
 * second should be the one that another core has written. */
void pycoll_reduce_to_all(const pycoll_reduction *reduction, void *const *arrays, size_t inputs,
                          size_t count);

/* Copy `via` to `to` and then `from` to `via`, in one pass. The three do not overlap. */
void pycoll_relay(void *to, void *via, const void *from, size_t bytes);

/* The instruction set in use: "scalar", "avx2", "avx512", "neon" or "sve". */
const char *pycoll_kernel_name(void);

/* Use the named set from now on. False if this build or this CPU lacks it. */
bool pycoll_kernel_select(const char *name);

#endif
