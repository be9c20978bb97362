/* The PYCOLL_* variables of the environment. */
#ifndef PYCOLL_VARIABLES_H
#define PYCOLL_VARIABLES_H

#include "pycoll.h"

/* NULL if it is unset or blank. */
const char *pycoll_variable(const char *name);

/* A name that is nearly one of ours is an error. Any other may belong to the user's own scripts, so
 * it only gets a warning, unless `*warned`. */
pycoll_status pycoll_check_variables(bool *warned);

#endif
