#include "sim/peers/steps.h"

#include "sim/actors.h"
#include "sim/cores.h"

#include <math.h>
#include <stdlib.h>

size_t sim_bytes(const sim_peer *peer, size_t elements) {
    return elements * pycoll_dtype_bytes(peer->call.call.dtype);
}

sim_range sim_part(sim_range whole, int part, int parts) {
    size_t at = (size_t)((part % parts + parts) % parts);
    size_t start = whole.count * at / (size_t)parts, end = whole.count * (at + 1) / (size_t)parts;
    return (sim_range){whole.first + start, end - start};
}

static size_t segment_count(const sim_peer *peer, sim_range whole) {
    return peer->segment_bytes ? peer->segment_bytes / sim_bytes(peer, 1) : whole.count + 1;
}

sim_range sim_segment(const sim_peer *peer, sim_range whole, size_t number) {
    size_t most = segment_count(peer, whole), start = number * most;
    size_t left = start < whole.count ? whole.count - start : 0;
    return (sim_range){whole.first + start, left < most ? left : most};
}

static pycoll_address address(const sim_peer *peer, int rank) {
    return (pycoll_address){peer->members ? peer->members[rank] : rank, 0};
}

void sim_send(sim_peer *peer, int to, const char *buffer, sim_range range, pycoll_ticket *ticket) {
    if (to != SIM_NOBODY && range.count > 0)
        peer->wire->ops->send(peer->wire, address(peer, to), buffer + sim_bytes(peer, range.first),
                              sim_bytes(peer, range.count), ticket);
}

void sim_receive(sim_peer *peer, int from, char *buffer, sim_range range, pycoll_ticket *ticket) {
    if (from != SIM_NOBODY && range.count > 0)
        peer->wire->ops->receive(peer->wire, address(peer, from),
                                 buffer + sim_bytes(peer, range.first),
                                 sim_bytes(peer, range.count), ticket);
}

void sim_wait(sim_peer *peer, const pycoll_ticket *ticket) {
    for (;;) {
        bool moved = false;
        peer->wire->ops->progress(peer->wire, &moved);
        if (ticket->pending == 0)
            return;
        sim_idle(INFINITY);
    }
}

void sim_swap(sim_peer *peer, char *buffer, int to, sim_range sent, int from, sim_range received) {
    pycoll_ticket both = {0};
    sim_receive(peer, from, buffer, received, &both);
    sim_send(peer, to, buffer, sent, &both);
    sim_wait(peer, &both);
}

void sim_copy_range(sim_peer *peer, char *to, size_t first, const char *from, sim_range range) {
    to += sim_bytes(peer, first);
    from += sim_bytes(peer, range.first);
    if (to != from)
        sim_copy(to, from, sim_bytes(peer, range.count), sim_copy_bytes_per_s(to, from));
}

void sim_add(sim_peer *peer, const char *own, sim_range range) {
    size_t offset = sim_bytes(peer, range.first);
    pycoll_reduction sum = {.dtype = peer->call.call.dtype, .op = PYCOLL_SUM, .ranks = 1};
    const void *operands[] = {own + offset, peer->spare + offset};
    pycoll_reduce(&sum, peer->sums + offset, PYCOLL_VALUE, operands, 2, PYCOLL_VALUE, range.count);
}

void sim_swap_and_add(sim_peer *peer, const char *source, int to, sim_range sent, int from,
                      sim_range received) {
    size_t segments = received.count / segment_count(peer, received) + 1;
    pycoll_ticket sends = {0}, *receives = sim_new(segments, sizeof *receives);
    for (size_t at = 0; at < segments; at++)
        sim_receive(peer, from, peer->spare, sim_segment(peer, received, at), &receives[at]);
    for (size_t at = 0; sim_segment(peer, sent, at).count > 0; at++)
        sim_send(peer, to, source, sim_segment(peer, sent, at), &sends);
    if (source == peer->sums && sent.first == received.first) /* the sums overwrite what is sent */
        sim_wait(peer, &sends);
    for (size_t at = 0; at < segments && from != SIM_NOBODY; at++) {
        sim_wait(peer, &receives[at]);
        sim_add(peer, peer->own, sim_segment(peer, received, at));
    }
    sim_wait(peer, &sends);
    free(receives);
}

sim_range sim_ring_reduce(sim_peer *peer, sim_ring ring, sim_range whole) {
    for (int step = 1; step < ring.length; step++) {
        sim_swap_and_add(peer, step == 1 ? peer->own : peer->sums, ring.next,
                         sim_part(whole, ring.position - step, ring.length), ring.previous,
                         sim_part(whole, ring.position - step - 1, ring.length));
        if (step == ring.length - 1)
            peer->own = peer->sums;
    }
    return sim_part(whole, ring.position, ring.length);
}

void sim_ring_gather(sim_peer *peer, sim_ring ring, char *buffer, sim_range whole) {
    for (int step = 0; step < ring.length - 1; step++)
        sim_swap(peer, buffer, ring.next, sim_part(whole, ring.position - step, ring.length),
                 ring.previous, sim_part(whole, ring.position - step - 1, ring.length));
}

void sim_rings_allreduce(sim_peer *peer, const sim_ring *rings, int count, sim_range whole) {
    if (count == 0)
        return;
    sim_rings_allreduce(peer, rings + 1, count - 1, sim_ring_reduce(peer, *rings, whole));
    sim_ring_gather(peer, *rings, peer->sums, whole);
}
