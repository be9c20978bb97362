/* The figures that the cost model works from. */
#ifndef PYCOLL_PLAN_MACHINE_H
#define PYCOLL_PLAN_MACHINE_H

#include "pycoll.h"

#include <stdint.h>

typedef struct {
    double latency_s;          /* an empty message to a neighbour, from send to receipt */
    double message_s;          /* the part of that which occupies the two cores */
    double hop_s;              /* each further hop */
    double rendezvous_s;       /* extra latency above `eager_bytes` */
    double rendezvous_core_s;  /* the part of that which occupies the two cores */
    double eager_bytes_per_s;  /* the two cores' copying of a message of up to `eager_bytes` */
    double link_bytes_per_s;   /* one way */
    double links_at_once;      /* that one node really drives */
    double add_bytes_per_s;    /* of one operand, on one core */
    double node_latency_s;     /* one round through shared memory */
    double node_bytes_per_s;   /* one core's copy through shared memory */
    double copy_bytes_per_s;   /* one core's copy within its rank */
    double domains;            /* a node's memories, each of which serves some of its ranks */
    double domain_bytes_per_s; /* one's reads plus writes, by cores and the network together */
    double wake_s;             /* the core that wakes a sleeping thread */
    double put_latency_s;      /* uTofu: an empty put to a neighbour, from posting to notice */
    double put_s;              /* the part of that which occupies the two cores */
    double register_s;         /* registering and releasing one buffer on one interface */
    double utofu_speedup;    /* over MPI, if uTofu has passed its checks on this machine; else 0 */
    double background_share; /* of a core, that a call between nodes takes from a computation */
    size_t eager_bytes;
    size_t over_utofu;  /* 1 if the figures of messages are those of uTofu */
    size_t cores_copy;  /* 1 if the cores move the messages themselves, so no pipeline hides them */
    size_t chunk_bytes; /* the best message size for a pipeline; 0 if not measured */

    /* Where measurement overrules the model. For a group of `tuned_ranks` on `tuned_nodes`, bit k
     * says that the algorithm was the fastest allreduce of 2^k bytes. */
    size_t tuned_ranks, tuned_nodes;
    uint64_t ring_sizes, torus_sizes, swing_sizes, mpi_sizes;
} pycoll_machine;

enum { PYCOLL_PROFILE_VERSION = 1 };

/* Fugaku's published figures, which are also the default. */
void pycoll_machine_fugaku(pycoll_machine *machine);

/* Round figures for TCP over 10 Gbit/s Ethernet: the default where nothing faster is fitted. */
void pycoll_machine_ethernet(pycoll_machine *machine);

/* Round figures for MPI's own shared memory, which carries the messages of nodes that are all on
 * one host. */
void pycoll_machine_one_host(pycoll_machine *machine, size_t eager_bytes);

/* Replace the figures of MPI's messages with those of the uTofu transport. */
void pycoll_machine_over_utofu(pycoll_machine *machine);

/* Whether this node lacks every kind of RDMA device, so that MPI can only use TCP. */
bool pycoll_only_has_tcp(void);

/* Read a profile. What it leaves out keeps Fugaku's figure. On failure `*machine` is unchanged. */
pycoll_status pycoll_machine_load(const char *path, pycoll_machine *machine);

uint64_t pycoll_machine_hash(const pycoll_machine *machine);

#endif
