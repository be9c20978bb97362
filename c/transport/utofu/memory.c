#include "transport/utofu/memory.h"

#include "support/report.h"

#include <stdlib.h>
#include <string.h>

enum {
    ARENA_BYTES = PYCOLL_ARENA_BLOCKS * PYCOLL_BLOCK_BYTES,
    /* A receive holds its room until the peer sends, so it must never take the last. */
    BLOCKS_FOR_SENDS_ONLY = PYCOLL_STAGING_BLOCKS / 4
};

typedef enum { INPUT, OUTPUT, OWN } purpose;

struct pycoll_region {
    pycoll_link link;
    const char *data;
    size_t bytes;
    purpose purpose;
    int exposures, leases;
    struct {
        bool registered, guessed; /* only one guess is made, in case it is wrong */
        uint64_t stadd;
        size_t copied_bytes;
    } on[PYCOLL_MOST_QUEUES];
};

/* ---- Regions ---- */

static pycoll_region *add_region(pycoll_utofu_memory *memory, const void *data, size_t bytes,
                                 purpose use) {
    pycoll_region *region = malloc(sizeof *region);
    if (region) {
        *region = (pycoll_region){.data = data, .bytes = bytes, .purpose = use};
        pycoll_link_append(&memory->regions, &region->link);
    }
    return region;
}

/* Returns uTofu's result. */
static int register_region(const pycoll_port *port, pycoll_region *region, int interface) {
    if (region->on[interface].registered)
        return PYCOLL_UTOFU_SUCCESS;
    int code = port->library.reg_mem(
        port->queue[interface].vcq, (void *)region->data, region->bytes,
        region->purpose == INPUT ? PYCOLL_UTOFU_READ_ONLY : 0, &region->on[interface].stadd);
    region->on[interface].registered = code == PYCOLL_UTOFU_SUCCESS;
    return code;
}

static void deregister_on(const pycoll_port *port, pycoll_region *region, int interface) {
    if (region->on[interface].registered)
        port->library.dereg_mem(port->queue[interface].vcq, region->on[interface].stadd, 0);
    region->on[interface].registered = false;
}

static void deregister_region(const pycoll_port *port, pycoll_region *region) {
    for (int interface = 0; interface < port->interfaces; interface++)
        deregister_on(port, region, interface);
}

static void remove_if_unused(const pycoll_port *port, pycoll_region *region) {
    if (region->exposures == 0 && region->leases == 0) {
        deregister_region(port, region);
        pycoll_link_remove(&region->link);
        free(region);
    }
}

/* Both searches start at the newest, since the oldest are the buffers of idle groups. */
static pycoll_region *find_equal(const pycoll_utofu_memory *memory, const void *data, size_t bytes,
                                 purpose use) {
    for (pycoll_link *at = memory->regions.previous; at != &memory->regions; at = at->previous) {
        pycoll_region *region = PYCOLL_ITEM(at, pycoll_region, link);
        if (region->exposures > 0 && region->data == data && region->bytes == bytes &&
            region->purpose == use)
            return region;
    }
    return NULL;
}

/* One that can be written is preferred, so that a call in place registers its buffer once. */
static pycoll_region *find_around(const pycoll_utofu_memory *memory, const char *data, size_t bytes,
                                  bool incoming) {
    pycoll_region *readable = NULL;
    for (pycoll_link *at = memory->regions.previous; at != &memory->regions; at = at->previous) {
        pycoll_region *region = PYCOLL_ITEM(at, pycoll_region, link);
        uintptr_t offset = (uintptr_t)data - (uintptr_t)region->data;
        if (region->exposures == 0 || offset > region->bytes || bytes > region->bytes - offset)
            continue;
        if (region->purpose != INPUT)
            return region;
        readable = readable ? readable : region;
    }
    return incoming ? NULL : readable;
}

/* Without memory for the region, each message is registered by itself. */
static pycoll_region *expose(pycoll_utofu_memory *memory, const void *data, size_t bytes,
                             purpose use) {
    pycoll_region *region = find_equal(memory, data, bytes, use);
    region = region ? region : add_region(memory, data, bytes, use);
    if (region)
        region->exposures++;
    return region;
}

static void withdraw(pycoll_utofu_memory *memory, const void *data, size_t bytes, purpose use) {
    pycoll_region *region = find_equal(memory, data, bytes, use);
    if (region) {
        region->exposures--;
        remove_if_unused(memory->port, region);
    }
}

void pycoll_memory_expose(pycoll_utofu_memory *memory, const void *data, size_t bytes,
                          bool writable) {
    expose(memory, data, bytes, writable ? OUTPUT : INPUT);
}

void pycoll_memory_withdraw(pycoll_utofu_memory *memory, const void *data, size_t bytes,
                            bool writable) {
    withdraw(memory, data, bytes, writable ? OUTPUT : INPUT);
}

/* ---- The arena ---- */

static size_t blocks_in(size_t bytes) {
    return (bytes + PYCOLL_BLOCK_BYTES - 1) / PYCOLL_BLOCK_BYTES;
}

/* The lowest room from block `first` to `end` that fits, which is the likeliest to be in the cache.
 */
static char *take_blocks(pycoll_utofu_memory *memory, size_t first, size_t end, size_t bytes) {
    static const char vacant[PYCOLL_ARENA_BLOCKS];
    size_t blocks = blocks_in(bytes);
    char *room =
        blocks <= end - first ? memmem(memory->taken + first, end - first, vacant, blocks) : NULL;
    if (!room)
        return NULL;
    memset(room, 1, blocks);
    return memory->arena + (room - memory->taken) * PYCOLL_BLOCK_BYTES;
}

static void return_blocks(pycoll_utofu_memory *memory, const char *data, size_t bytes) {
    memset(memory->taken + (data - memory->arena) / PYCOLL_BLOCK_BYTES, 0, blocks_in(bytes));
}

/* What the arena has no room for is registered at its first use, and stays so until it is released.
 */
static void *allocate(pycoll_heap *heap, size_t bytes) {
    pycoll_utofu_memory *memory = (pycoll_utofu_memory *)heap;
    char *data = take_blocks(memory, PYCOLL_STAGING_BLOCKS, PYCOLL_ARENA_BLOCKS, bytes);
    if (data)
        return data;
    data = pycoll_pages_alloc(bytes);
    if (data)
        expose(memory, data, bytes, OWN);
    return data;
}

static void release(pycoll_heap *heap, void *data, size_t bytes) {
    pycoll_utofu_memory *memory = (pycoll_utofu_memory *)heap;
    if ((uintptr_t)data - (uintptr_t)memory->arena < ARENA_BYTES) {
        return_blocks(memory, data, bytes);
    } else if (data) {
        withdraw(memory, data, bytes, OWN);
        pycoll_pages_free(data, bytes);
    }
}

pycoll_status pycoll_memory_init(pycoll_utofu_memory *memory, pycoll_port *port) {
    memory->heap = (pycoll_heap){allocate, release};
    memory->port = port;
    pycoll_link_init(&memory->regions);
    memory->arena = pycoll_pages_alloc(ARENA_BYTES);
    memory->arena_region = memory->arena ? expose(memory, memory->arena, ARENA_BYTES, OWN) : NULL;
    return memory->arena_region ? PYCOLL_OK : pycoll_out_of_memory("uTofu's buffers");
}

pycoll_status pycoll_memory_open_queue(pycoll_utofu_memory *memory, int interface) {
    pycoll_status status = pycoll_port_open_queue(memory->port, interface);
    if (status != PYCOLL_OK)
        return status;
    int code = register_region(memory->port, memory->arena_region, interface);
    if (code == PYCOLL_UTOFU_SUCCESS)
        return PYCOLL_OK;
    pycoll_port_close_queue(memory->port, interface);
    return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                       "no tag is left to register memory (utofu_reg_mem returned %d)", code);
}

void pycoll_memory_shut(pycoll_utofu_memory *memory) {
    pycoll_port *port = memory->port;
    for (pycoll_link *link = memory->regions.next; link != &memory->regions; link = link->next)
        deregister_region(port, PYCOLL_ITEM(link, pycoll_region, link));
    for (int interface = 0; interface < port->interfaces; interface++)
        if (port->queue[interface].is_open)
            pycoll_port_close_queue(port, interface);
}

void pycoll_memory_free(pycoll_utofu_memory *memory) {
    for (pycoll_link *link = memory->regions.next, *next; link != &memory->regions; link = next) {
        next = link->next;
        free(PYCOLL_ITEM(link, pycoll_region, link));
    }
    pycoll_pages_free(memory->arena, ARENA_BYTES);
}

/* ---- Leases ---- */

bool pycoll_lease_in_place(pycoll_utofu_memory *memory, pycoll_lease_terms terms, const void *data,
                           size_t bytes, pycoll_lease *lease) {
    pycoll_region *region = find_around(memory, data, bytes, terms.incoming);
    if (!region)
        region = add_region(memory, data, bytes, terms.incoming ? OUTPUT : INPUT);
    if (!region)
        return false;
    if (register_region(memory->port, region, terms.interface) != PYCOLL_UTOFU_SUCCESS) {
        remove_if_unused(memory->port, region);
        return false;
    }
    region->leases++;
    uint64_t offset = (uint64_t)((const char *)data - region->data);
    *lease = (pycoll_lease){region->on[terms.interface].stadd + offset, region, NULL, bytes};
    return true;
}

bool pycoll_lease_staging(pycoll_utofu_memory *memory, pycoll_lease_terms terms, size_t bytes,
                          pycoll_lease *lease) {
    char *room = take_blocks(memory, terms.incoming ? BLOCKS_FOR_SENDS_ONLY : 0,
                             PYCOLL_STAGING_BLOCKS, bytes);
    if (room) {
        uint64_t offset = (uint64_t)(room - memory->arena);
        *lease = (pycoll_lease){memory->arena_region->on[terms.interface].stadd + offset, NULL,
                                room, bytes};
    }
    return room != NULL;
}

/* An allreduce passes about twice its output through six interfaces, and other calls all their
 * input. A buffer that looks too short is copied until that has cost as much as registering would
 * have. */
static bool pays_to_register(const pycoll_region *region, pycoll_lease_terms terms, size_t bytes) {
    if (!region)
        return bytes >= terms.break_even_bytes;
    return region->on[terms.interface].registered || region->purpose == OWN ||
           region->on[terms.interface].copied_bytes + bytes >= terms.break_even_bytes ||
           region->bytes / (region->purpose == OUTPUT ? 3 : 6) >= terms.break_even_bytes;
}

bool pycoll_lease_take(pycoll_utofu_memory *memory, pycoll_lease_terms terms, const void *data,
                       size_t bytes, pycoll_lease *lease) {
    pycoll_region *region = find_around(memory, data, bytes, terms.incoming);
    if (pays_to_register(region, terms, bytes))
        return pycoll_lease_in_place(memory, terms, data, bytes, lease) ||
               pycoll_lease_staging(memory, terms, bytes, lease);
    if (region)
        region->on[terms.interface].copied_bytes += bytes;
    return pycoll_lease_staging(memory, terms, bytes, lease) ||
           pycoll_lease_in_place(memory, terms, data, bytes, lease);
}

void pycoll_lease_end(pycoll_utofu_memory *memory, pycoll_lease *lease) {
    if (lease->region) {
        lease->region->leases--;
        remove_if_unused(memory->port, lease->region);
    } else if (lease->staged) {
        return_blocks(memory, lease->staged, lease->bytes);
    }
    *lease = (pycoll_lease){0};
}

/* ---- Working ahead ---- */

/* Other outputs than an allreduce's or an alltoall's may be filled from the scratch space. */
static bool is_as_long_as_an_input(const pycoll_utofu_memory *memory, const pycoll_region *output) {
    for (pycoll_link *at = memory->regions.previous; at != &memory->regions; at = at->previous) {
        const pycoll_region *region = PYCOLL_ITEM(at, pycoll_region, link);
        if (region->purpose == INPUT && region->bytes == output->bytes)
            return true;
    }
    return false;
}

/* Only a plan's first steps send from its input. */
static bool work_ahead_on(const pycoll_utofu_memory *memory, pycoll_region *region,
                          pycoll_lease_terms terms) {
    bool registered = region->on[terms.interface].registered;
    if (region->purpose == INPUT && registered && region->leases == 0)
        deregister_on(memory->port, region, terms.interface);
    else if (region->purpose == OUTPUT && !registered && pays_to_register(region, terms, 0) &&
             is_as_long_as_an_input(memory, region))
        register_region(memory->port, region, terms.interface);
    else
        return false;
    return true;
}

bool pycoll_memory_work_ahead(pycoll_utofu_memory *memory, size_t break_even_bytes) {
    pycoll_lease_terms terms = {.break_even_bytes = break_even_bytes};
    for (pycoll_link *at = memory->regions.next; at != &memory->regions; at = at->next) {
        pycoll_region *region = PYCOLL_ITEM(at, pycoll_region, link);
        for (terms.interface = 0; terms.interface < memory->port->interfaces; terms.interface++) {
            if (memory->port->queue[terms.interface].is_open &&
                !region->on[terms.interface].guessed && work_ahead_on(memory, region, terms))
                return region->on[terms.interface].guessed = true;
        }
    }
    return false;
}
