/* A sum over all ranks through the C API.
 *
 *     mpicc allreduce.c $(pkg-config --cflags --libs pycoll) -o allreduce
 *     PYCOLL_TOPOLOGY=2x2 mpiexec -n 4 ./allreduce */
#include <mpi.h>
#include <pycoll.h>
#include <stdio.h>

enum { COUNT = 100000 };

static void check(pycoll_status status) {
    if (status != PYCOLL_OK) {
        (void)fprintf(stderr, "%s\n", pycoll_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm comm = MPI_COMM_WORLD;
    int rank, ranks;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);

    static double values[COUNT];
    for (int i = 0; i < COUNT; i++)
        values[i] = (double)i * (rank + 1);

    pycoll_group *group;
    pycoll_request *request;
    check(pycoll_group_create(&comm, &(pycoll_options){.name = "example"}, &group));
    check(pycoll_iallreduce(group, values, values, COUNT, PYCOLL_FLOAT64, PYCOLL_SUM, &request));
    check(pycoll_wait(request));
    pycoll_group_free(group);

    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += values[i] != (double)i * ranks * (ranks + 1) / 2;
    printf("rank %d: %d of %d sums are wrong\n", rank, wrong, COUNT);

    pycoll_finalize();
    MPI_Finalize();
    return wrong != 0;
}
