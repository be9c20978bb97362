/* A ring on each lane's first axis, and swing on the later ones. Not neighbour-only.
 *
 *     8x8x8     first axis   later axes
 *     torus      7 steps      14 steps      The later axes carry an eighth of the bytes, in short
 *     this       7 steps       6 steps      messages that wait behind other lanes' long ones.
 *
 * Swing alone would need scratch space for a whole fragment. After the ring of ring.c, only one
 * block is left, so fragments can be as long as there. The cost is that of `torus`, with log2(d)
 * steps each way for a later axis of d nodes, and a little more on the links where swing goes
 * several hops. An axis whose length is no power of two keeps its ring. */
#include "plan/ring.h"
#include "plan/swing.h"

static unsigned axes_that_swing(const pycoll_grid *grid) {
    unsigned axes = 0;
    for (int axis = 0; axis < grid->axes; axis++) {
        int length = grid->axis[axis].length;
        axes |= (unsigned)(length > 2 && pycoll_is_power_of_two(length)) << axis;
    }
    return axes;
}

static void build(pycoll_builder *builder) {
    const pycoll_grid *grid = &builder->plan->setup->embedding->torus;
    int first = builder->cursor->lane->first_axis;
    unsigned swinging = axes_that_swing(grid) & ~(1U << first);
    for (int turn = 0; turn < grid->axes; turn++)
        if (!(swinging >> (first + turn) % grid->axes & 1))
            pycoll_build_ring(builder, (first + turn) % grid->axes);
    pycoll_build_swing(builder, swinging);
}

static void cost_terms(pycoll_costing *costing) {
    const pycoll_grid *grid = costing->grid;
    unsigned swinging = axes_that_swing(grid) & ~(1U << costing->first_axis);
    for (int turn = 0; turn < grid->axes; turn++) {
        int axis = (costing->first_axis + turn) % grid->axes;
        if (swinging >> axis & 1)
            continue;
        pycoll_add_ring_term(costing, axis, costing->bytes);
        costing->bytes /= grid->axis[axis].length;
    }
    pycoll_add_swing_terms(costing, swinging);
}

/* Swing's phases are too many and too short to be worth keeping in step. */
static pycoll_pacing pacing(const pycoll_setup *setup, const pycoll_call *call) {
    pycoll_pacing of_rings = pycoll_ring_pacing(setup, call);
    return of_rings == PYCOLL_IN_STEP ? PYCOLL_START_TOGETHER : of_rings;
}

/* Where nothing limits its fragments, a long vector keeps the links full in `torus` too. It then
 * stays off the links that other groups may need. */
static bool is_worth_leaving_neighbours(const pycoll_setup *setup, const pycoll_call *call) {
    enum { LONG_BYTES = 64 << 20 };
    return pycoll_call_bytes(call) <= LONG_BYTES || pycoll_call_has_partial_form(call) ||
           setup->embedding->most_local > 1;
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    const pycoll_grid *grid = &setup->embedding->torus;
    return pycoll_competes_if(pycoll_is_routed(setup, call) && pycoll_is_free_choice(call) &&
                              call->collective == PYCOLL_ALLREDUCE && !setup->strict &&
                              grid->axes > 1 && axes_that_swing(grid) != 0 &&
                              is_worth_leaving_neighbours(setup, call));
}

const pycoll_method_entry pycoll_by_ring_then_swing = {
    .name = "ring, then swing",
    .applies = applies,
    .reduce = build,
    .has_segments = true,
    .grid = pycoll_torus_grid,
    .lane_weight = pycoll_ring_lane_weight,
    .pacing = pacing,
    .shape = pycoll_ring_shape,
    .cost_terms = cost_terms,
};
