/* Interfaces, VCQs, their ids and routes. */
#include "emulator.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    unsigned long flags, atomic_ops;
    unsigned component_ids, reserved_tags;
    size_t line, tag_alignment, descriptor, longest_put, longest_piggyback, edata_bytes, mtu, gap;
} capabilities;

static const capabilities fugaku = {3, 0x3f, 8,  256, LINE, 256, 64, LONGEST_PUT, LONGEST_PIGGYBACK,
                                    1, 1920, 255};
static capabilities lent;

/* An id holds the route (a, b, c) in its three low bytes, then the index, then the generation. */
enum { ROUTE_MASK = 0xffffff, INDEX_SHIFT = 24, GENERATION_SHIFT = 40 };

static const int extent[AXES] = {24, 23, 24, 2, 3, 2};
static const bool wraps[AXES] = {true, false, true, false, true, false};

/* All plain VCQs of a TNI may share one hardware queue. */
static atomic_int callers[TNIS], plain_callers[TNIS];

static uint64_t with_route(uint64_t id, const uint8_t route[3]) {
    return (id & ~(uint64_t)ROUTE_MASK) | route[0] | route[1] << 8 | route[2] << 16;
}

uint64_t id_of(int index) {
    const vcq *queue = &shared->vcq[index];
    uint64_t id = (uint64_t)queue->generation << GENERATION_SHIFT | (uint64_t)index << INDEX_SHIFT;
    return with_route(id, queue->coordinates + 3);
}

int find_by_id(uint64_t id) {
    int index = (int)(id >> INDEX_SHIFT & 0xffff);
    bool lives = index < shared->vcqs && shared->vcq[index].pid &&
                 shared->vcq[index].generation == id >> GENERATION_SHIFT;
    return lives ? index : -1;
}

static int apart(int axis, int one, int other) {
    int distance = abs(one - other);
    return wraps[axis] && 2 * distance > extent[axis] ? extent[axis] - distance : distance;
}

/* To the route's (a, b, c), across X, Y and Z, and on to the receiver's (a, b, c). */
int hops_to(int from, uint64_t id) {
    const uint8_t *here = shared->vcq[from].coordinates;
    const uint8_t *there = shared->vcq[find_by_id(id)].coordinates;
    int hops = 0;
    for (int axis = 0; axis < 3; axis++) {
        int via = (int)(id >> 8 * axis & 0xff);
        hops += apart(axis, here[axis], there[axis]) + apart(axis + 3, here[axis + 3], via) +
                apart(axis + 3, via, there[axis + 3]);
    }
    return hops;
}

bool same_node(int one, int other) {
    return memcmp(shared->vcq[one].coordinates, shared->vcq[other].coordinates, AXES) == 0;
}

static bool is_plain(const vcq *queue) {
    return !(queue->flags & (THREAD_SAFE | EXCLUSIVE));
}

int enter(const char *call, uintptr_t handle) {
    check_life(call);
    int index = find_by_id(~handle);
    if (index < 0 || shared->vcq[index].pid != my_pid)
        breach("bad-handle", "%s on a handle that is freed or not this process's", call);
    const vcq *queue = &shared->vcq[index];
    plain_callers[queue->tni] += is_plain(queue);
    if (++callers[queue->tni] > 1 && plain_callers[queue->tni] > 0)
        breach("threads", "%s overlaps another call on TNI %d without THREAD_SAFE", call,
               queue->tni);
    if (is_plain(queue))
        sched_yield(); /* so that an overlap shows, however few the cores */
    lock();
    return index;
}

int leave(int index, int result) {
    const vcq *queue = &shared->vcq[index];
    callers[queue->tni]--;
    plain_callers[queue->tni] -= is_plain(queue);
    unlock();
    return result;
}

/* A short list lacks the first TNIs, so that an index is no ID. */
static int first_tni(void) {
    return TNIS - (int)shortage("TNIS", TNIS);
}

static void check_tni(const char *call, uint16_t tni) {
    check_life(call);
    check_variables();
    if (tni < first_tni() || tni >= TNIS)
        breach("unlisted-tni", "%s on TNI %d", call, tni);
}

EXPORT int utofu_get_onesided_tnis(uint16_t **ids, size_t *count) {
    check_life(__func__);
    *count = (size_t)(TNIS - first_tni());
    *ids = *count ? malloc(*count * sizeof **ids) : NULL;
    for (size_t at = 0; at < *count; at++)
        (*ids)[at] = (uint16_t)(first_tni() + (int)at);
    return SUCCESS;
}

bool is_lent(const void *memory) {
    return memory == &lent;
}

static void check_capabilities(void) {
    if (lent.flags && memcmp(&lent, &fugaku, sizeof lent) != 0)
        breach("caps-written", "the library's capabilities were changed");
}

EXPORT int utofu_query_onesided_caps(uint16_t tni, capabilities **caps) {
    check_tni(__func__, tni);
    check_capabilities();
    lent = fugaku;
    *caps = &lent;
    return SUCCESS;
}

EXPORT int utofu_query_my_coords(uint8_t coordinates[AXES]) {
    check_life(__func__);
    return locate(coordinates) ? SUCCESS : NOT_AVAILABLE;
}

EXPORT int utofu_create_vcq(uint16_t tni, unsigned long flags, uintptr_t *handle) {
    check_tni(__func__, tni);
    if (flags & ~(unsigned long)(THREAD_SAFE | EXCLUSIVE | SESSION_MODE) ||
        (flags & EXCLUSIVE && flags & SESSION_MODE))
        breach("bad-flags", "utofu_create_vcq with the flags %#lx", flags);
    if (flags & (EXCLUSIVE | SESSION_MODE)) /* none is reserved */
        return FULL;
    uint8_t coordinates[AXES];
    locate(coordinates);

    lock();
    int index = shared->vcqs, taken = 0;
    for (int at = shared->vcqs - 1; at >= 0; at--) {
        const vcq *other = &shared->vcq[at];
        index = other->pid || other->puts ? index : at;
        taken += other->pid && other->tni == tni && !memcmp(other->coordinates, coordinates, AXES);
    }
    if (taken >= shortage("VCQS", 8) || index == MOST_VCQS) {
        unlock();
        return FULL;
    }
    vcq *queue = &shared->vcq[index];
    queue->generation++;
    queue->rank = my_rank;
    queue->tni = tni;
    queue->flags = flags;
    memcpy(queue->coordinates, coordinates, AXES);
    queue->pid = my_pid;
    shared->vcqs += index == shared->vcqs;
    *handle = ~id_of(index);
    unlock();
    return SUCCESS;
}

EXPORT int utofu_free_vcq(uintptr_t handle) {
    int index = enter(__func__, handle);
    vcq *queue = &shared->vcq[index];
    check_variables();
    check_capabilities();
    retire_puts(index);
    if (queue->regions > 0)
        breach("region-left", "a VCQ was freed with %zu bytes still registered",
               queue->region[queue->regions - 1].bytes);
    queue->pid = 0;
    return leave(index, SUCCESS);
}

EXPORT int utofu_query_vcq_id(uintptr_t handle, uint64_t *id) {
    int index = enter(__func__, handle);
    *id = id_of(index);
    return leave(index, SUCCESS);
}

/* The real library only decodes an id, so these two calls accept one whose VCQ has been freed. */
static const vcq *decode(const char *call, uint64_t id) {
    check_life(call);
    int index = (int)(id >> INDEX_SHIFT & 0xffff);
    uint64_t generation = id >> GENERATION_SHIFT;
    if (index >= shared->vcqs || generation == 0 || generation > shared->vcq[index].generation)
        breach("bad-peer", "%s on an id that no VCQ ever had", call);
    return &shared->vcq[index];
}

EXPORT int utofu_query_vcq_info(uint64_t id, uint8_t coordinates[AXES], uint16_t *tni, uint16_t *cq,
                                uint16_t *extra) {
    const vcq *queue = decode(__func__, id);
    memcpy(coordinates, queue->coordinates, AXES);
    *tni = (uint16_t)queue->tni;
    *cq = (uint16_t)(queue->rank % 9);
    *extra = 0xdead;
    return SUCCESS;
}

EXPORT int utofu_set_vcq_id_path(uint64_t *id, const uint8_t *route) {
    decode(__func__, *id);
    uint8_t chosen[3];
    lock();
    for (int axis = 0; axis < 3; axis++) {
        /* The library's own rule is unpublished, so it may be any detour. */
        chosen[axis] = route ? route[axis] : (uint8_t)draw((uint64_t)extent[axis + 3]);
        if (chosen[axis] >= extent[axis + 3])
            breach("bad-route", "the route (%d, %d, %d) lies outside 2x3x2", route[0], route[1],
                   route[2]);
    }
    unlock();
    *id = with_route(*id, chosen);
    return SUCCESS;
}
