/* Memory that the interfaces can reach.
 *
 * The *arena* is registered once, at start-up. Its first part is the *staging area*, and the rest
 * is a heap for the groups' rings and scratch space.
 *
 * A message takes a *lease* on its bytes. They are either registered where they are, or copied
 * through the staging area. A registration covers the whole buffer that the engine has exposed, and
 * ends at the latest once that is withdrawn and has no lease. So none is ever found again by its
 * address after the memory may have been freed. */
#ifndef PYCOLL_UTOFU_MEMORY_H
#define PYCOLL_UTOFU_MEMORY_H

#include "transport/utofu/port.h"
#include "transport/wire.h"

enum { PYCOLL_BLOCK_BYTES = 4 << 10, PYCOLL_STAGING_BLOCKS = 2048, PYCOLL_ARENA_BLOCKS = 12288 };

typedef struct pycoll_region pycoll_region;

typedef struct {
    pycoll_heap heap;
    pycoll_port *port;
    pycoll_link regions;
    char *arena;
    pycoll_region *arena_region;
    char taken[PYCOLL_ARENA_BLOCKS];
} pycoll_utofu_memory;

/* All zero is no lease. */
typedef struct {
    uint64_t stadd;
    pycoll_region *region;
    char *staged; /* the stand-in, if there is no region */
    size_t bytes;
} pycoll_lease;

typedef struct {
    int interface;
    bool incoming;
    size_t break_even_bytes; /* copying this much costs as much as one registration */
} pycoll_lease_terms;

pycoll_status pycoll_memory_init(pycoll_utofu_memory *memory, pycoll_port *port);

/* Open a queue of the port, with the arena registered. */
pycoll_status pycoll_memory_open_queue(pycoll_utofu_memory *memory, int interface);

/* End all registrations and close the queues. No lease may be left. The heap goes on working. */
void pycoll_memory_shut(pycoll_utofu_memory *memory);
void pycoll_memory_free(pycoll_utofu_memory *memory);

void pycoll_memory_expose(pycoll_utofu_memory *memory, const void *data, size_t bytes,
                          bool writable);
void pycoll_memory_withdraw(pycoll_utofu_memory *memory, const void *data, size_t bytes,
                            bool writable);

/* Lease `data` in the cheaper way, else in the other. False if neither is to be had. */
bool pycoll_lease_take(pycoll_utofu_memory *memory, pycoll_lease_terms terms, const void *data,
                       size_t bytes, pycoll_lease *lease);

/* The two ways. Room for outgoing data is only ever missing until earlier Puts have left. */
bool pycoll_lease_in_place(pycoll_utofu_memory *memory, pycoll_lease_terms terms, const void *data,
                           size_t bytes, pycoll_lease *lease);
bool pycoll_lease_staging(pycoll_utofu_memory *memory, pycoll_lease_terms terms, size_t bytes,
                          pycoll_lease *lease);

void pycoll_lease_end(pycoll_utofu_memory *memory, pycoll_lease *lease);

/* While the core only waits for the links, make one registration that a call is about to need, or
 * end one that it is probably done with. Returns whether there was any. */
bool pycoll_memory_work_ahead(pycoll_utofu_memory *memory, size_t break_even_bytes);

#endif
