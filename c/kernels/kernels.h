/* Element-wise reductions. Every instruction set gives the bits of the scalar reference. */
#ifndef PYCOLL_KERNELS_H
#define PYCOLL_KERNELS_H

#include "pycoll.h"

enum { PYCOLL_DTYPES = PYCOLL_COMPLEX128 + 1, PYCOLL_OPS = PYCOLL_LOR + 1 };

/* How an element is held. A partial result of a 16-bit float sum, product or mean is a float32.
 * A partial mean is the sum scaled by 2^-ceil(log2(ranks)), which is exact and cannot overflow.
 * In all other cases the two forms are the same. */
typedef enum { PYCOLL_VALUE, PYCOLL_PARTIAL } pycoll_form;

typedef struct {
    pycoll_dtype dtype;
    pycoll_op op;
    int ranks; /* the divisor of a mean */
} pycoll_reduction;

const char *pycoll_dtype_name(pycoll_dtype dtype); /* as NumPy spells it */
const char *pycoll_op_name(pycoll_op op);
size_t pycoll_dtype_bytes(pycoll_dtype dtype);
bool pycoll_op_applies(pycoll_dtype dtype, pycoll_op op);

/* Whether the result is the same however the operands are bracketed. */
bool pycoll_op_is_associative(pycoll_dtype dtype, pycoll_op op);

/* Whether the two forms differ, and the size of a partial result. */
bool pycoll_has_partial_form(pycoll_dtype dtype, pycoll_op op);
size_t pycoll_partial_bytes(pycoll_dtype dtype, pycoll_op op);

/* out[i] = ((in[0][i] op in[1][i]) op in[2][i]) ..., over `inputs` >= 1 arrays of `count` elements.
 *
 * Values become partial results first, and the result is rounded to a value once, at the end, so
 * one input only changes form. Every op is commutative bit for bit: a NaN result is always the
 * same NaN, and -0 is less than +0. `out` may equal any input if the forms have the same size.
 * No pointer needs alignment. */
void pycoll_reduce(const pycoll_reduction *reduction, void *out, pycoll_form out_form,
                   const void *const *in, size_t inputs, pycoll_form in_form, size_t count);

/* The same on values, with the result written back over each of the `inputs` arrays. */
void pycoll_reduce_to_all(const pycoll_reduction *reduction, void *const *arrays, size_t inputs,
                          size_t count);

/* Copy `via` to `to` and then `from` to `via`, in one pass. The three do not overlap. */
void pycoll_relay(void *to, void *via, const void *from, size_t bytes);

/* The instruction set in use: "scalar", "avx2", "avx512", "neon" or "sve". */
const char *pycoll_kernel_name(void);

/* Use the named set from now on. False if this build or this CPU lacks it. */
bool pycoll_kernel_select(const char *name);

#endif
