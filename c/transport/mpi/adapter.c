/* The MPI adapter. It is built either against mpi.h (PYCOLL_MPI_H), or once for each kind of handle
 * (PYCOLL_INTEGER_HANDLES or not), and then finds its functions at run time. */
#include "transport/mpi/adapter.h"

#include "support/report.h"

#include <string.h>

#ifdef PYCOLL_MPI_H
#include <mpi.h>

#define ADAPTER static const pycoll_adapter adapter
/* a program's own wrappers of MPI's functions must not see the drop-in library's calls */
#define CALL(name) PMPI_##name
#else
#include <dlfcn.h>

#ifdef PYCOLL_INTEGER_HANDLES
#define ADAPTER const pycoll_adapter pycoll_integer_adapter
typedef unsigned handle;
#else
#define ADAPTER const pycoll_adapter pycoll_pointer_adapter
typedef void *handle;
#endif
#define CALL(name) found.name

typedef handle MPI_Comm, MPI_Request, MPI_Datatype, MPI_Op, MPI_Errhandler;
typedef struct {
    long long opaque[8]; /* room for any library's status */
} MPI_Status;
typedef int copy_function(MPI_Comm, int, void *, void *, void *, int *);
typedef int delete_function(MPI_Comm, int, void *, void *);

enum { MPI_MAX_ERROR_STRING = 1024 };

#define FUNCTIONS(F)                                                                               \
    F(Comm_rank, MPI_Comm, int *)                                                                  \
    F(Comm_size, MPI_Comm, int *)                                                                  \
    F(Comm_idup, MPI_Comm, MPI_Comm *, MPI_Request *)                                              \
    F(Comm_set_errhandler, MPI_Comm, MPI_Errhandler)                                               \
    F(Comm_free, MPI_Comm *)                                                                       \
    F(Isend, const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *)                   \
    F(Irecv, void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *)                         \
    F(Issend, const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *)                  \
    F(Iprobe, int, int, MPI_Comm, int *, MPI_Status *)                                             \
    F(Get_count, const MPI_Status *, MPI_Datatype, int *)                                          \
    F(Comm_create_keyval, copy_function *, delete_function *, int *, void *)                       \
    F(Comm_get_attr, MPI_Comm, int, void *, int *)                                                 \
    F(Comm_set_attr, MPI_Comm, int, void *)                                                        \
    F(Iallreduce, const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm, MPI_Request *)        \
    F(Test, MPI_Request *, int *, MPI_Status *)                                                    \
    F(Testsome, int, MPI_Request *, int *, int *, MPI_Status *)                                    \
    F(Cancel, MPI_Request *)                                                                       \
    F(Error_string, int, char *, int *)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
static struct {
    FUNCTIONS(DECLARE)
} found;

static const char *resolve(void *library) {
#define LOOK_UP(name, ...)                                                                         \
    *(void **)&found.name = dlsym(library, "MPI_" #name);                                          \
    if (!found.name)                                                                               \
        return "MPI_" #name;
    FUNCTIONS(LOOK_UP)
    return NULL;
}
#endif

/* NOLINTBEGIN(performance-no-int-to-ptr): handles travel as integers. */

static pycoll_handle read_comm(const void *comm) {
    return (pycoll_handle) * (const MPI_Comm *)comm;
}

static int started(int code, const MPI_Request *own, pycoll_handle *request) {
    *request = code == 0 && *own != (MPI_Request)pycoll_abi.request_null ? (pycoll_handle)*own : 0;
    return code;
}

static int place(pycoll_handle comm, int *rank, int *size) {
    int code = CALL(Comm_rank)((MPI_Comm)comm, rank);
    return code ? code : CALL(Comm_size)((MPI_Comm)comm, size);
}

static int idup(pycoll_handle comm, void *duplicate, pycoll_handle *request) {
    MPI_Request own;
    return started(CALL(Comm_idup)((MPI_Comm)comm, duplicate, &own), &own, request);
}

static int return_errors(pycoll_handle comm) {
    return CALL(Comm_set_errhandler)((MPI_Comm)comm, (MPI_Errhandler)pycoll_abi.errors_return);
}

static int free_comm(pycoll_handle comm) {
    MPI_Comm own = (MPI_Comm)comm;
    return CALL(Comm_free)(&own);
}

static int never_copy(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *copied) {
    (void)comm, (void)key, (void)extra, (void)value, (void)copy;
    *copied = 0;
    return 0;
}

static int forget(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    return 0;
}

static int count_call(pycoll_handle comm, int *earlier) {
    static bool has_key;
    static int key;
    void *count = NULL;
    int known = 0, code = has_key ? 0 : CALL(Comm_create_keyval)(never_copy, forget, &key, NULL);
    has_key = code == 0;
    if (code == 0)
        code = CALL(Comm_get_attr)((MPI_Comm)comm, key, (void *)&count, &known);
    *earlier = known ? (int)(intptr_t)count : 0;
    return code ? code : CALL(Comm_set_attr)((MPI_Comm)comm, key, (void *)((intptr_t)*earlier + 1));
}

static int isend(const void *data, size_t bytes, int peer, int tag, pycoll_handle comm,
                 bool synchronous, pycoll_handle *request) {
    MPI_Datatype byte = (MPI_Datatype)pycoll_abi.byte;
    MPI_Request own;
    return started(synchronous
                       ? CALL(Issend)(data, (int)bytes, byte, peer, tag, (MPI_Comm)comm, &own)
                       : CALL(Isend)(data, (int)bytes, byte, peer, tag, (MPI_Comm)comm, &own),
                   &own, request);
}

static int irecv(void *data, size_t bytes, int peer, int tag, pycoll_handle comm,
                 pycoll_handle *request) {
    MPI_Request own;
    return started(CALL(Irecv)(data, (int)bytes, (MPI_Datatype)pycoll_abi.byte, peer, tag,
                               (MPI_Comm)comm, &own),
                   &own, request);
}

/* A field of one of an array of statuses, whose layout only the library knows. */
static int status_field(const MPI_Status *statuses, int index, size_t offset) {
    int field;
    memcpy(&field, (const char *)statuses + (size_t)index * pycoll_abi.status_bytes + offset,
           sizeof field);
    return field;
}

static int probe(int tag, pycoll_handle comm, int *source) {
    MPI_Status status;
    int waits = 0, bytes = -1;
    if (CALL(Iprobe)(pycoll_abi.any_source, tag, (MPI_Comm)comm, &waits, &status) == 0 && waits) {
        *source = status_field(&status, 0, pycoll_abi.status_source_offset);
        CALL(Get_count)(&status, (MPI_Datatype)pycoll_abi.byte, &bytes);
    }
    return bytes;
}

static int iallreduce(const void *in, void *out, size_t count, pycoll_dtype dtype, pycoll_op op,
                      pycoll_handle comm, pycoll_handle *request) {
    MPI_Request own;
    return started(CALL(Iallreduce)(in, out, (int)count, (MPI_Datatype)pycoll_abi.dtype[dtype],
                                    (MPI_Op)pycoll_abi.op[op], (MPI_Comm)comm, &own),
                   &own, request);
}

/* Open MPI's Testsome reports what its own polling has completed only in the next call. */
static int complete_one(pycoll_handle *request) {
    MPI_Request own = (MPI_Request)*request;
    MPI_Status status;
    int completed = 0, code = CALL(Test)(&own, &completed, &status);
    if (own == (MPI_Request)pycoll_abi.request_null)
        *request = 0;
    return code;
}

static int complete(pycoll_handle *requests, int count) {
    if (count == 1)
        return complete_one(requests);
    MPI_Request own[PYCOLL_POLLED_AT_ONCE];
    MPI_Status statuses[PYCOLL_POLLED_AT_ONCE];
    int indices[PYCOLL_POLLED_AT_ONCE], completed = 0;

    for (int at = 0; at < count; at++)
        own[at] = (MPI_Request)requests[at];
    int code = CALL(Testsome)(count, own, &completed, indices, statuses);
    for (int at = 0; at < count; at++)
        if (own[at] == (MPI_Request)pycoll_abi.request_null)
            requests[at] = 0;
    /* The code itself only says that the cause is in a status. */
    for (int at = 0; code != 0 && at < completed; at++)
        if (status_field(statuses, at, pycoll_abi.status_error_offset) != 0)
            return status_field(statuses, at, pycoll_abi.status_error_offset);
    return code;
}

static int cancel(pycoll_handle request) {
    MPI_Request own = (MPI_Request)request;
    return CALL(Cancel)(&own);
}

/* NOLINTEND(performance-no-int-to-ptr) */

static const char *explain(int code) {
    static _Thread_local char text[MPI_MAX_ERROR_STRING];
    int length;
    return CALL(Error_string)(code, text, &length) == 0 ? text : "an unknown error";
}

ADAPTER = {
#ifndef PYCOLL_MPI_H
    .resolve = resolve,
#endif
    .read_comm = read_comm,
    .place = place,
    .idup = idup,
    .return_errors = return_errors,
    .free_comm = free_comm,
    .count_call = count_call,
    .isend = isend,
    .irecv = irecv,
    .probe = probe,
    .iallreduce = iallreduce,
    .complete = complete,
    .cancel = cancel,
    .explain = explain,
};

#ifdef PYCOLL_MPI_H
const pycoll_adapter *pycoll_mpi;

pycoll_status pycoll_mpi_ready(void) {
    int running, level, has_bound, *tag_ub;
    if (pycoll_mpi)
        return PYCOLL_OK;
    if (CALL(Initialized)(&running) != MPI_SUCCESS || !running)
        return pycoll_fail(PYCOLL_ERR_MPI, "MPI is not running. Call MPI_Init first.");

    CALL(Query_thread)(&level);
    CALL(Comm_get_attr)(MPI_COMM_WORLD, MPI_TAG_UB, (void *)&tag_ub, &has_bound);
    pycoll_abi = (pycoll_mpi_abi){
        .handle_bytes = sizeof(MPI_Comm),
        .status_bytes = sizeof(MPI_Status),
        .status_source_offset = offsetof(MPI_Status, MPI_SOURCE),
        .status_error_offset = offsetof(MPI_Status, MPI_ERROR),
        .request_null = (pycoll_handle)MPI_REQUEST_NULL,
        .errors_return = (pycoll_handle)MPI_ERRORS_RETURN,
        .byte = (pycoll_handle)MPI_BYTE,
        .dtype = {[PYCOLL_INT32] = (pycoll_handle)MPI_INT32_T,
                  [PYCOLL_INT64] = (pycoll_handle)MPI_INT64_T,
                  [PYCOLL_FLOAT32] = (pycoll_handle)MPI_FLOAT,
                  [PYCOLL_FLOAT64] = (pycoll_handle)MPI_DOUBLE},
        .op = {[PYCOLL_SUM] = (pycoll_handle)MPI_SUM,
               [PYCOLL_PROD] = (pycoll_handle)MPI_PROD,
               [PYCOLL_MIN] = (pycoll_handle)MPI_MIN,
               [PYCOLL_MAX] = (pycoll_handle)MPI_MAX,
               [PYCOLL_BAND] = (pycoll_handle)MPI_BAND,
               [PYCOLL_BOR] = (pycoll_handle)MPI_BOR,
               [PYCOLL_BXOR] = (pycoll_handle)MPI_BXOR},
        .any_source = MPI_ANY_SOURCE,
        .tag_ub = has_bound ? *tag_ub : 32767, /* the least that the standard allows */
        .thread_multiple = level == MPI_THREAD_MULTIPLE};
    place((pycoll_handle)MPI_COMM_WORLD, &pycoll_abi.world_rank, &pycoll_abi.world_size);
    pycoll_mpi = &adapter;
    return PYCOLL_OK;
}
#endif
