/* The parameters of the calls' Python functions, and how arguments are bound to them. */
#ifndef PYCOLL_PYTHON_PARAMETERS_H
#define PYCOLL_PYTHON_PARAMETERS_H

#include "python/package.h"

/* 0 ends a list of them. */
typedef enum {
    COMM = 1,
    ARR,
    OP,
    ROOT,
    OUT,
    ALGORITHM,
    SPLITS,
    OUT_SPLITS,
    DEST,
    SOURCE,
    TAG,
    FRONT_PARAMETERS
} front_parameter;

enum { FRONT_MOST_PARAMETERS = 5 };

typedef struct {
    const char *name;
    int required, positional; /* how many of the first parameters */
    unsigned char parameters[FRONT_MOST_PARAMETERS + 1];
} front_signature;

/* Borrowed references by parameter. NULL stands for the default, also where None was passed. */
typedef PyObject *front_given[FRONT_PARAMETERS];

bool front_name_parameters(void);

/* Fill `given`, which starts as NULLs, from the arguments of a vectorcall. */
bool front_bind(const front_signature *signature, PyObject *const *arguments, Py_ssize_t count,
                PyObject *keywords, front_given given);

#endif
