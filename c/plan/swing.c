/* Swing (De Sensi et al., NSDI 2024): pairs at distances 1, 1, 3, 5, 11, ... on each axis in turn.
 * Not neighbour-only. The bandwidth form halves its range at each of log2(p) steps and then
 * doubles it again; the latency form swaps the whole range log2(p) times. */
#include "plan/phase.h"

static void distribute_to_partner(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    (void)index;
    pycoll_step_copy(phase, step, phase->kept);
    pycoll_step_send(phase, step, phase->as.pair.peer, phase->kept, 0);
    pycoll_step_receive(phase, step, phase->as.pair.peer, phase->as.pair.taken, 0, false);
}

static pycoll_phase *build_pair(pycoll_builder *builder, int peer, pycoll_range kept,
                                pycoll_range taken) {
    pycoll_phase *phase = pycoll_add_phase(builder, distribute_to_partner, kept);
    phase->as.pair.peer = peer;
    phase->as.pair.taken = taken;
    phase->inbox = kept.count;
    return phase;
}

/* An axis cut down to a power of two: each of the first `spare` pairs of nodes acts as one. */
typedef struct {
    pycoll_row row;
    int length, position, spare;
    int rounds;
    bool direct; /* short and no power of two: one step to all the others instead */
} swing_axis;

static int peer_at(const pycoll_builder *builder, const swing_axis *axis, int position) {
    return pycoll_rank_at(builder->plan, &axis->row,
                          position < axis->spare ? 2 * position : position + axis->spare);
}

static swing_axis build_shortening(pycoll_builder *builder, pycoll_row row) {
    swing_axis axis = {.row = row, .length = 1};
    for (; 2 * axis.length <= row.length; axis.length *= 2)
        axis.rounds++;
    axis.spare = row.length - axis.length;
    if (pycoll_swing_is_direct(row.length))
        return (swing_axis){.row = row, .rounds = 1, .direct = true};

    if (row.position >= 2 * axis.spare) {
        axis.position = row.position - axis.spare;
        return axis;
    }
    pycoll_range all = builder->range, nothing = {all.begin, 0};
    bool stays = row.position % 2 == 0;
    build_pair(builder, pycoll_rank_at(builder->plan, &row, row.position ^ 1),
               stays ? all : nothing, stays ? nothing : all);
    axis.position = row.position / 2;
    return axis;
}

/* 1, -1, 3, -5, 11, ..., modulo 2^32. Even positions step by it, and odd ones against it. */
static unsigned swing_distance(int round) {
    unsigned distance = 1, term = 1;
    while (round-- > 0) {
        term *= (unsigned)-2;
        distance += term;
    }
    return distance;
}

static unsigned swing_partner(unsigned position, int round) {
    return position % 2 ? position - swing_distance(round) : position + swing_distance(round);
}

/* The half that a position keeps. All later partners must keep the same one: they are the
 * positions whose even partner in the next round is the same modulo 2^(round + 2). */
static int kept_half(unsigned position, int round, int rounds) {
    if (round + 1 == rounds)
        return (int)(position % 2);
    unsigned even = position % 2 ? swing_partner(position, round + 1) : position;
    return (int)(even >> (round + 1) & 1);
}

static void build_round(pycoll_builder *builder, const swing_axis *axis, int round) {
    const pycoll_plan *plan = builder->plan;
    bool halves = plan->schedule->method == PYCOLL_BY_SWING_BANDWIDTH;
    pycoll_range range = builder->range;

    if (axis->direct) {
        if (halves)
            pycoll_build_direct(builder, axis->row, axis->row.length, 0);
        else
            pycoll_build_all_at_once(builder, axis->row);
        return;
    }
    /* Lanes of the other direction see the axis in a mirror, and so use the other links. */
    unsigned mirror = (unsigned)builder->cursor->lane->direction, mask = (unsigned)axis->length - 1;
    unsigned here = (unsigned)axis->position * mirror;
    /* Where one owner finishes each element the brackets do no harm; otherwise a butterfly keeps
     * the bits equal. */
    bool swings = halves || pycoll_swing_brackets_alike(&plan->call, axis->length);
    unsigned partner = swings ? swing_partner(here, round) : here ^ 1U << round;
    int peer = peer_at(builder, axis, (int)(partner * mirror & mask));

    if (halves) {
        int half = kept_half(here, round, axis->rounds);
        build_pair(builder, peer, pycoll_part(range, 2, half), pycoll_part(range, 2, 1 - half));
    } else {
        build_pair(builder, peer, range, range)->symmetric = true;
    }
}

void pycoll_build_swing(pycoll_builder *builder, const pycoll_grid *grid) {
    swing_axis axes[PYCOLL_MAX_AXES];
    int count = grid ? grid->axes : 1, rounds = 0;

    for (int turn = 0; turn < count; turn++) {
        int axis = (builder->cursor->lane->first_axis + turn) % count;
        axes[turn] = build_shortening(builder, grid ? pycoll_axis_row(builder->plan, grid, axis)
                                                    : pycoll_flat_row(builder->plan));
        if (axes[turn].rounds > rounds)
            rounds = axes[turn].rounds;
    }
    /* All axes take their short distances first, while the messages are still large. */
    for (int round = 0; round < rounds; round++)
        for (int turn = 0; turn < count; turn++)
            if (round < axes[turn].rounds && builder->range.count > 0)
                build_round(builder, &axes[turn], round);
}
