#include "plan/shifts.h"

#include "plan/range.h"

pycoll_rank_torus pycoll_rank_torus_at(const pycoll_embedding *embedding, int rank) {
    const pycoll_grid *grid = &embedding->torus;
    if (grid->axes == 0 || embedding->fewest_local < embedding->most_local)
        return (pycoll_rank_torus){embedding, NULL, 1, {embedding->ranks}, {rank}};

    pycoll_rank_torus torus = {.embedding = embedding, .grid = grid, .axes = grid->axes + 1};
    int cell = grid->cell_of[embedding->node_of[rank]];
    for (int axis = 0; axis < grid->axes; axis++) {
        torus.length[axis] = grid->axis[axis].length;
        torus.here[axis] = cell % torus.length[axis];
        cell /= torus.length[axis];
    }
    torus.length[grid->axes] = embedding->most_local;
    torus.here[grid->axes] = embedding->local_of[rank];
    return torus;
}

pycoll_shift pycoll_shift_numbered(const pycoll_rank_torus *torus, int number) {
    pycoll_shift shift = {{0}};
    for (int axis = 0; axis < torus->axes && number > 0; axis++) {
        shift.by[axis] = number % torus->length[axis];
        number /= torus->length[axis];
    }
    return shift;
}

static int moved(const pycoll_rank_torus *torus, int axis, int by) {
    int length = torus->length[axis], position = torus->here[axis] + by;
    return position < 0 ? position + length : position >= length ? position - length : position;
}

int pycoll_shifted(const pycoll_rank_torus *torus, const pycoll_shift *shift, int sign) {
    int last = torus->axes - 1, cell = 0;
    int within = moved(torus, last, sign * shift->by[last]);
    if (!torus->grid)
        return within;
    for (int axis = last - 1; axis >= 0; axis--)
        cell = cell * torus->length[axis] + moved(torus, axis, sign * shift->by[axis]);
    const pycoll_embedding *embedding = torus->embedding;
    return embedding->members[embedding->first_member[torus->grid->node_at[cell]] + within];
}

static bool are_coprime(size_t a, size_t b) {
    while (b > 0) {
        size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a == 1;
}

/* The golden ratio leaves the most even gaps. */
size_t pycoll_spreading_stride(size_t count) {
    size_t stride = (size_t)(0.618034 * (double)count);
    while (!are_coprime(count, stride))
        stride++;
    return stride;
}

int pycoll_turns(const pycoll_embedding *embedding) {
    return embedding->nodes > 1 ? (embedding->most_local - 1) / PYCOLL_MOST_SENDERS + 1 : 1;
}

void pycoll_await_turn(const pycoll_plan *plan, pycoll_step *step) {
    const pycoll_embedding *embedding = plan->setup->embedding;
    const int *first = &embedding->first_member[embedding->node_of[plan->rank]];
    step->within_node = pycoll_turns(embedding) > 1 && first[1] - first[0] > 1;
}

int pycoll_senders_for_rank(const pycoll_embedding *embedding) {
    int receivers = (embedding->most_local - 1) / pycoll_turns(embedding) + 1;
    return PYCOLL_MOST_SENDERS / (embedding->nodes > 1 ? receivers : 1);
}

void pycoll_cut_numbered_slots(int slots, pycoll_schedule *schedule) {
    schedule->lane[0] = (pycoll_lane){.direction = 1, .range = {0, (size_t)slots}};
    schedule->window = slots;
    schedule->fragment = schedule->chunk = 1;
}

void pycoll_add_send(pycoll_step *step, int peer, pycoll_buffer buffer, pycoll_range bytes) {
    if (bytes.count > 0)
        step->send[step->sends++] = (pycoll_transfer){
            .peer = peer, .buffer = buffer, .offset = bytes.begin, .count = bytes.count};
}

void pycoll_add_receive(pycoll_step *step, int peer, pycoll_range bytes) {
    if (bytes.count > 0)
        step->receive[step->receives++] =
            (pycoll_transfer){.peer = peer, .offset = bytes.begin, .count = bytes.count};
}

void pycoll_add_copy(pycoll_step *step, int rank, pycoll_place from, pycoll_range to) {
    if (to.count > 0)
        step->receive[step->receives++] = (pycoll_transfer){.peer = rank,
                                                            .buffer = from.buffer,
                                                            .offset = to.begin,
                                                            .count = to.count,
                                                            .source = from.origin};
}
