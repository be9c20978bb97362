/* The rows of a coordinate file, as written. */
#ifndef PYCOLL_TABLE_H
#define PYCOLL_TABLE_H

#include "topology/network.h"

enum { PYCOLL_LOGICAL_AXES = 3 };

typedef struct {
    int line;
    int rank;
    int tofu_place;
    int logical[PYCOLL_LOGICAL_AXES];
} pycoll_row;

typedef struct {
    bool tofu;        /* rows have a `tofu_place` */
    int logical_axes; /* how many `logical` coordinates they have; the others are 0 */
    int count;
    pycoll_row *rows;
} pycoll_table;

/* Read at least one row, with all values in range. The caller frees `rows`, also on failure.
 * Errors do not name the file. */
pycoll_status pycoll_table_read(const char *path, pycoll_table *table);

#endif
