/* An MPI program that knows nothing of pycoll. It makes 8 large calls and checks each result. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 30011 };

static void expect(const char *call, const double *got, int count, int first, double scale) {
    for (int i = 0; i < count; i++)
        if (got[i] != (first + i) * scale) {
            printf("%s: element %d is %g, not %g\n", call, i, got[i], (first + i) * scale);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks;
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);

    int total = COUNT * ranks, first = COUNT * rank;
    size_t bytes = total * sizeof(double);
    double *in = malloc(bytes), *out = malloc(bytes), scale = (1 << ranks) - 1;
    int *counts = malloc(ranks * sizeof(int));
    for (int i = 0; i < total; i++)
        in[i] = (double)i * (1 << rank);
    for (int i = 0; i < ranks; i++)
        counts[i] = COUNT;

    for (int in_place = 0; in_place < 2; in_place++) {
        const void *send = in_place ? MPI_IN_PLACE : in;

        MPI_Allreduce(send, memcpy(out, in, bytes), total, MPI_DOUBLE, MPI_SUM, comm);
        expect("allreduce", out, total, 0, scale);

        MPI_Reduce_scatter_block(send, memcpy(out, in, bytes), COUNT, MPI_DOUBLE, MPI_SUM, comm);
        expect("reduce_scatter_block", out, COUNT, first, scale);

        MPI_Reduce_scatter(send, memcpy(out, in, bytes), counts, MPI_DOUBLE, MPI_SUM, comm);
        expect("reduce_scatter", out, COUNT, first, scale);

        static double block[COUNT];
        memset(out, 0, bytes);
        for (int i = 0; i < COUNT; i++)
            block[i] = out[first + i] = first + i;
        MPI_Allgather(in_place ? MPI_IN_PLACE : block, COUNT, MPI_DOUBLE, out, COUNT, MPI_DOUBLE,
                      comm);
        expect("allgather", out, total, 0, 1);
    }

    free(in);
    free(out);
    free(counts);
    MPI_Finalize();
    return 0;
}
