/* Usage: locate MACHINE JOB EXPECTED...
 *
 * For each triple, find the topology as a group does, and print whether it is the file EXPECTED. */
#include "topology/machine.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_RANKS = 16 };

static const char *verdict(const char *path) {
    int size;
    pycoll_location mine;
    pycoll_location all[MOST_RANKS];
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    pycoll_locate_self(&mine);
    MPI_Allgather(&mine, sizeof mine, MPI_BYTE, all, sizeof mine, MPI_BYTE, MPI_COMM_WORLD);

    pycoll_topology *found = NULL;
    pycoll_topology *expected = NULL;
    const char *result = "unknown";
    if (pycoll_topology_from_locations(all, size, &found) || pycoll_topology_parse(path, &expected))
        result = pycoll_last_error();
    else if (found)
        result = pycoll_topology_equal(found, expected) ? "same" : "different";
    pycoll_topology_free(found);
    pycoll_topology_free(expected);
    return result;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 1; i + 2 < argc; i += 3) {
        setenv("FAKE_MACHINE", argv[i], 1);
        setenv("FAKE_JOB", argv[i + 1], 1);
        const char *result = verdict(argv[i + 2]);
        if (rank == 0)
            printf("%s\n", result);
    }
    return MPI_Finalize();
}
