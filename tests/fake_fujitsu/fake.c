/* Answers Fujitsu's coordinate queries from the file FAKE_JOB, whose columns are
 * rank,lx,ly,lz,x,y,z,a,b,c. FAKE_MACHINE picks a behaviour:
 *
 *   fugaku     all calls work
 *   shared     the job shares its nodes, so MPI's calls fail
 *   no-utofu   only MPI's calls work
 *   fx700      there is no Tofu, and MPI imitates a 1D job */
#include "mpi-ext.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RANK = 0, LOGICAL = 1, TOFU = LOGICAL + 3, COLUMNS = TOFU + 6 };

typedef struct {
    int row[COLUMNS];
    int shape[3]; /* 0 on unused axes */
    int axes;
} answer;

static bool machine_is(const char *name) {
    const char *machine = getenv("FAKE_MACHINE");
    return machine && strcmp(machine, name) == 0;
}

static answer look_up(int rank) {
    const char *path = getenv("FAKE_JOB");
    FILE *file = path ? fopen(path, "r") : NULL;
    char line[200];
    if (!file || !fgets(line, sizeof line, file))
        abort();
    answer found = {.axes = 1, .shape = {1}};
    int ranks = 0;
    for (; fgets(line, sizeof line, file); ranks++) {
        int row[COLUMNS];
        char *at = line;
        for (int column = 0; column < COLUMNS; column++, at++)
            row[column] = (int)strtol(at, &at, 10);
        if (row[RANK] == rank)
            memcpy(found.row, row, sizeof row);
        for (int axis = 0; axis < 3; axis++)
            if (row[LOGICAL + axis] > 0 && row[LOGICAL + axis] >= found.shape[axis]) {
                found.shape[axis] = row[LOGICAL + axis] + 1;
                found.axes = axis < found.axes ? found.axes : axis + 1;
            }
    }
    (void)fclose(file);
    if (machine_is("fx700"))
        return (answer){.row = {[LOGICAL] = rank, [TOFU] = rank}, .shape = {ranks}, .axes = 1};
    return found;
}

int utofu_query_my_coords(uint8_t coords[]) {
    /* From the launcher, so that this library need not be linked to MPI. */
    const char *rank = getenv("PMIX_RANK") ? getenv("PMIX_RANK") : getenv("PMI_RANK");
    if (!rank || machine_is("fx700") || machine_is("no-utofu"))
        return -1;
    answer found = look_up((int)strtol(rank, NULL, 10));
    for (int axis = 0; axis < 6; axis++)
        coords[axis] = (uint8_t)found.row[TOFU + axis];
    return 0;
}

static int status(void) {
    return machine_is("shared") ? FJMPI_ERR_TOPOLOGY_NODE_SHARED_JOB : FJMPI_SUCCESS;
}

int FJMPI_Topology_get_dimension(int *size) {
    *size = look_up(0).axes;
    return status();
}

int FJMPI_Topology_get_shape(int *x, int *y, int *z) {
    answer found = look_up(0);
    *x = found.shape[0];
    *y = found.shape[1];
    *z = found.shape[2];
    return status();
}

int FJMPI_Topology_get_coords(MPI_Comm comm, int rank, int view, int maxdims, int coords[]) {
    (void)comm;
    bool logical = view == FJMPI_LOGICAL;
    if ((!logical && view != FJMPI_TOFU_SYS) || maxdims < 1 || maxdims > (logical ? 3 : 6))
        abort();
    answer found = look_up(rank);
    memcpy(coords, &found.row[logical ? LOGICAL : TOFU], (size_t)maxdims * sizeof *coords);
    return status();
}
