/* Every function of the pycoll.h beside this file, which is that of release 0.1 and never changes.
 * Run it on three ranks. It also prints the binary interface of the header that it was built with.
 */
#include <mpi.h>
#include <pycoll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            printf("line %d: %s\n", __LINE__, pycoll_last_error());                                \
            MPI_Abort(MPI_COMM_WORLD, 1);                                                          \
        }                                                                                          \
    } while (0)

#define FINISH(start) EXPECT((start) == PYCOLL_OK && pycoll_wait(request) == PYCOLL_OK)

static void print_interface(void) {
    const size_t numbers[] = {PYCOLL_OK,
                              PYCOLL_PENDING,
                              PYCOLL_ERR_ARGUMENT,
                              PYCOLL_ERR_TOPOLOGY,
                              PYCOLL_ERR_MISMATCH,
                              PYCOLL_ERR_TIMEOUT,
                              PYCOLL_ERR_PEER,
                              PYCOLL_ERR_MEMORY,
                              PYCOLL_ERR_MPI,
                              PYCOLL_BOOL,
                              PYCOLL_INT8,
                              PYCOLL_UINT8,
                              PYCOLL_INT16,
                              PYCOLL_UINT16,
                              PYCOLL_INT32,
                              PYCOLL_UINT32,
                              PYCOLL_INT64,
                              PYCOLL_UINT64,
                              PYCOLL_FLOAT16,
                              PYCOLL_BFLOAT16,
                              PYCOLL_FLOAT32,
                              PYCOLL_FLOAT64,
                              PYCOLL_COMPLEX64,
                              PYCOLL_COMPLEX128,
                              PYCOLL_SUM,
                              PYCOLL_AVG,
                              PYCOLL_PROD,
                              PYCOLL_MIN,
                              PYCOLL_MAX,
                              PYCOLL_BAND,
                              PYCOLL_BOR,
                              PYCOLL_BXOR,
                              PYCOLL_LAND,
                              PYCOLL_LOR,
                              PYCOLL_AUTO,
                              PYCOLL_RING,
                              PYCOLL_TORUS,
                              PYCOLL_SWING,
                              PYCOLL_MPI,
                              sizeof(pycoll_options),
                              offsetof(pycoll_options, topology),
                              offsetof(pycoll_options, profile),
                              offsetof(pycoll_options, name),
                              offsetof(pycoll_options, timeout_s),
                              offsetof(pycoll_options, chunk_bytes),
                              offsetof(pycoll_options, algorithm),
                              offsetof(pycoll_options, strict)};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        printf("%zu ", numbers[i]);
}

/* A read of the next byte is a segmentation fault, and the padding holds rubbish. */
static pycoll_options *options_at_the_end_of_memory(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    memset(pages, 0xff, page);
    pycoll_options *options = (pycoll_options *)(pages + page) - 1;
    options->topology = "3";
    options->profile = NULL;
    options->name = "released";
    options->timeout_s = 60;
    options->chunk_bytes = 64;
    options->algorithm = PYCOLL_RING;
    options->strict = true;
    return options;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm comm = MPI_COMM_WORLD;
    int rank;
    MPI_Comm_rank(comm, &rank);
    pycoll_group *group;
    pycoll_request *request;
    EXPECT(pycoll_group_create(&comm, options_at_the_end_of_memory(), &group) == PYCOLL_OK);

    double own[3] = {rank, 10 * rank, 100 * rank}, out[3];
    FINISH(pycoll_iallreduce(group, own, out, 3, PYCOLL_FLOAT64, PYCOLL_SUM, &request));
    EXPECT(out[0] == 3 && out[1] == 30 && out[2] == 300);
    FINISH(pycoll_ireduce_scatter(group, own, out, 1, PYCOLL_FLOAT64, PYCOLL_AVG, &request));
    EXPECT(out[0] == (rank == 0 ? 1 : rank == 1 ? 10 : 100));
    FINISH(pycoll_iallgather(group, own, out, 1, PYCOLL_FLOAT64, &request));
    EXPECT(out[0] == 0 && out[1] == 1 && out[2] == 2);
    FINISH(pycoll_ireduce(group, own, out, 3, PYCOLL_FLOAT64, PYCOLL_MAX, 1, &request));
    FINISH(pycoll_ibroadcast(group, out, 3, PYCOLL_FLOAT64, 1, &request));
    EXPECT(out[0] == 2 && out[1] == 20 && out[2] == 200);

    pycoll_status status = pycoll_ibarrier(group, &request);
    EXPECT(status == PYCOLL_OK);
    while ((status = pycoll_test(request)) == PYCOLL_PENDING) {
    }
    EXPECT(status == PYCOLL_OK);
    status = pycoll_iallreduce(group, own, out, 3, PYCOLL_FLOAT64, PYCOLL_BXOR, &request);
    EXPECT(status == PYCOLL_ERR_ARGUMENT && strstr(pycoll_last_error(), "bxor"));

    pycoll_group_free(group);
    pycoll_finalize();
    if (rank == 0) {
        print_interface();
        printf("all right\n");
    }
    return MPI_Finalize();
}
