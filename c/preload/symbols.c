/* The C functions of MPI that the drop-in library replaces. */
#include "preload/collectives.h"
#include "preload/world.h"

static int started(int code) {
    if (code == MPI_SUCCESS)
        pycoll_preload_start();
    return code;
}

int MPI_Init(int *argc, char ***argv) {
    return started(PMPI_Init(argc, argv));
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    return started(PMPI_Init_thread(argc, argv, required, provided));
}

int MPI_Comm_free(MPI_Comm *comm) {
    return pycoll_preload_free(comm, PMPI_Comm_free);
}

int MPI_Comm_disconnect(MPI_Comm *comm) {
    return pycoll_preload_free(comm, PMPI_Comm_disconnect);
}

#define MESSAGE(buffer, count, type) ((pycoll_mpi_message){(void *)(buffer), count, type})
#define ARRAY(numbers) {numbers, sizeof *(numbers)}
static const pycoll_mpi_parts even;

/* Define the collectives for one type of count: MPI 4 adds a second set, ending in _c. */
#define REPLACE_COLLECTIVES(suffix, count_type, displacement_type)                                 \
    int MPI_Allreduce##suffix(const void *sendbuf, void *recvbuf, count_type count,                \
                              MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {                   \
        int code = pycoll_preload_allreduce(sendbuf, MESSAGE(recvbuf, count, datatype), op, comm); \
        if (code == PYCOLL_NOT_OURS)                                                               \
            code = PMPI_Allreduce##suffix(sendbuf, recvbuf, count, datatype, op, comm);            \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Reduce##suffix(const void *sendbuf, void *recvbuf, count_type count,                   \
                           MPI_Datatype datatype, MPI_Op op, int root, MPI_Comm comm) {            \
        int code =                                                                                 \
            pycoll_preload_reduce(sendbuf, MESSAGE(recvbuf, count, datatype), op, root, comm);     \
        if (code == PYCOLL_NOT_OURS)                                                               \
            code = PMPI_Reduce##suffix(sendbuf, recvbuf, count, datatype, op, root, comm);         \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Reduce_scatter_block##suffix(const void *sendbuf, void *recvbuf, count_type recvcount, \
                                         MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {        \
        int code = pycoll_preload_reduce_scatter(sendbuf, MESSAGE(recvbuf, recvcount, datatype),   \
                                                 even, op, comm);                                  \
        if (code == PYCOLL_NOT_OURS)                                                               \
            code = PMPI_Reduce_scatter_block##suffix(sendbuf, recvbuf, recvcount, datatype, op,    \
                                                     comm);                                        \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Reduce_scatter##suffix(const void *sendbuf, void *recvbuf,                             \
                                   const count_type recvcounts[], MPI_Datatype datatype,           \
                                   MPI_Op op, MPI_Comm comm) {                                     \
        pycoll_mpi_parts parts = {.counts = ARRAY(recvcounts)};                                    \
        int code = pycoll_preload_reduce_scatter(sendbuf, MESSAGE(recvbuf, 0, datatype), parts,    \
                                                 op, comm);                                        \
        if (code == PYCOLL_NOT_OURS)                                                               \
            code = PMPI_Reduce_scatter##suffix(sendbuf, recvbuf, recvcounts, datatype, op, comm);  \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Allgather##suffix(const void *sendbuf, count_type sendcount, MPI_Datatype sendtype,    \
                              void *recvbuf, count_type recvcount, MPI_Datatype recvtype,          \
                              MPI_Comm comm) {                                                     \
        int code = pycoll_preload_allgather(MESSAGE(sendbuf, sendcount, sendtype),                 \
                                            MESSAGE(recvbuf, recvcount, recvtype), even, comm);    \
        if (code == PYCOLL_NOT_OURS)                                                               \
            code = PMPI_Allgather##suffix(sendbuf, sendcount, sendtype, recvbuf, recvcount,        \
                                          recvtype, comm);                                         \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Allgatherv##suffix(const void *sendbuf, count_type sendcount, MPI_Datatype sendtype,   \
                               void *recvbuf, const count_type recvcounts[],                       \
                               const displacement_type displs[], MPI_Datatype recvtype,            \
                               MPI_Comm comm) {                                                    \
        pycoll_mpi_parts parts = {ARRAY(recvcounts), ARRAY(displs)};                               \
        int code = PYCOLL_NOT_OURS;                                                                \
        if (displs)                                                                                \
            code = pycoll_preload_allgather(MESSAGE(sendbuf, sendcount, sendtype),                 \
                                            MESSAGE(recvbuf, 0, recvtype), parts, comm);           \
        if (code == PYCOLL_NOT_OURS)                                                               \
            code = PMPI_Allgatherv##suffix(sendbuf, sendcount, sendtype, recvbuf, recvcounts,      \
                                           displs, recvtype, comm);                                \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Bcast##suffix(void *buffer, count_type count, MPI_Datatype datatype, int root,         \
                          MPI_Comm comm) {                                                         \
        int code = pycoll_preload_broadcast(MESSAGE(buffer, count, datatype), root, comm);         \
        if (code == PYCOLL_NOT_OURS)                                                               \
            code = PMPI_Bcast##suffix(buffer, count, datatype, root, comm);                        \
        return code;                                                                               \
    }

REPLACE_COLLECTIVES(, int, int)
#if MPI_VERSION >= 4
REPLACE_COLLECTIVES(_c, MPI_Count, MPI_Aint)
#endif
