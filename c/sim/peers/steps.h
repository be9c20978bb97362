/* The steps that the peers' algorithms are made of. They pay what the engine pays for the same
 * work, and are spared copies that a library could avoid. */
#ifndef SIM_PEERS_STEPS_H
#define SIM_PEERS_STEPS_H

#include "sim/calls.h"
#include "transport/wire.h"

enum { SIM_NOBODY = -1 };

/* One thread's part in a peer's collective. */
typedef struct {
    sim_call call;
    pycoll_wire *wire;
    const int *members;   /* the wire's rank for each of the call's; NULL if they are the same */
    size_t segment_bytes; /* the longest message of a pipeline; 0 for no limit */
    const char *own;      /* this rank's operand: `in` at first, and `sums` once it has added */
    char *sums, *spare;   /* as long as the call's longer buffer */
} sim_peer;

/* Elements of a buffer. */
typedef struct {
    size_t first, count;
} sim_range;

size_t sim_bytes(const sim_peer *peer, size_t elements);
sim_range sim_part(sim_range whole, int part, int parts);

/* Segment `number` of a range, which is empty past the end. */
sim_range sim_segment(const sim_peer *peer, sim_range whole, size_t number);

/* Start a message, unless the range is empty or the rank is SIM_NOBODY. */
void sim_send(sim_peer *peer, int to, const char *buffer, sim_range range, pycoll_ticket *ticket);
void sim_receive(sim_peer *peer, int from, char *buffer, sim_range range, pycoll_ticket *ticket);
void sim_wait(sim_peer *peer, const pycoll_ticket *ticket);

/* Send one range of a buffer and receive another. */
void sim_swap(sim_peer *peer, char *buffer, int to, sim_range sent, int from, sim_range received);

void sim_copy_range(sim_peer *peer, char *to, size_t first, const char *from, sim_range range);

/* sums = own + spare. */
void sim_add(sim_peer *peer, const char *own, sim_range range);

/* Send a range of `source`, and add what arrives to another of `own`, segment by segment. */
void sim_swap_and_add(sim_peer *peer, const char *source, int to, sim_range sent, int from,
                      sim_range received);

/* A pair of ranks is a ring of two, so halving and doubling are sequences of rings. */
typedef struct {
    int length, position;
    int next, previous; /* ranks */
} sim_ring;

/* Leave each position with its part of the sums, and return that part. */
sim_range sim_ring_reduce(sim_peer *peer, sim_ring ring, sim_range whole);
void sim_ring_gather(sim_peer *peer, sim_ring ring, char *buffer, sim_range whole);

/* Reduce round each ring in turn, on what the one before has left, and then gather in reverse. */
void sim_rings_allreduce(sim_peer *peer, const sim_ring *rings, int count, sim_range whole);

#endif
