/* Facts about dtypes and ops. */
#include "kernels/table.h"

static const struct {
    const char *name;
    size_t bytes;
} dtypes[PYCOLL_DTYPES] = {
    [PYCOLL_BOOL] = {"bool", 1},
    [PYCOLL_INT8] = {"int8", 1},
    [PYCOLL_UINT8] = {"uint8", 1},
    [PYCOLL_INT16] = {"int16", 2},
    [PYCOLL_UINT16] = {"uint16", 2},
    [PYCOLL_INT32] = {"int32", 4},
    [PYCOLL_UINT32] = {"uint32", 4},
    [PYCOLL_INT64] = {"int64", 8},
    [PYCOLL_UINT64] = {"uint64", 8},
    [PYCOLL_FLOAT16] = {"float16", 2},
    [PYCOLL_BFLOAT16] = {"bfloat16", 2},
    [PYCOLL_FLOAT32] = {"float32", 4},
    [PYCOLL_FLOAT64] = {"float64", 8},
    [PYCOLL_COMPLEX64] = {"complex64", 8},
    [PYCOLL_COMPLEX128] = {"complex128", 16},
};

static const char *const op_names[PYCOLL_OPS] = {
    [PYCOLL_SUM] = "sum",   [PYCOLL_AVG] = "avg",   [PYCOLL_PROD] = "prod", [PYCOLL_MIN] = "min",
    [PYCOLL_MAX] = "max",   [PYCOLL_BAND] = "band", [PYCOLL_BOR] = "bor",   [PYCOLL_BXOR] = "bxor",
    [PYCOLL_LAND] = "land", [PYCOLL_LOR] = "lor",
};

/* C callers can pass any integer, and these functions describe it in the error. */
static bool is_dtype(pycoll_dtype dtype) {
    return (unsigned)dtype < PYCOLL_DTYPES;
}

static bool is_op(pycoll_op op) {
    return (unsigned)op < PYCOLL_OPS;
}

const char *pycoll_dtype_name(pycoll_dtype dtype) {
    return is_dtype(dtype) ? dtypes[dtype].name : "unknown";
}

const char *pycoll_op_name(pycoll_op op) {
    return is_op(op) ? op_names[op] : "unknown";
}

const char *pycoll_sums_name(pycoll_sums sums) {
    static const char *const names[PYCOLL_KINDS_OF_SUM] = {"accurate", "narrow", "reproducible"};
    return (unsigned)sums < PYCOLL_KINDS_OF_SUM ? names[sums] : "unknown";
}

size_t pycoll_dtype_bytes(pycoll_dtype dtype) {
    return is_dtype(dtype) ? dtypes[dtype].bytes : 0;
}

bool pycoll_op_applies(pycoll_dtype dtype, pycoll_op op) {
    return is_dtype(dtype) && is_op(op) && pycoll_kernels_scalar.loops[dtype][op] != NULL;
}

bool pycoll_op_is_associative(pycoll_dtype dtype, pycoll_op op) {
    return dtype < PYCOLL_FLOAT16 || op == PYCOLL_MIN || op == PYCOLL_MAX;
}

bool pycoll_has_partial_form(pycoll_dtype dtype, pycoll_op op) {
    return pycoll_op_applies(dtype, op) &&
           pycoll_kernels_scalar.loops[dtype][op]->convert[PYCOLL_PARTIAL] != NULL;
}

size_t pycoll_partial_bytes(pycoll_dtype dtype, pycoll_op op) {
    size_t bytes = pycoll_dtype_bytes(dtype);
    return bytes < sizeof(float) && pycoll_has_partial_form(dtype, op) ? sizeof(float) : bytes;
}

size_t pycoll_form_bytes(const pycoll_reduction *reduction, pycoll_form form) {
    size_t bytes = pycoll_dtype_bytes(reduction->dtype);
    if (reduction->sums == PYCOLL_REPRODUCIBLE) {
        const unsigned char *word =
            pycoll_kernels_scalar.reproducible[reduction->dtype]->word_bytes;
        return bytes / word[PYCOLL_VALUE] * word[form];
    }
    if (form != PYCOLL_PARTIAL)
        return form == PYCOLL_VALUE ? bytes : 0;
    if (reduction->sums == PYCOLL_NARROW)
        return pycoll_dtype_bytes(PYCOLL_BFLOAT16);
    return pycoll_partial_bytes(reduction->dtype, reduction->op);
}
