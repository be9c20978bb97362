/* Phases without messages, which move a fragment into and out of the stage. */
#include "plan/phase.h"

enum { PARTS_AT_ONCE = 16 };

static void move_range(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    (void)index;
    pycoll_step_copy(phase, step, phase->range);
}

pycoll_phase *pycoll_build_move(pycoll_builder *builder, pycoll_range range) {
    pycoll_phase *phase = pycoll_add_phase(builder, move_range, builder->range);
    phase->range = range;
    return phase;
}

/* The rank that is left with part `index` of the stage once a lane has reduced it. */
static int owner_of_part(const pycoll_plan *plan, const pycoll_lane *lane, int index) {
    if (!lane)
        return index;
    const pycoll_embedding *embedding = plan->setup->embedding;
    const pycoll_grid *grid = pycoll_grid_of(plan->setup, plan->schedule);
    int position[PYCOLL_MAX_AXES] = {0}, cell = 0;

    for (int turn = grid->axes - 1; turn >= 0; turn--) {
        int axis = (lane->first_axis + turn) % grid->axes;
        position[axis] = index % grid->axis[axis].length;
        index /= grid->axis[axis].length;
    }
    for (int axis = grid->axes - 1; axis >= 0; axis--)
        cell = cell * grid->axis[axis].length + position[axis];
    return embedding->members[embedding->first_member[grid->node_at[cell]] + index];
}

static void move_parts(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    const pycoll_plan *plan = phase->plan;
    size_t piece = phase->as.parts.piece, part_units = pycoll_units(&plan->call);
    int first = (int)index * PARTS_AT_ONCE;
    bool loads = phase->to == PYCOLL_STAGE;

    for (int part = first; part < plan->setup->embedding->ranks && part < first + PARTS_AT_ONCE;
         part++) {
        size_t staged = (size_t)part * piece;
        size_t theirs = (size_t)owner_of_part(plan, phase->as.parts.lane, part) * part_units;
        step->receive[step->receives++] =
            (pycoll_transfer){plan->rank, phase->from, phase->to_origin + (loads ? staged : theirs),
                              piece, phase->from_origin + (loads ? theirs : staged)};
    }
}

static void no_messages(const pycoll_phase *phase, pycoll_step *step) {
    (void)phase, (void)step;
}

pycoll_phase *pycoll_build_parts(pycoll_builder *builder, const pycoll_lane *lane, size_t piece) {
    pycoll_phase *phase = pycoll_add_phase(builder, move_parts, builder->range);
    phase->summarise = no_messages;
    phase->as.parts.lane = lane;
    phase->as.parts.piece = piece;
    phase->steps = pycoll_ceil_div((size_t)builder->plan->setup->embedding->ranks, PARTS_AT_ONCE);
    return phase;
}
