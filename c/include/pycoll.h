/* pycoll: collectives that use only the links between neighbouring nodes.
 *
 * Call these functions between MPI_Init and MPI_Finalize. Counts are in elements. Buffers need no
 * alignment. A function that fails returns a status, and pycoll_last_error() explains it. */
#ifndef PYCOLL_H
#define PYCOLL_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef PYCOLL_EXPORT /* while building libpycoll, which hides all else */
#pragma GCC visibility push(default)
#endif

typedef enum {
    PYCOLL_OK,
    PYCOLL_PENDING,      /* the request has not completed yet */
    PYCOLL_ERR_ARGUMENT, /* an argument, variable or file is wrong on this rank */
    PYCOLL_ERR_TOPOLOGY, /* the topology is malformed, or does not fit the ranks */
    PYCOLL_ERR_MISMATCH, /* ranks disagree on a call or on their settings */
    PYCOLL_ERR_TIMEOUT,  /* a call made no progress for timeout_s */
    PYCOLL_ERR_PEER,     /* another rank failed or left */
    PYCOLL_ERR_MEMORY,
    PYCOLL_ERR_MPI
} pycoll_status;

typedef enum {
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
    PYCOLL_COMPLEX128
} pycoll_dtype;

typedef enum {
    PYCOLL_SUM,
    PYCOLL_AVG,
    PYCOLL_PROD,
    PYCOLL_MIN,
    PYCOLL_MAX,
    PYCOLL_BAND,
    PYCOLL_BOR,
    PYCOLL_BXOR,
    PYCOLL_LAND,
    PYCOLL_LOR
} pycoll_op;

typedef enum {
    PYCOLL_AUTO,  /* the group's algorithm if it has one, else the cheapest */
    PYCOLL_RING,  /* one bidirectional ring */
    PYCOLL_TORUS, /* bidirectional rings on all axes at once */
    PYCOLL_SWING, /* few steps, of several hops */
    PYCOLL_MPI    /* the MPI library's own */
} pycoll_algorithm;

typedef struct pycoll_group pycoll_group;
typedef struct pycoll_request pycoll_request;

/* Zero or NULL leaves a setting to its PYCOLL_* variable, and then to its default. */
typedef struct {
    const char *topology; /* describes this communicator: "4x6x16", "tofu:...", a file's path */
    const char *profile;  /* the path of a machine profile */
    const char *name;     /* names the group in errors and logs */
    double timeout_s;
    size_t chunk_bytes; /* the size of the messages that a pipeline aims for */
    pycoll_algorithm algorithm;
    bool strict; /* refuse any plan with a message of more than one hop */
} pycoll_options;

/* Make a group of the ranks in the intra-communicator that `mpi_comm` points to (an MPI_Comm *).
 *
 * Collective, with equal options on all ranks; `options` may be NULL. */
pycoll_status pycoll_group_create(const void *mpi_comm, const pycoll_options *options,
                                  pycoll_group **group);

/* A setting that pycoll_options has no field for, with its value as its variable would have it. */
typedef struct {
    const char *name, *value; /* such as "threads" and "4" */
} pycoll_setting;

/* As pycoll_group_create(), with `count` further settings. */
pycoll_status pycoll_group_create_with(const void *mpi_comm, const pycoll_options *options,
                                       const pycoll_setting *settings, size_t count,
                                       pycoll_group **group);

/* Give up a group. Never waits: its resources go once every rank has given it up. */
void pycoll_group_free(pycoll_group *group);

/* Wait until all ranks have given up all groups. Call it once, before MPI_Finalize. */
void pycoll_finalize(void);

/* Start a collective.
 *
 * All ranks start a group's collectives in the same order, with equal count, dtype, op and root.
 * None waits for a peer. Leave the buffers untouched until `*request` completes. After a failure
 * `out` is undefined, both buffers must stay allocated, and the group refuses further work. */

/* `in` may equal `out`. All ranks end with the same bits. */
pycoll_status pycoll_iallreduce(pycoll_group *group, const void *in, void *out, size_t count,
                                pycoll_dtype dtype, pycoll_op op, pycoll_request **request);

/* `in` holds `count` elements for each rank. `out` may be this rank's part of `in`. */
pycoll_status pycoll_ireduce_scatter(pycoll_group *group, const void *in, void *out, size_t count,
                                     pycoll_dtype dtype, pycoll_op op, pycoll_request **request);

/* `out` takes `count` elements from each rank. `in` may be this rank's part of `out`. */
pycoll_status pycoll_iallgather(pycoll_group *group, const void *in, void *out, size_t count,
                                pycoll_dtype dtype, pycoll_request **request);

/* The same two with uneven parts, which lie end to end: rank r's has `counts[r]` elements, perhaps
 * none. `counts` is equal on all ranks, and need not outlive the function. */
pycoll_status pycoll_ireduce_scatterv(pycoll_group *group, const void *in, void *out,
                                      const size_t *counts, pycoll_dtype dtype, pycoll_op op,
                                      pycoll_request **request);
pycoll_status pycoll_iallgatherv(pycoll_group *group, const void *in, void *out,
                                 const size_t *counts, pycoll_dtype dtype,
                                 pycoll_request **request);

pycoll_status pycoll_ibroadcast(pycoll_group *group, void *buf, size_t count, pycoll_dtype dtype,
                                int root, pycoll_request **request);

/* Only the root uses `out`, which may equal `in`. */
pycoll_status pycoll_ireduce(pycoll_group *group, const void *in, void *out, size_t count,
                             pycoll_dtype dtype, pycoll_op op, int root, pycoll_request **request);

pycoll_status pycoll_ibarrier(pycoll_group *group, pycoll_request **request);

/* Advance all groups until `request` completes or fails, and free it. */
pycoll_status pycoll_wait(pycoll_request *request);

/* Advance all groups once. Any status but PYCOLL_PENDING frees `request`. */
pycoll_status pycoll_test(pycoll_request *request);

/* The cause and the remedy of this thread's last failure. */
const char *pycoll_last_error(void);

/* The number of ranks at fault in that failure, up to 64. `*ranks` gets their ranks in the group,
 * in ascending order, which last until this thread's next failure. */
size_t pycoll_last_ranks(const int **ranks);

#ifdef PYCOLL_EXPORT
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
