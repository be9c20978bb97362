/* The MPI collectives that pycoll replaces.
 *
 * Whether a call is ours depends only on what MPI requires to be equal on all ranks, so that all
 * decide alike. The exception is an erroneous argument, which goes to MPI to be reported. */
#include "api/engine.h"
#include "kernels/kernels.h"
#include "preload/datatypes.h"
#include "preload/groups.h"
#include "support/report.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_OURS = -1 }; /* no MPI error code is negative */

static bool buffers_are_valid(const void *send, const void *recv) {
    return send && recv && send != recv && recv != MPI_IN_PLACE;
}

/* What to return when there is no group for a call. */
static int decline(MPI_Comm comm, pycoll_status status) {
    return status == PYCOLL_OK ? NOT_OURS : pycoll_preload_result(comm, status);
}

static size_t rank_in(MPI_Comm comm) {
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);
    return (size_t)rank;
}

static int allreduce(const void *send, void *recv, MPI_Count count, MPI_Datatype type, MPI_Op op,
                     MPI_Comm comm) {
    pycoll_call call = {.collective = PYCOLL_ALLREDUCE, .count = (size_t)count};
    if (count <= 0 || !buffers_are_valid(send, recv) || !pycoll_preload_ranks(comm) ||
        !pycoll_reduction_from_mpi(type, op, &call.dtype, &call.op))
        return NOT_OURS;

    pycoll_group *group;
    pycoll_status status = pycoll_preload_group(comm, pycoll_call_bytes(&call), &group);
    if (!group)
        return decline(comm, status);
    status = pycoll_run(
        group,
        &(pycoll_arguments){.call = call, .in = send == MPI_IN_PLACE ? recv : send, .out = recv});
    return pycoll_preload_result(comm, status);
}

static int reduce_scatter(const void *send, void *recv, MPI_Count count, MPI_Datatype type,
                          MPI_Op op, MPI_Comm comm) {
    pycoll_call call = {.collective = PYCOLL_REDUCE_SCATTER, .count = (size_t)count};
    size_t ranks = (size_t)pycoll_preload_ranks(comm);
    if (count <= 0 || !buffers_are_valid(send, recv) || !ranks ||
        !pycoll_reduction_from_mpi(type, op, &call.dtype, &call.op))
        return NOT_OURS;

    size_t block_bytes = pycoll_call_bytes(&call);
    pycoll_group *group;
    pycoll_status status = pycoll_preload_group(comm, ranks * block_bytes, &group);
    if (!group)
        return decline(comm, status);

    /* In place, pycoll leaves the result in this rank's block, and MPI wants it in the first. */
    bool in_place = send == MPI_IN_PLACE;
    void *out = in_place ? (char *)recv + rank_in(comm) * block_bytes : recv;
    status = pycoll_run(
        group, &(pycoll_arguments){.call = call, .in = in_place ? recv : send, .out = out});
    if (status == PYCOLL_OK && out != recv)
        memcpy(recv, out, block_bytes);
    return pycoll_preload_result(comm, status);
}

/* `count` elements of `type`: one rank's block of an allgather. */
typedef struct {
    MPI_Count count;
    MPI_Datatype type;
} layout;

/* -1 if the layout is erroneous, or too large for MPI_Pack. */
static MPI_Count bytes_of(layout block) {
    MPI_Count size = 0;
    if (block.count < 0 || block.count > INT_MAX || block.type == MPI_DATATYPE_NULL ||
        PMPI_Type_size_x(block.type, &size) != MPI_SUCCESS || size < 0 || size > INT_MAX)
        return -1;
    return block.count * size <= INT_MAX ? block.count * size : -1;
}

/* Among machines of one kind, the packed form is the bare bytes, as a plain type holds them. */
static pycoll_status pack(const void *from, layout block, void *to, int bytes, MPI_Comm comm) {
    int position = 0;
    if (PMPI_Pack(from, (int)block.count, block.type, to, bytes, &position, comm) != MPI_SUCCESS)
        return pycoll_fail(PYCOLL_ERR_MPI, "MPI_Pack refused the datatype of an allgather.");
    return PYCOLL_OK;
}

static pycoll_status unpack(const void *from, int bytes, void *to, layout block, MPI_Comm comm) {
    int position = 0;
    if (PMPI_Unpack(from, bytes, &position, to, (int)block.count, block.type, comm) != MPI_SUCCESS)
        return pycoll_fail(PYCOLL_ERR_MPI, "MPI_Unpack refused the datatype of an allgather.");
    return PYCOLL_OK;
}

/* Integer arithmetic, since `buffer` may be MPI_BOTTOM, which is null. */
static void *block_at(void *buffer, layout block, size_t index) {
    MPI_Aint lower_bound = 0, extent = 0;
    PMPI_Type_get_extent(block.type, &lower_bound, &extent);
    MPI_Aint offset = (MPI_Aint)index * (MPI_Aint)block.count * extent;
    return (void *)((MPI_Aint)buffer + offset); // NOLINT(performance-no-int-to-ptr)
}

/* Gather every rank's `bytes` into the plain array `all`. */
static pycoll_status gather_bytes(pycoll_group *group, const void *send, layout sent, char *all,
                                  int bytes, MPI_Comm comm) {
    pycoll_status status = PYCOLL_OK;
    pycoll_call call = {PYCOLL_ALLGATHER, PYCOLL_UINT8, .count = (size_t)bytes};
    if (!pycoll_type_is_plain(sent.type)) {
        char *mine = all + rank_in(comm) * (size_t)bytes;
        status = pack(send, sent, mine, bytes, comm);
        send = mine;
    }
    return status == PYCOLL_OK
               ? pycoll_run(group, &(pycoll_arguments){.call = call, .in = send, .out = all})
               : status;
}

static pycoll_status gather_and_unpack(pycoll_group *group, const void *send, layout sent,
                                       void *recv, layout received, int bytes, MPI_Comm comm) {
    size_t ranks = (size_t)pycoll_preload_ranks(comm);
    char *all = malloc(ranks * (size_t)bytes);
    if (!all)
        return pycoll_out_of_memory("an allgather into a derived datatype");
    pycoll_status status = gather_bytes(group, send, sent, all, bytes, comm);
    if (status != PYCOLL_OK)
        return status; // NOLINT(clang-analyzer-unix.Malloc): a late message may still land in it
    for (size_t rank = 0; rank < ranks && status == PYCOLL_OK; rank++)
        status = unpack(all + rank * (size_t)bytes, bytes, block_at(recv, received, rank), received,
                        comm);
    free(all);
    return status;
}

/* Ranks may describe the same data with different datatypes, and a rank knows only its own. So the
 * decision rests on the size alone, and derived types are packed here, not left to MPI. */
static int allgather(const void *send, layout sent, void *recv, layout received, MPI_Comm comm) {
    size_t ranks = (size_t)pycoll_preload_ranks(comm);
    MPI_Count bytes = ranks ? bytes_of(received) : -1;
    if (bytes <= 0 || recv == MPI_IN_PLACE || (send != MPI_IN_PLACE && bytes_of(sent) != bytes))
        return NOT_OURS;
    bool plain = pycoll_type_is_plain(received.type);
    if ((plain && !recv) || (!send && pycoll_type_is_plain(sent.type)))
        return NOT_OURS;

    pycoll_group *group;
    pycoll_status status = pycoll_preload_group(comm, ranks * (size_t)bytes, &group);
    if (!group)
        return decline(comm, status);
    if (send == MPI_IN_PLACE) {
        send = block_at(recv, received, rank_in(comm));
        sent = received;
    }
    status = plain ? gather_bytes(group, send, sent, recv, (int)bytes, comm)
                   : gather_and_unpack(group, send, sent, recv, received, (int)bytes, comm);
    return pycoll_preload_result(comm, status);
}

/* Define the four functions for one type of count: MPI 4 adds a second set, ending in _c. */
#define REPLACE_COLLECTIVES(suffix, count_type)                                                    \
    int MPI_Allreduce##suffix(const void *sendbuf, void *recvbuf, count_type count,                \
                              MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {                   \
        int code = allreduce(sendbuf, recvbuf, count, datatype, op, comm);                         \
        if (code == NOT_OURS)                                                                      \
            code = PMPI_Allreduce##suffix(sendbuf, recvbuf, count, datatype, op, comm);            \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Reduce_scatter_block##suffix(const void *sendbuf, void *recvbuf, count_type recvcount, \
                                         MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {        \
        int code = reduce_scatter(sendbuf, recvbuf, recvcount, datatype, op, comm);                \
        if (code == NOT_OURS)                                                                      \
            code = PMPI_Reduce_scatter_block##suffix(sendbuf, recvbuf, recvcount, datatype, op,    \
                                                     comm);                                        \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Reduce_scatter##suffix(const void *sendbuf, void *recvbuf,                             \
                                   const count_type recvcounts[], MPI_Datatype datatype,           \
                                   MPI_Op op, MPI_Comm comm) {                                     \
        int ranks = recvcounts ? pycoll_preload_ranks(comm) : 0;                                   \
        bool equal = ranks > 0;                                                                    \
        for (int rank = 1; rank < ranks && equal; rank++)                                          \
            equal = recvcounts[rank] == recvcounts[0];                                             \
        int code = equal ? reduce_scatter(sendbuf, recvbuf, recvcounts[0], datatype, op, comm)     \
                         : NOT_OURS;                                                               \
        if (code == NOT_OURS)                                                                      \
            code = PMPI_Reduce_scatter##suffix(sendbuf, recvbuf, recvcounts, datatype, op, comm);  \
        return code;                                                                               \
    }                                                                                              \
                                                                                                   \
    int MPI_Allgather##suffix(const void *sendbuf, count_type sendcount, MPI_Datatype sendtype,    \
                              void *recvbuf, count_type recvcount, MPI_Datatype recvtype,          \
                              MPI_Comm comm) {                                                     \
        int code = allgather(sendbuf, (layout){sendcount, sendtype}, recvbuf,                      \
                             (layout){recvcount, recvtype}, comm);                                 \
        if (code == NOT_OURS)                                                                      \
            code = PMPI_Allgather##suffix(sendbuf, sendcount, sendtype, recvbuf, recvcount,        \
                                          recvtype, comm);                                         \
        return code;                                                                               \
    }

REPLACE_COLLECTIVES(, int)
#if MPI_VERSION >= 4
REPLACE_COLLECTIVES(_c, MPI_Count)
#endif
