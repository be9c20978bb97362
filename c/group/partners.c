#include "group/partners.h"

#include <stdlib.h>

typedef struct {
    const pycoll_group *group;
    pycoll_partner *partners;
    int count, room;
    bool is_near, out_of_memory;
    int first_lane[PYCOLL_MAX_AXES], lanes; /* of the torus */
    int spare_lane;                         /* for the next partner that lies on none of its axes */
} listing;

/* A lane is an axis and a direction, so that each interface has one stream out and one in. On an
 * axis of two nodes, both directions are the same link. */
static bool find_lanes(const listing *list, int own_node, int node, pycoll_partner *partner) {
    const pycoll_grid *torus = &list->group->embedding->torus;
    int differing = 0;
    for (int axis = 0, stride = 1; axis < torus->axes; stride *= torus->axis[axis++].length) {
        int length = torus->axis[axis].length;
        int ahead =
            torus->cell_of[node] / stride % length - torus->cell_of[own_node] / stride % length;
        if (ahead == 0)
            continue;
        bool forward =
            torus->axis[axis].closed ? 2 * ((ahead + length) % length) <= length : ahead > 0;
        partner->out_lane = list->first_lane[axis] + (length > 2 && forward);
        partner->in_lane = list->first_lane[axis] + (length > 2 && !forward);
        differing++;
    }
    return differing == 1;
}

static void add_rank(listing *list, int rank) {
    const pycoll_group *group = list->group;
    const pycoll_embedding *embedding = group->embedding;
    int own = group->roster.rank;
    bool both_work = rank < embedding->ranks && own < embedding->ranks;
    if (rank == own || (both_work && embedding->node_of[rank] == embedding->node_of[own]))
        return;
    for (int at = 0; at < list->count; at++)
        if (list->partners[at].rank == rank)
            return;
    if (list->count == list->room) {
        int room = list->room + PYCOLL_MOST_SENDERS;
        pycoll_partner *larger = realloc(list->partners, (size_t)room * sizeof *larger);
        list->out_of_memory |= !larger;
        if (!larger)
            return;
        list->partners = larger;
        list->room = room;
    }
    pycoll_partner *partner = &list->partners[list->count++];
    *partner = (pycoll_partner){rank, group->world_ranks ? group->world_ranks[rank] : rank,
                                .is_near = list->is_near};
    if (!both_work || !find_lanes(list, embedding->node_of[own], embedding->node_of[rank], partner))
        partner->out_lane = partner->in_lane = list->spare_lane++;
}

/* ---- Neighbours ---- */

static void add_node(listing *list, int node) {
    const pycoll_embedding *embedding = list->group->embedding;
    int member = embedding->first_member[node] + embedding->local_of[list->group->roster.rank];
    if (member < embedding->first_member[node + 1])
        add_rank(list, embedding->members[member]);
}

static void add_grid(listing *list, const pycoll_grid *grid, int node) {
    for (int axis = 0, stride = 1; axis < grid->axes; stride *= grid->axis[axis++].length) {
        int length = grid->axis[axis].length, cell = grid->cell_of[node],
            here = cell / stride % length;
        for (int there = here - 1; there <= here + 1; there += 2)
            if (grid->axis[axis].closed || (there >= 0 && there < length))
                add_node(list, grid->node_at[cell + ((there + length) % length - here) * stride]);
    }
}

static void add_ordered_tree(listing *list, const pycoll_ordered_tree *tree, int node) {
    int position = tree->position_of[node], parent = position - 1;
    while (parent >= 0 && tree->end[parent] <= position)
        parent--;
    if (parent >= 0)
        add_node(list, tree->node_at[parent]);
    for (int child = position + 1; child < tree->end[position]; child = tree->end[child])
        add_node(list, tree->node_at[child]);
}

static void add_neighbours(listing *list) {
    const pycoll_embedding *embedding = list->group->embedding;
    const pycoll_tree *tree = &embedding->tree;
    int node = embedding->node_of[list->group->roster.rank];
    add_grid(list, &embedding->torus, node);
    for (int forest = 0; forest < embedding->forests; forest++)
        for (int at = 0; at < embedding->forest[forest].trees; at++)
            add_ordered_tree(list, &embedding->forest[forest].tree[at], node);
    if (tree->parent[node] >= 0)
        add_node(list, tree->parent[node]);
    for (int at = tree->first_child[node]; at < tree->first_child[node + 1]; at++)
        add_node(list, tree->children[at]);
    add_grid(list, &embedding->ring, node);
}

/* ---- Swing's pairs ---- */

static void add_peers_of(listing *list, const pycoll_plan *plan) {
    size_t capacity = (size_t)pycoll_step_capacity(plan->setup);
    pycoll_transfer *transfers = malloc(2 * capacity * sizeof *transfers);
    list->out_of_memory |= !transfers;
    for (int slot = 0; transfers && slot < plan->schedule->lanes * plan->schedule->window; slot++) {
        pycoll_step step = {.send = transfers, .receive = transfers + capacity};
        pycoll_cursor cursor;
        for (pycoll_cursor_start(&cursor, plan, slot); pycoll_cursor_next(&cursor, &step);) {
            for (int at = 0; at < step.sends; at++)
                add_rank(list, step.send[at].peer);
            for (int at = 0; at < step.receives; at++)
                add_rank(list, step.receive[at].peer);
        }
    }
    free(transfers);
}

/* Swing wins the short and middling allreduces. Its pairs depend on its form, not on the size. */
static void add_swing_pairs(listing *list) {
    const pycoll_group_facts *facts = &list->group->facts;
    for (size_t count = 2; count <= 1 << 19; count *= 8) {
        pycoll_schedule schedule;
        pycoll_plan plan = {.setup = &facts->setup,
                            .schedule = &schedule,
                            .call = {PYCOLL_ALLREDUCE, PYCOLL_FLOAT32, PYCOLL_SUM, facts->algorithm,
                                     .count = count},
                            .rank = facts->rank};
        if (pycoll_select(plan.setup, &plan.call, &schedule) == PYCOLL_OK &&
            (schedule.method == PYCOLL_BY_SWING_LATENCY ||
             schedule.method == PYCOLL_BY_SWING_BANDWIDTH ||
             schedule.method == PYCOLL_BY_RING_THEN_SWING))
            add_peers_of(list, &plan);
    }
}

pycoll_status pycoll_list_partners(const pycoll_group *group, pycoll_utofu_options *options) {
    const pycoll_grid *torus = &group->embedding->torus;
    listing list = {.group = group, .is_near = true};
    for (int axis = 0; axis < torus->axes; axis++) {
        list.first_lane[axis] = list.lanes;
        list.lanes += torus->axis[axis].length > 2 ? 2 : 1;
    }
    list.spare_lane = list.lanes;

    if (!pycoll_serves(group))
        add_neighbours(&list);
    list.is_near = false;
    if (!pycoll_serves(group))
        add_swing_pairs(&list);
    for (int rank = 0; group->roster.size <= PYCOLL_MOST_SENDERS && rank < group->roster.size;
         rank++)
        add_rank(&list, rank);

    options->partners = list.partners;
    options->count = list.count;
    options->lanes = list.lanes > 0 ? list.lanes : 1;
    return list.out_of_memory ? pycoll_out_of_memory("a group's uTofu partners") : PYCOLL_OK;
}
