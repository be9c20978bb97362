#include "preload/datatypes.h"

#include "kernels/kernels.h"

/* The classes by which the MPI standard says which op applies to which type. */
typedef enum {
    UNKNOWN = 0,
    C_SIGNED = 1 << 0,
    C_UNSIGNED = 1 << 1,
    OTHER_INTEGER = 1 << 2, /* Fortran's, and those of all languages, such as MPI_AINT */
    REAL = 1 << 3,
    COMPLEX = 1 << 4,
    LOGICAL = 1 << 5,
    BYTE = 1 << 6,
    C_INTEGER = C_SIGNED | C_UNSIGNED,
    INTEGER = C_INTEGER | OTHER_INTEGER
} type_class;

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Fortran's LOGICAL is left out, since compilers differ in how they store .TRUE. */
static type_class class_of(MPI_Datatype type) {
    const struct {
        MPI_Datatype type;
        type_class class;
    } types[] = {
        {MPI_DOUBLE, REAL},
        {MPI_FLOAT, REAL},
        {MPI_DOUBLE_PRECISION, REAL},
        {MPI_REAL, REAL},
        {MPI_INT, C_SIGNED},
        {MPI_LONG, C_SIGNED},
        {MPI_LONG_LONG, C_SIGNED},
        {MPI_SHORT, C_SIGNED},
        {MPI_SIGNED_CHAR, C_SIGNED},
        {MPI_INT8_T, C_SIGNED},
        {MPI_INT16_T, C_SIGNED},
        {MPI_INT32_T, C_SIGNED},
        {MPI_INT64_T, C_SIGNED},
        {MPI_UNSIGNED, C_UNSIGNED},
        {MPI_UNSIGNED_LONG, C_UNSIGNED},
        {MPI_UNSIGNED_LONG_LONG, C_UNSIGNED},
        {MPI_UNSIGNED_SHORT, C_UNSIGNED},
        {MPI_UNSIGNED_CHAR, C_UNSIGNED},
        {MPI_UINT8_T, C_UNSIGNED},
        {MPI_UINT16_T, C_UNSIGNED},
        {MPI_UINT32_T, C_UNSIGNED},
        {MPI_UINT64_T, C_UNSIGNED},
        {MPI_INTEGER, OTHER_INTEGER},
        {MPI_AINT, OTHER_INTEGER},
        {MPI_OFFSET, OTHER_INTEGER},
        {MPI_COUNT, OTHER_INTEGER},
        {MPI_C_FLOAT_COMPLEX, COMPLEX},
        {MPI_C_DOUBLE_COMPLEX, COMPLEX},
        {MPI_CXX_FLOAT_COMPLEX, COMPLEX},
        {MPI_CXX_DOUBLE_COMPLEX, COMPLEX},
        {MPI_COMPLEX, COMPLEX},
        {MPI_DOUBLE_COMPLEX, COMPLEX},
        {MPI_C_BOOL, LOGICAL},
        {MPI_CXX_BOOL, LOGICAL},
        {MPI_BYTE, BYTE},
#if defined(MPI_REAL4) && defined(MPI_REAL8)
        {MPI_REAL4, REAL},
        {MPI_REAL8, REAL},
#endif
#if defined(MPI_COMPLEX8) && defined(MPI_COMPLEX16)
        {MPI_COMPLEX8, COMPLEX},
        {MPI_COMPLEX16, COMPLEX},
#endif
#if defined(MPI_INTEGER1) && defined(MPI_INTEGER2) && defined(MPI_INTEGER4) && defined(MPI_INTEGER8)
        {MPI_INTEGER1, OTHER_INTEGER},
        {MPI_INTEGER2, OTHER_INTEGER},
        {MPI_INTEGER4, OTHER_INTEGER},
        {MPI_INTEGER8, OTHER_INTEGER},
#endif
    };
    /* A library built without Fortran defines that language's types as null. */
    if (type == MPI_DATATYPE_NULL)
        return UNKNOWN;
    for (size_t i = 0; i < LENGTH(types); i++)
        if (types[i].type == type)
            return types[i].class;
    return UNKNOWN;
}

static bool find_op(MPI_Op mpi_op, type_class class, pycoll_op *op) {
    const struct {
        MPI_Op mpi_op;
        pycoll_op op;
        unsigned classes;
    } ops[] = {
        {MPI_SUM, PYCOLL_SUM, INTEGER | REAL | COMPLEX},
        {MPI_PROD, PYCOLL_PROD, INTEGER | REAL | COMPLEX},
        {MPI_MIN, PYCOLL_MIN, INTEGER | REAL},
        {MPI_MAX, PYCOLL_MAX, INTEGER | REAL},
        {MPI_BAND, PYCOLL_BAND, INTEGER | BYTE},
        {MPI_BOR, PYCOLL_BOR, INTEGER | BYTE},
        {MPI_BXOR, PYCOLL_BXOR, INTEGER | BYTE},
        {MPI_LAND, PYCOLL_LAND, C_INTEGER | LOGICAL},
        {MPI_LOR, PYCOLL_LOR, C_INTEGER | LOGICAL},
    };
    for (size_t i = 0; i < LENGTH(ops); i++)
        if (ops[i].mpi_op == mpi_op) {
            *op = ops[i].op;
            return (ops[i].classes & class) != 0;
        }
    return false;
}

/* By size, since that of long or of Fortran's REAL varies. */
static bool find_dtype(type_class class, int bytes, pycoll_dtype *dtype) {
    static const struct {
        pycoll_dtype dtype;
        unsigned classes;
    } dtypes[] = {
        {PYCOLL_FLOAT64, REAL},
        {PYCOLL_FLOAT32, REAL},
        {PYCOLL_INT64, C_SIGNED | OTHER_INTEGER},
        {PYCOLL_INT32, C_SIGNED | OTHER_INTEGER},
        {PYCOLL_INT16, C_SIGNED | OTHER_INTEGER},
        {PYCOLL_INT8, C_SIGNED | OTHER_INTEGER},
        {PYCOLL_UINT64, C_UNSIGNED},
        {PYCOLL_UINT32, C_UNSIGNED},
        {PYCOLL_UINT16, C_UNSIGNED},
        {PYCOLL_UINT8, C_UNSIGNED | BYTE},
        {PYCOLL_COMPLEX128, COMPLEX},
        {PYCOLL_COMPLEX64, COMPLEX},
        {PYCOLL_BOOL, LOGICAL},
    };
    for (size_t i = 0; i < LENGTH(dtypes); i++)
        if ((dtypes[i].classes & class) && pycoll_dtype_bytes(dtypes[i].dtype) == (size_t)bytes) {
            *dtype = dtypes[i].dtype;
            return true;
        }
    return false;
}

bool pycoll_reduction_from_mpi(MPI_Datatype type, MPI_Op mpi_op, pycoll_dtype *dtype,
                               pycoll_op *op) {
    type_class class = class_of(type);
    int bytes = 0;
    return find_op(mpi_op, class, op) && PMPI_Type_size(type, &bytes) == MPI_SUCCESS &&
           find_dtype(class, bytes, dtype) && pycoll_op_applies(*dtype, *op);
}

bool pycoll_type_is_plain(MPI_Datatype type) {
    return type == MPI_CHAR || type == MPI_CHARACTER || type == MPI_LOGICAL || type == MPI_PACKED ||
           class_of(type) != UNKNOWN;
}
