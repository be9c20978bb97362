#include "sim/peers/classic.h"

#include "sim/job.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_STEPS = 32 };

static const sim_range nothing;

static sim_range whole_in(const sim_peer *peer) {
    return (sim_range){0, sim_in_count(&peer->call)};
}

static sim_range whole_out(const sim_peer *peer) {
    return (sim_range){0, sim_out_count(&peer->call)};
}

static int neighbour(const sim_peer *peer, int offset) {
    int size = peer->call.size;
    return ((peer->call.rank + offset) % size + size) % size;
}

static sim_ring all_ranks(const sim_peer *peer) {
    return (sim_ring){peer->call.size, peer->call.rank, neighbour(peer, 1), neighbour(peer, -1)};
}

/* The parts of `count` ranks from `first` on, as far as there are ranks. */
static sim_range parts(const sim_peer *peer, sim_range whole, int first, int count) {
    size_t size = (size_t)peer->call.size, end = (size_t)first + (size_t)count;
    size_t start = whole.count * (size_t)first / size;
    return (sim_range){start, whole.count * (end < size ? end : size) / size - start};
}

/* ---- Trees, rooted at rank 0 ---- */

typedef struct {
    int parent, count;
    int *children; /* the largest subtree first */
} tree;

/* A rank's parent is the rank with its lowest digit cleared. A radix of `size` is a flat tree. */
static tree knomial_tree(const sim_peer *peer, int radix) {
    int rank = peer->call.rank, size = peer->call.size, span = 1;
    tree own = {SIM_NOBODY, 0, sim_new((size_t)size, sizeof(int))};
    while (span < size && rank % (span * radix) == 0)
        span *= radix;
    if (rank > 0)
        own.parent = rank - rank % (span * radix);
    while (span > 1) {
        span /= radix;
        for (int digit = 1; digit < radix && rank + digit * span < size; digit++)
            own.children[own.count++] = rank + digit * span;
    }
    return own;
}

/* Ranks are numbered level by level. A fan-out of 1 is a chain. */
static tree level_tree(const sim_peer *peer, int fan_out) {
    int rank = peer->call.rank;
    tree own = {rank ? (rank - 1) / fan_out : SIM_NOBODY, 0, sim_new((size_t)fan_out, sizeof(int))};
    for (int at = 1; at <= fan_out && rank * fan_out + at < peer->call.size; at++)
        own.children[own.count++] = rank * fan_out + at;
    return own;
}

/* The next segment arrives while this one is sent on. */
static void broadcast_down(sim_peer *peer, tree own) {
    sim_range whole = whole_in(peer), segment = sim_segment(peer, whole, 0);
    sim_swap(peer, peer->sums, SIM_NOBODY, nothing, own.parent, segment);
    for (size_t next = 1; segment.count > 0; segment = sim_segment(peer, whole, next++)) {
        pycoll_ticket all = {0};
        sim_receive(peer, own.parent, peer->sums, sim_segment(peer, whole, next), &all);
        for (int at = 0; at < own.count; at++)
            sim_send(peer, own.children[at], peer->sums, segment, &all);
        sim_wait(peer, &all);
    }
}

/* One child's next segment arrives, and the last sum leaves, while this one is added. */
static void reduce_up(sim_peer *peer, tree own) {
    sim_range whole = whole_in(peer), segment = sim_segment(peer, whole, 0);
    int last = own.count - 1, first_child = last < 0 ? SIM_NOBODY : own.children[last];
    pycoll_ticket sent = {0}, ahead[2] = {{0}};
    sim_receive(peer, first_child, peer->spare, segment, &ahead[0]);
    for (size_t next = 1; segment.count > 0; segment = sim_segment(peer, whole, next++)) {
        sim_receive(peer, first_child, peer->spare, sim_segment(peer, whole, next),
                    &ahead[next % 2]);
        sim_wait(peer, &ahead[(next - 1) % 2]);
        for (int at = last; at >= 0; at--) {
            if (at < last)
                sim_swap(peer, peer->spare, SIM_NOBODY, nothing, own.children[at], segment);
            sim_add(peer, at == last ? peer->own : peer->sums, segment);
        }
        sim_wait(peer, &sent);
        sim_send(peer, own.parent, own.count ? peer->sums : peer->own, segment, &sent);
    }
    sim_wait(peer, &sent);
    peer->own = own.count ? peer->sums : peer->own;
}

static void use_tree(sim_peer *peer, tree own) {
    pycoll_collective collective = peer->call.call.collective;
    if (collective != PYCOLL_BROADCAST)
        reduce_up(peer, own);
    if (collective != PYCOLL_BROADCAST && peer->call.rank == 0)
        sim_copy_range(peer, peer->sums, 0, peer->own, whole_in(peer));
    if (collective == PYCOLL_BROADCAST || collective == PYCOLL_ALLREDUCE)
        broadcast_down(peer, own);
    free(own.children);
}

static void linear(sim_peer *peer) {
    use_tree(peer, knomial_tree(peer, peer->call.size + 1));
}

static void binomial(sim_peer *peer) {
    use_tree(peer, knomial_tree(peer, 2));
}

static void knomial(sim_peer *peer) {
    use_tree(peer, knomial_tree(peer, 4));
}

static void binary(sim_peer *peer) {
    use_tree(peer, level_tree(peer, 2));
}

static void pipeline(sim_peer *peer) {
    use_tree(peer, level_tree(peer, 1));
}

/* Hand each rank its part of the root's `sums`, down a binomial tree. */
static void scatter(sim_peer *peer) {
    tree own = knomial_tree(peer, 2);
    int rank = peer->call.rank;
    sim_range whole = whole_in(peer);
    sim_swap(peer, peer->sums, SIM_NOBODY, nothing, own.parent,
             parts(peer, whole, rank, rank & -rank));
    for (const int *child = own.children; child < own.children + own.count; child++)
        sim_swap(peer, peer->sums, *child, parts(peer, whole, *child, *child - rank), SIM_NOBODY,
                 nothing);
    free(own.children);
}

/* ---- Hypercubes. Ranks past a power of two first pair up, and the odd one sits out. ---- */

typedef struct {
    int steps, pairs;
    int corner; /* SIM_NOBODY if this rank sits out */
} cube;

static int rank_of(cube shape, int corner) {
    return corner < shape.pairs ? 2 * corner : corner + shape.pairs;
}

static sim_ring edge(cube shape, int step) {
    int other = rank_of(shape, shape.corner ^ 1 << step);
    return (sim_ring){2, shape.corner >> step & 1, other, other};
}

static cube enter_cube(sim_peer *peer) {
    int rank = peer->call.rank, steps = 31 - __builtin_clz((unsigned)peer->call.size);
    int pairs = peer->call.size - (1 << steps);
    if (rank >= 2 * pairs)
        return (cube){steps, pairs, rank - pairs};
    if (rank % 2) {
        sim_swap_and_add(peer, peer->own, rank - 1, whole_in(peer), SIM_NOBODY, nothing);
        return (cube){steps, pairs, SIM_NOBODY};
    }
    sim_swap_and_add(peer, peer->own, SIM_NOBODY, nothing, rank + 1, whole_in(peer));
    peer->own = peer->sums;
    return (cube){steps, pairs, rank / 2};
}

static void leave_cube(sim_peer *peer, cube shape) {
    int rank = peer->call.rank;
    if (rank < 2 * shape.pairs)
        sim_swap(peer, peer->sums, rank % 2 ? SIM_NOBODY : rank + 1, whole_in(peer),
                 rank % 2 ? rank - 1 : SIM_NOBODY, whole_in(peer));
}

/* What a corner holds after `steps` halvings. */
static sim_range half_of(sim_range whole, int corner, int steps) {
    for (int step = 0; step < steps; step++)
        whole = sim_part(whole, corner >> step & 1, 2);
    return whole;
}

static void halve(sim_peer *peer, cube shape) {
    for (int step = 0; step < shape.steps && shape.corner != SIM_NOBODY; step++)
        sim_ring_reduce(peer, edge(shape, step), half_of(whole_in(peer), shape.corner, step));
}

/* ---- Allreduce and reduce ---- */

static void allreduce_doubling(sim_peer *peer) {
    cube shape = enter_cube(peer);
    for (int step = 0; step < shape.steps && shape.corner != SIM_NOBODY; step++) {
        int other = edge(shape, step).next;
        sim_swap_and_add(peer, peer->own, other, whole_in(peer), other, whole_in(peer));
        peer->own = peer->sums;
    }
    leave_cube(peer, shape);
}

static void allreduce_rabenseifner(sim_peer *peer) {
    cube shape = enter_cube(peer);
    sim_ring edges[MOST_STEPS];
    if (shape.corner != SIM_NOBODY) {
        for (int step = 0; step < shape.steps; step++)
            edges[step] = edge(shape, step);
        sim_rings_allreduce(peer, edges, shape.steps, whole_in(peer));
    }
    leave_cube(peer, shape);
}

static void allreduce_ring(sim_peer *peer) {
    sim_ring ring = all_ranks(peer);
    sim_rings_allreduce(peer, &ring, 1, whole_in(peer));
}

static void reduce_rabenseifner(sim_peer *peer) {
    cube shape = enter_cube(peer);
    halve(peer, shape);
    for (int step = shape.steps - 1; step >= 0 && shape.corner != SIM_NOBODY; step--) {
        sim_ring pair = edge(shape, step);
        sim_range upper = half_of(whole_in(peer), shape.corner | 1 << step, step + 1);
        sim_swap(peer, peer->sums, pair.position ? pair.next : SIM_NOBODY, upper,
                 pair.position ? SIM_NOBODY : pair.next, upper);
        if (pair.position)
            return;
    }
}

/* ---- Reduce-scatter. The sums are laid out as the input is. ---- */

static void keep_own_part(sim_peer *peer) {
    sim_copy_range(peer, peer->call.out, 0, peer->sums,
                   parts(peer, whole_in(peer), peer->call.rank, 1));
}

static void reduce_scatter_tree(sim_peer *peer) {
    binomial(peer);
    scatter(peer);
    keep_own_part(peer);
}

static void reduce_scatter_ring(sim_peer *peer) {
    sim_ring_reduce(peer, all_ranks(peer), whole_in(peer));
    keep_own_part(peer);
}

static void reduce_scatter_pairwise(sim_peer *peer) {
    sim_range whole = whole_in(peer), own = parts(peer, whole, peer->call.rank, 1);
    for (int step = 1; step < peer->call.size; step++) {
        int to = neighbour(peer, step);
        sim_swap_and_add(peer, peer->call.in, to, parts(peer, whole, to, 1), neighbour(peer, -step),
                         own);
        peer->own = peer->sums;
    }
    keep_own_part(peer);
}

static sim_range overlap(sim_range one, sim_range other) {
    size_t first = one.first > other.first ? one.first : other.first;
    size_t one_end = one.first + one.count, other_end = other.first + other.count;
    size_t end = one_end < other_end ? one_end : other_end;
    return (sim_range){first, end > first ? end - first : 0};
}

/* The longest messages go to the nearest ranks, so a last step takes the sums to their owners. */
static void reduce_scatter_halving(sim_peer *peer) {
    int rank = peer->call.rank;
    sim_range whole = whole_in(peer), own = parts(peer, whole, rank, 1);
    cube shape = enter_cube(peer);
    halve(peer, shape);

    pycoll_ticket all = {0};
    for (int corner = 0; corner < 1 << shape.steps; corner++)
        if (corner != shape.corner)
            sim_receive(peer, rank_of(shape, corner), peer->sums,
                        overlap(own, half_of(whole, corner, shape.steps)), &all);
    sim_range held =
        shape.corner == SIM_NOBODY ? nothing : half_of(whole, shape.corner, shape.steps);
    for (int owner = 0; owner < peer->call.size; owner++)
        if (owner != rank)
            sim_send(peer, owner, peer->sums, overlap(held, parts(peer, whole, owner, 1)), &all);
    sim_wait(peer, &all);
    keep_own_part(peer);
}

/* ---- Allgather, and the broadcasts that end with one ---- */

static void take_own_part(sim_peer *peer) {
    if (peer->call.call.collective == PYCOLL_BROADCAST)
        scatter(peer);
    else
        sim_copy_range(peer, peer->call.out, (size_t)peer->call.rank * peer->call.call.count,
                       peer->call.in, whole_in(peer));
}

static void allgather_ring(sim_peer *peer) {
    take_own_part(peer);
    sim_ring_gather(peer, all_ranks(peer), peer->call.out, whole_out(peer));
}

/* Only for a power of two. */
static void allgather_doubling(sim_peer *peer) {
    take_own_part(peer);
    for (int span = 1, rank = peer->call.rank; span < peer->call.size; span *= 2)
        sim_swap(peer, peer->call.out, rank ^ span,
                 parts(peer, whole_out(peer), rank & -span, span), rank ^ span,
                 parts(peer, whole_out(peer), (rank ^ span) & -span, span));
}

/* Gathers from this rank's part on, and rotates at the end. */
static void allgather_bruck(sim_peer *peer) {
    int rank = peer->call.rank, size = peer->call.size;
    sim_range whole = whole_out(peer);
    sim_copy_range(peer, peer->spare, 0, peer->call.in, whole_in(peer));
    for (int span = 1; span < size; span *= 2) {
        sim_range fresh = parts(peer, whole, span, span);
        sim_swap(peer, peer->spare, neighbour(peer, -span), (sim_range){0, fresh.count},
                 neighbour(peer, span), fresh);
    }
    sim_copy_range(peer, peer->call.out, parts(peer, whole, rank, 1).first, peer->spare,
                   parts(peer, whole, 0, size - rank));
    sim_copy_range(peer, peer->call.out, 0, peer->spare, parts(peer, whole, size - rank, rank));
}

/* Pairs of parts go left and right in turn (Chen et al., 2005). Only for an even size. */
static void allgather_neighbours(sim_peer *peer) {
    int rank = peer->call.rank, pairs = peer->call.size / 2, direction = rank % 2 ? 1 : -1;
    sim_range whole = whole_out(peer), last = sim_part(whole, rank / 2, pairs);
    take_own_part(peer);
    sim_swap(peer, peer->call.out, rank ^ 1, parts(peer, whole, rank, 1), rank ^ 1,
             parts(peer, whole, rank ^ 1, 1));
    for (int step = 1; step < pairs; step++, direction = -direction) {
        sim_range fresh = sim_part(whole, rank / 2 + direction * ((step + 1) / 2), pairs);
        int other = neighbour(peer, direction);
        sim_swap(peer, peer->call.out, other, last, other, fresh);
        last = fresh;
    }
}

/* ---- All-to-all ---- */

static void alltoall_in_batches(sim_peer *peer, int batch) {
    sim_range whole = whole_in(peer), own = parts(peer, whole, peer->call.rank, 1);
    sim_copy_range(peer, peer->call.out, own.first, peer->call.in, own);
    for (int first = 1; first < peer->call.size; first += batch) {
        int end = first + batch < peer->call.size ? first + batch : peer->call.size;
        pycoll_ticket all = {0};
        for (int step = first; step < end; step++) {
            int from = neighbour(peer, -step), to = neighbour(peer, step);
            sim_receive(peer, from, peer->call.out, parts(peer, whole, from, 1), &all);
            sim_send(peer, to, peer->call.in, parts(peer, whole, to, 1), &all);
        }
        sim_wait(peer, &all);
    }
}

static void alltoall_pairwise(sim_peer *peer) {
    alltoall_in_batches(peer, 1);
}

static void alltoall_scattered(sim_peer *peer) {
    alltoall_in_batches(peer, 32);
}

static void alltoall_linear(sim_peer *peer) {
    alltoall_in_batches(peer, peer->call.size);
}

/* Copy the parts of `sums` whose number has the bit `span` to the start of `packed`, or back. */
static sim_range pack(sim_peer *peer, char *packed, int span, bool back) {
    sim_range done = {0, 0};
    for (int first = span; first < peer->call.size; first += 2 * span) {
        sim_range run = parts(peer, whole_in(peer), first, span);
        if (back)
            sim_copy_range(peer, peer->sums, run.first, packed, (sim_range){done.count, run.count});
        else
            sim_copy_range(peer, packed, done.count, peer->sums, run);
        done.count += run.count;
    }
    return done;
}

/* Part k of `sums` has k ranks to go, and takes them bit by bit. */
static void alltoall_bruck(sim_peer *peer) {
    sim_range whole = whole_in(peer);
    int size = peer->call.size;
    for (int k = 0; k < size; k++)
        sim_copy_range(peer, peer->sums, parts(peer, whole, k, 1).first, peer->call.in,
                       parts(peer, whole, neighbour(peer, k), 1));
    for (int span = 1; span < size; span *= 2) {
        pycoll_ticket both = {0};
        sim_range packed = pack(peer, peer->spare, span, false);
        sim_receive(peer, neighbour(peer, -span), peer->call.out, packed, &both);
        sim_send(peer, neighbour(peer, span), peer->spare, packed, &both);
        sim_wait(peer, &both);
        pack(peer, peer->call.out, span, true);
    }
    for (int k = 0; k < size; k++)
        sim_copy_range(peer, peer->call.out, parts(peer, whole, neighbour(peer, -k), 1).first,
                       peer->sums, parts(peer, whole, k, 1));
}

static void pingpong(sim_peer *peer) {
    int rank = peer->call.rank;
    for (int sender = 0; sender < 2; sender++)
        sim_swap(peer, peer->call.out, rank == sender ? !rank : SIM_NOBODY, whole_in(peer),
                 rank == sender ? SIM_NOBODY : !rank, whole_in(peer));
}

sim_algorithm *sim_classic(pycoll_collective collective, const char *name) {
    static const struct {
        pycoll_collective collective;
        const char *name;
        sim_algorithm *run;
    } table[] = {
        {PYCOLL_ALLREDUCE, "binomial", binomial},
        {PYCOLL_ALLREDUCE, "doubling", allreduce_doubling},
        {PYCOLL_ALLREDUCE, "rabenseifner", allreduce_rabenseifner},
        {PYCOLL_ALLREDUCE, "ring", allreduce_ring},
        {PYCOLL_REDUCE_SCATTER, "binomial", reduce_scatter_tree},
        {PYCOLL_REDUCE_SCATTER, "halving", reduce_scatter_halving},
        {PYCOLL_REDUCE_SCATTER, "pairwise", reduce_scatter_pairwise},
        {PYCOLL_REDUCE_SCATTER, "ring", reduce_scatter_ring},
        {PYCOLL_ALLGATHER, "bruck", allgather_bruck},
        {PYCOLL_ALLGATHER, "doubling", allgather_doubling},
        {PYCOLL_ALLGATHER, "neighbours", allgather_neighbours},
        {PYCOLL_ALLGATHER, "ring", allgather_ring},
        {PYCOLL_BROADCAST, "binary", binary},
        {PYCOLL_BROADCAST, "binomial", binomial},
        {PYCOLL_BROADCAST, "doubling", allgather_doubling},
        {PYCOLL_BROADCAST, "knomial", knomial},
        {PYCOLL_BROADCAST, "linear", linear},
        {PYCOLL_BROADCAST, "pipeline", pipeline},
        {PYCOLL_BROADCAST, "ring", allgather_ring},
        {PYCOLL_REDUCE, "binary", binary},
        {PYCOLL_REDUCE, "binomial", binomial},
        {PYCOLL_REDUCE, "linear", linear},
        {PYCOLL_REDUCE, "pipeline", pipeline},
        {PYCOLL_REDUCE, "rabenseifner", reduce_rabenseifner},
        {PYCOLL_ALLTOALL, "bruck", alltoall_bruck},
        {PYCOLL_ALLTOALL, "linear", alltoall_linear},
        {PYCOLL_ALLTOALL, "pairwise", alltoall_pairwise},
        {PYCOLL_ALLTOALL, "scattered", alltoall_scattered},
        {PYCOLL_SEND, "pingpong", pingpong},
    };
    for (size_t at = 0; at < sizeof table / sizeof *table; at++)
        if (table[at].collective == collective && strcmp(table[at].name, name) == 0)
            return table[at].run;
    sim_fail("%s has no algorithm '%s'.", pycoll_collective_name(collective), name);
}

/* Run among those `ranks` of the call, if this rank is one of them. */
static void run_among(sim_peer *peer, const int *ranks, int count, pycoll_collective collective,
                      sim_algorithm *algorithm) {
    sim_peer part = *peer;
    part.members = ranks;
    part.call.size = count;
    part.call.call.collective = collective;
    for (part.call.rank = 0; part.call.rank < count; part.call.rank++)
        if (ranks[part.call.rank] == peer->call.rank)
            algorithm(&part);
    peer->own = part.own;
}

void sim_by_node(sim_peer *peer, sim_algorithm *algorithm, const int *members) {
    size_t size = (size_t)peer->call.size;
    int *leaders = sim_new(size, sizeof(int)), *locals = sim_new(size, sizeof(int));
    int leader_count = 0, local_count = 0;
    bool *led = sim_new((size_t)sim_job.node_count, sizeof(bool));
    for (int rank = 0; rank < peer->call.size; rank++) {
        const sim_node *node = sim_job.ranks[members[rank]].node;
        if (!led[node - sim_job.nodes])
            leaders[leader_count++] = rank;
        led[node - sim_job.nodes] = true;
        if (node == sim_own_rank()->node)
            locals[local_count++] = rank;
    }

    pycoll_collective collective = peer->call.call.collective;
    if (collective != PYCOLL_BROADCAST)
        run_among(peer, locals, local_count, PYCOLL_REDUCE, binomial);
    run_among(peer, leaders, leader_count, collective, algorithm);
    if (collective != PYCOLL_REDUCE)
        run_among(peer, locals, local_count, PYCOLL_BROADCAST, binomial);
    free(leaders);
    free(locals);
    free(led);
}
