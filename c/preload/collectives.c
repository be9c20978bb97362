#include "preload/collectives.h"

#include "preload/datatypes.h"

#include <stdlib.h>
#include <string.h>

/* One call on its way through pycoll, with the memory that it borrows. */
typedef struct {
    pycoll_caller caller;
    pycoll_arguments arguments;
    char *copy;      /* the result, where the program's buffer cannot take it as it comes */
    size_t *offsets; /* of uneven parts */
} job;

static pycoll_status borrow_copy(job *work, size_t bytes) {
    work->copy = malloc(bytes > 0 ? bytes : 1);
    return work->copy ? PYCOLL_OK : pycoll_out_of_memory("a copy of a collective's result");
}

/* Run the call if it was `prepared`, and otherwise tell the ranks that wait for it why not. */
static pycoll_status run(job *work, pycoll_status prepared) {
    if (prepared != PYCOLL_OK) {
        pycoll_reject(work->caller.group, pycoll_last_error());
        return prepared;
    }
    pycoll_status status = pycoll_run(work->caller.group, &work->arguments);
    if (status != PYCOLL_OK)
        work->copy = NULL; /* a late message may still land in it */
    return status;
}

static int finish(job *work, pycoll_status status) {
    free(work->copy);
    free(work->offsets);
    return pycoll_preload_result(&work->caller, status);
}

static MPI_Count count_of(pycoll_mpi_message message, pycoll_mpi_parts parts, int rank) {
    return parts.counts.numbers ? pycoll_mpi_array_at(parts.counts, rank) : message.count;
}

/* The parts of a call, in bytes, if they lay one after another. */
typedef struct {
    size_t element_bytes, total_bytes, own_offset, own_bytes;
    MPI_Count largest_count;
    bool even;
} survey;

/* False if a count is negative or absurd. */
static bool survey_parts(const pycoll_caller *caller, pycoll_mpi_message message,
                         pycoll_mpi_parts parts, MPI_Count element_bytes, survey *found) {
    *found = (survey){.element_bytes = (size_t)element_bytes, .even = true};
    if (element_bytes < 0)
        return false;
    if (!parts.counts.numbers) {
        found->largest_count = message.count;
        return message.count >= 0 &&
               !__builtin_mul_overflow(message.count, element_bytes, &found->own_bytes) &&
               !__builtin_mul_overflow(found->own_bytes, caller->rank, &found->own_offset) &&
               !__builtin_mul_overflow(found->own_bytes, caller->size, &found->total_bytes);
    }
    for (int rank = 0; rank < caller->size; rank++) {
        MPI_Count count = count_of(message, parts, rank);
        size_t offset = found->total_bytes, bytes = 0;
        if (count < 0 || __builtin_mul_overflow(count, element_bytes, &bytes) ||
            __builtin_add_overflow(offset, bytes, &found->total_bytes))
            return false;
        found->even = found->even && (rank == 0 || count == found->largest_count);
        found->largest_count = count > found->largest_count ? count : found->largest_count;
        if (rank == caller->rank) {
            found->own_offset = offset;
            found->own_bytes = bytes;
        }
    }
    return true;
}

static pycoll_status describe_parts(job *work, pycoll_mpi_message message, pycoll_mpi_parts parts,
                                    const survey *found) {
    pycoll_call *call = &work->arguments.call;
    call->count =
        (size_t)found->largest_count * found->element_bytes / pycoll_dtype_bytes(call->dtype);
    if (found->even)
        return PYCOLL_OK;
    int size = work->caller.size;
    size_t *offsets = work->offsets = calloc((size_t)size + 1, sizeof *offsets);
    if (!offsets)
        return pycoll_out_of_memory("the offsets of uneven parts");
    for (int rank = 0; rank < size; rank++)
        offsets[rank + 1] =
            offsets[rank] + (size_t)count_of(message, parts, rank) * found->element_bytes;
    if (call->collective == PYCOLL_ALLGATHER)
        work->arguments.out_offsets = offsets;
    else
        work->arguments.in_offsets = offsets;
    return PYCOLL_OK;
}

/* ---- Reductions, whose type and op MPI requires to be the same on all ranks ---- */

static bool is_reduction(job *work, pycoll_mpi_message recv, MPI_Op op, MPI_Comm comm) {
    pycoll_call *call = &work->arguments.call;
    if (!pycoll_preload_caller(comm, &work->caller) ||
        !pycoll_reduction_from_mpi(recv.type, op, &call->dtype, &call->op))
        return false;
    work->caller.order_matters = !pycoll_op_is_associative(call->dtype, call->op);
    return true;
}

static bool can_receive(const void *send, const void *recv) {
    return send && recv && send != recv && recv != MPI_IN_PLACE;
}

static int reduce_whole(job *work, const void *send, pycoll_mpi_message recv, bool receives) {
    pycoll_call *call = &work->arguments.call;
    call->count = (size_t)recv.count;
    if (recv.count < 0 || pycoll_preload_is_short(&work->caller, pycoll_call_bytes(call)) ||
        !(receives ? can_receive(send, recv.buffer) : send && send != MPI_IN_PLACE))
        return PYCOLL_NOT_OURS;
    int code = pycoll_preload_group(&work->caller, pycoll_call_bytes(call));
    if (code != MPI_SUCCESS)
        return code;
    work->arguments.in = send == MPI_IN_PLACE ? recv.buffer : send;
    work->arguments.out = receives ? recv.buffer : NULL;
    return finish(work, run(work, PYCOLL_OK));
}

int pycoll_preload_allreduce(const void *send, pycoll_mpi_message recv, MPI_Op op, MPI_Comm comm) {
    job work = {.arguments.call.collective = PYCOLL_ALLREDUCE};
    return is_reduction(&work, recv, op, comm) ? reduce_whole(&work, send, recv, true)
                                               : PYCOLL_NOT_OURS;
}

int pycoll_preload_reduce(const void *send, pycoll_mpi_message recv, MPI_Op op, int root,
                          MPI_Comm comm) {
    job work = {.arguments.call = {.collective = PYCOLL_REDUCE, .root = root}};
    if (!is_reduction(&work, recv, op, comm) || root < 0 || root >= work.caller.size)
        return PYCOLL_NOT_OURS;
    return reduce_whole(&work, send, recv, root == work.caller.rank);
}

int pycoll_preload_reduce_scatter(const void *send, pycoll_mpi_message recv, pycoll_mpi_parts parts,
                                  MPI_Op op, MPI_Comm comm) {
    job work = {.arguments.call.collective = PYCOLL_REDUCE_SCATTER};
    survey found;
    if (!is_reduction(&work, recv, op, comm) ||
        !survey_parts(&work.caller, recv, parts, pycoll_type_bytes(recv.type), &found) ||
        pycoll_preload_is_short(&work.caller, found.total_bytes))
        return PYCOLL_NOT_OURS;
    bool in_place = send == MPI_IN_PLACE;
    if (in_place || found.own_bytes > 0 ? !can_receive(send, recv.buffer) : !send)
        return PYCOLL_NOT_OURS;
    int code = pycoll_preload_group(&work.caller, found.total_bytes);
    if (code != MPI_SUCCESS)
        return code;

    /* In place, the result goes to the front, where others may still be reading their parts; and
     * nothing else may change, not even this rank's own part. */
    pycoll_status status = describe_parts(&work, recv, parts, &found);
    if (status == PYCOLL_OK && in_place && found.own_offset > 0)
        status = borrow_copy(&work, found.own_bytes);
    work.arguments.in = in_place ? recv.buffer : send;
    work.arguments.out = work.copy ? work.copy : recv.buffer;
    status = run(&work, status);
    if (status == PYCOLL_OK && work.copy)
        memcpy(recv.buffer, work.copy, found.own_bytes);
    return finish(&work, status);
}

/* ---- Calls that only move data, of which ranks share nothing but the sizes ---- */

int pycoll_preload_broadcast(pycoll_mpi_message message, int root, MPI_Comm comm) {
    job work = {.arguments.call = {PYCOLL_BROADCAST, PYCOLL_UINT8, .root = root}};
    if (!pycoll_preload_caller(comm, &work.caller) || root < 0 || root >= work.caller.size)
        return PYCOLL_NOT_OURS;
    MPI_Count packed_bytes = pycoll_packed_bytes(message.count, pycoll_type_bytes(message.type));
    size_t bytes = work.arguments.call.count = (size_t)packed_bytes;
    if (packed_bytes < 0 || pycoll_preload_is_short(&work.caller, bytes) ||
        !pycoll_message_is_valid(message))
        return PYCOLL_NOT_OURS;
    int code = pycoll_preload_group(&work.caller, bytes);
    if (code != MPI_SUCCESS)
        return code;

    bool sends = root == work.caller.rank;
    pycoll_status status =
        pycoll_type_is_plain(message.type) ? PYCOLL_OK : borrow_copy(&work, bytes);
    if (work.copy && sends)
        status = pycoll_pack(message, work.copy, bytes);
    work.arguments.out = work.copy ? work.copy : message.buffer;
    status = run(&work, status);
    if (status == PYCOLL_OK && work.copy && !sends)
        status = pycoll_unpack(work.copy, bytes, message);
    return finish(&work, status);
}

static pycoll_mpi_message part_of(pycoll_mpi_message whole, pycoll_mpi_parts parts, int rank) {
    MPI_Count displacement = parts.displacements.numbers
                                 ? pycoll_mpi_array_at(parts.displacements, rank)
                                 : rank * whole.count;
    return pycoll_message_part(whole, displacement, count_of(whole, parts, rank));
}

/* Where the parts lie as bare bytes, one after another, or NULL if they do not. */
static char *plain_array(pycoll_mpi_message whole, pycoll_mpi_parts parts, int ranks) {
    if (!pycoll_type_is_plain(whole.type))
        return NULL;
    if (!parts.displacements.numbers)
        return whole.buffer;
    char *first = NULL;
    MPI_Count next = 0;
    for (int rank = 0; rank < ranks; rank++) {
        MPI_Count count = count_of(whole, parts, rank);
        MPI_Count displacement = pycoll_mpi_array_at(parts.displacements, rank);
        if (count == 0)
            continue;
        if (first && displacement != next)
            return NULL;
        first = first ? first : part_of(whole, parts, rank).buffer;
        next = displacement + count;
    }
    return first;
}

/* MPI does not always notice that a rank sends more or less than the others receive, and they are
 * already on their way here. If all ranks err, they meet in this barrier and MPI has its say. */
static int send_size_is_wrong(job *work, MPI_Count sent_bytes, size_t expected_bytes) {
    work->arguments.call = (pycoll_call){.collective = PYCOLL_BARRIER};
    pycoll_status status = run(work, PYCOLL_OK);
    if (status == PYCOLL_OK)
        return PYCOLL_NOT_OURS;
    return finish(work, pycoll_fail(status,
                                    "rank %d gives %lld bytes to an allgather that takes %zu from "
                                    "it. Make its send count and type match the receiving ones.",
                                    work->caller.rank, (long long)sent_bytes, expected_bytes));
}

static int gather_parts(job *work, pycoll_mpi_message send, pycoll_mpi_message recv,
                        pycoll_mpi_parts parts, const survey *found) {
    char *all = plain_array(recv, parts, work->caller.size);
    pycoll_status status = describe_parts(work, recv, parts, found);
    if (status == PYCOLL_OK && !all) {
        status = borrow_copy(work, found->total_bytes);
        all = work->copy;
    }
    bool in_place = send.buffer == MPI_IN_PLACE;
    if (in_place)
        send = part_of(recv, parts, work->caller.rank);
    work->arguments.in = send.buffer;
    work->arguments.out = all;
    if (status == PYCOLL_OK && (found->own_bytes == 0 || !pycoll_type_is_plain(send.type))) {
        work->arguments.in = all + found->own_offset;
        status = pycoll_pack(send, all + found->own_offset, found->own_bytes);
    }

    status = run(work, status);
    for (int rank = 0; rank < work->caller.size && work->copy && status == PYCOLL_OK; rank++) {
        pycoll_mpi_message part = part_of(recv, parts, rank);
        size_t bytes = (size_t)part.count * found->element_bytes;
        if (!in_place || rank != work->caller.rank)
            status = pycoll_unpack(all, bytes, part);
        all += bytes;
    }
    return finish(work, status);
}

int pycoll_preload_allgather(pycoll_mpi_message send, pycoll_mpi_message recv,
                             pycoll_mpi_parts parts, MPI_Comm comm) {
    job work = {.arguments.call = {PYCOLL_ALLGATHER, PYCOLL_UINT8}};
    survey found;
    if (!pycoll_preload_caller(comm, &work.caller) ||
        !survey_parts(&work.caller, recv, parts, pycoll_type_bytes(recv.type), &found) ||
        pycoll_preload_is_short(&work.caller, found.total_bytes) ||
        pycoll_packed_bytes(found.largest_count, (MPI_Count)found.element_bytes) < 0 ||
        !pycoll_message_is_valid((pycoll_mpi_message){recv.buffer, found.largest_count, recv.type}))
        return PYCOLL_NOT_OURS;
    MPI_Count sent_bytes = (MPI_Count)found.own_bytes;
    if (send.buffer != MPI_IN_PLACE) {
        /* Some MPI libraries let the type of an empty message be anything. */
        sent_bytes = send.count ? pycoll_packed_bytes(send.count, pycoll_type_bytes(send.type)) : 0;
        if (sent_bytes < 0 || (sent_bytes > 0 && !pycoll_message_is_valid(send)))
            return PYCOLL_NOT_OURS;
    }
    int code = pycoll_preload_group(&work.caller, found.total_bytes);
    if (code != MPI_SUCCESS)
        return code;
    return (size_t)sent_bytes == found.own_bytes
               ? gather_parts(&work, send, recv, parts, &found)
               : send_size_is_wrong(&work, sent_bytes, found.own_bytes);
}
