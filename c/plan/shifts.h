/* What the all-to-all algorithms share: shifts, and the limit on senders.
 *
 * The ranks are seen as a torus: the embedding's, with one more axis for the ranks of a node. Where
 * there is none, or nodes differ in their numbers of ranks, they are one ring. A *shift* moves
 * every rank by the same amount along each axis. If all ranks send by one shift, each also receives
 * once, and all links of one direction carry the same. Shifts are numbered with the first axis
 * varying fastest. */
#ifndef PYCOLL_PLAN_SHIFTS_H
#define PYCOLL_PLAN_SHIFTS_H

#include "plan/plan.h"

/* Ranks of other nodes from which one node awaits data at once. Tofu's driver ends a job that aims
 * thousands of transfers at one node. */
enum { PYCOLL_MOST_SENDERS = 32 };

typedef struct {
    int by[PYCOLL_MAX_AXES + 1]; /* each above minus its axis's length, and below that length */
} pycoll_shift;

/* The torus of ranks, as one of them sees it. */
typedef struct {
    const pycoll_embedding *embedding;
    const pycoll_grid *grid; /* NULL for one ring */
    int axes;                /* with a grid, the last one lies within a node */
    int length[PYCOLL_MAX_AXES + 1], here[PYCOLL_MAX_AXES + 1];
} pycoll_rank_torus;

pycoll_rank_torus pycoll_rank_torus_at(const pycoll_embedding *embedding, int rank);

pycoll_shift pycoll_shift_numbered(const pycoll_rank_torus *torus, int number);

/* The rank that a shift leads to, or with a `sign` of -1, comes from. */
int pycoll_shifted(const pycoll_rank_torus *torus, const pycoll_shift *shift, int sign);

/* Multiples of this, modulo `count`, visit every number once, and any few of them lie far apart.
 * Shifts taken in that order spread over all links. */
size_t pycoll_spreading_stride(size_t count);

/* The ranks of a node with more than PYCOLL_MOST_SENDERS take turns to receive. */
int pycoll_turns(const pycoll_embedding *embedding);

static inline bool pycoll_has_turn(const pycoll_embedding *embedding, int rank, int turn) {
    return embedding->local_of[rank] % pycoll_turns(embedding) == turn;
}

/* Make `step` wait until the node's ranks have finished their turn, if they take turns. */
void pycoll_await_turn(const pycoll_plan *plan, pycoll_step *step);

/* The senders that a rank may await at once in its turn. At least 1. */
int pycoll_senders_for_rank(const pycoll_embedding *embedding);

/* Make a schedule of `slots` slots that each run once. Such a slot finds its own number as the
 * `origin` of its builder's input. */
void pycoll_cut_numbered_slots(int slots, pycoll_schedule *schedule);

/* Bytes at one place, for steps that name their own buffers. Empty transfers are left out. */
void pycoll_add_send(pycoll_step *step, int peer, pycoll_buffer buffer, pycoll_range bytes);
void pycoll_add_receive(pycoll_step *step, int peer, pycoll_range bytes);
void pycoll_add_copy(pycoll_step *step, int rank, pycoll_place from, pycoll_range to);

#endif
