/* An MPI program that knows nothing of pycoll. It makes 15 large calls and checks each result. */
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

/* A profiling layer of the program's own, which must see none of pycoll's messages. */
int MPI_Isend(const void *buf, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request) {
    puts("the program's own MPI_Isend was called");
    MPI_Abort(MPI_COMM_WORLD, 1);
    return PMPI_Isend(buf, count, type, to, tag, comm, request);
}

/* Libraries clean up like this, at the start of MPI_Finalize. */
static int last_words(MPI_Comm self, int key, void *value, void *extra) {
    static double ramp[COUNT];
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < COUNT; i++)
        ramp[i] = rank == 1 ? i : -1;
    MPI_Bcast(ramp, COUNT, MPI_DOUBLE, 1, MPI_COMM_WORLD);
    expect("bcast", ramp, COUNT, 0, 1);
    return MPI_SUCCESS;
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
    int counts[ranks], uneven[ranks], starts[ranks], key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_words, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    for (int i = 0; i < total; i++)
        in[i] = (double)i * (1 << rank);
    for (int i = 0; i < ranks; i++) {
        counts[i] = COUNT;
        uneven[i] = COUNT - 1000 * i;
        starts[i] = i ? starts[i - 1] + uneven[i - 1] : 0;
    }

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

        int root = in_place ? 0 : 1; /* MPICH 4.0 itself crashes in place at any other root */
        MPI_Reduce(rank == root ? send : in, memcpy(out, in, bytes), total, MPI_DOUBLE, MPI_SUM,
                   root, comm);
        expect("reduce", out, total, 0, rank == root ? scale : 1 << rank);

        MPI_Reduce_scatter(send, memcpy(out, in, bytes), uneven, MPI_DOUBLE, MPI_SUM, comm);
        expect("uneven reduce_scatter", out, uneven[rank], starts[rank], scale);

        memcpy(block, out, uneven[rank] * sizeof(double));
        memcpy((double *)memset(out, 0, bytes) + starts[rank], block,
               uneven[rank] * sizeof(double));
        MPI_Allgatherv(in_place ? MPI_IN_PLACE : block, uneven[rank], MPI_DOUBLE, out, uneven,
                       starts, MPI_DOUBLE, comm);
        expect("allgatherv", out, starts[ranks - 1] + uneven[ranks - 1], 0, scale);
    }

    free(in);
    free(out);
    MPI_Finalize();
    return 0;
}
