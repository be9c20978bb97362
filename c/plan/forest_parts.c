/* Allgather and reduce_scatter on a forest. The parts lie in a tree's preorder, so that those of a
 * subtree are one range. Chunk after chunk is gathered at the root and broadcast from there, both
 * in one pipeline. Run backwards, a chunk is summed at the root and scattered to its owners.
 *
 *            root          sends chunk 5 down, while it gathers chunk 6
 *           /    \
 *          o      o        sends 4 down, and gathers what its subtree has of 7
 *         / \      \
 *        o   o      o      receives 4, and sends up what it has of 7
 *
 * A node holds a chunk for one step only, so a fragment may be far longer than the stage. Nearly
 * all subtrees are small, and n bytes on k trees put little more on a link than the broadcast's
 * n/k. With chunks of c that takes 2 height + n/kc steps. */
#include "plan/forest.h"

/* Places for chunks in a compact stage. Two take turns to be received in and sent from. */
enum { GATHERED = 0, BROADCAST = 2, PLACES = 4 };

static const pycoll_forest *forest_of(const pycoll_setup *setup) {
    return &setup->embedding->forest[setup->embedding->forests - 1];
}

static const pycoll_ordered_tree *tree_of(const pycoll_plan *plan, const pycoll_lane *lane) {
    return &forest_of(plan->setup)->tree[lane - plan->schedule->lane];
}

static size_t end_of(pycoll_range range) {
    return range.begin + range.count;
}

static pycoll_range within(pycoll_range range, size_t begin, size_t end) {
    begin = pycoll_max(begin, range.begin);
    end = pycoll_min(end, end_of(range));
    return (pycoll_range){begin, end > begin ? end - begin : 0};
}

/* The chunk whose turn it is `delay` steps before `index`. Empty outside the pipeline. */
static pycoll_range chunk_at(const pycoll_phase *phase, size_t index, size_t delay) {
    size_t chunk = phase->plan->schedule->chunk, chunks = phase->as.forest.chunks;
    if (index < delay || index - delay >= chunks)
        return (pycoll_range){0, 0};
    return pycoll_piece(phase->range, chunk, (phase->as.forest.first + index - delay) % chunks);
}

/* The verbs put any range that starts in the kept one in its place there, so a chunk's length is
 * left free behind that. */
static size_t place_of(const pycoll_phase *phase, pycoll_range range, size_t place) {
    size_t within_kept = range.begin - phase->kept.begin;
    if (within_kept < phase->kept.count)
        return within_kept;
    return phase->kept.count + (1 + place) * phase->plan->schedule->chunk;
}

static pycoll_range own_subtree_in(const pycoll_phase *phase, pycoll_range chunk) {
    return within(chunk, phase->kept.begin, phase->as.forest.end[phase->as.forest.children]);
}

static void gather_from_children(const pycoll_phase *phase, pycoll_step *step, pycoll_range chunk,
                                 size_t place) {
    const size_t *end = phase->as.forest.end;
    pycoll_range all = own_subtree_in(phase, chunk);
    int position = phase->row.position + 1;
    for (int child = 0; all.count > 0 && child < phase->as.forest.children; child++) {
        pycoll_range theirs = within(chunk, end[child], end[child + 1]);
        pycoll_step_receive(phase, step, pycoll_rank_at(phase->plan, &phase->row, position), theirs,
                            place_of(phase, all, place) + theirs.begin - all.begin, true);
        position = phase->as.forest.tree->end[position];
    }
}

static void send_to_children(const pycoll_phase *phase, pycoll_step *step, pycoll_range chunk,
                             size_t place) {
    const int *end = phase->as.forest.tree->end;
    int here = phase->row.position;
    if (phase->as.forest.children == 0)
        return;
    pycoll_step_copy(phase, step, chunk, place_of(phase, chunk, place));
    for (int child = here + 1; child < end[here]; child = end[child])
        pycoll_step_send(phase, step, pycoll_rank_at(phase->plan, &phase->row, child), chunk,
                         place_of(phase, chunk, place));
}

static void send_to_parent(const pycoll_phase *phase, pycoll_step *step, pycoll_range chunk,
                           size_t place) {
    pycoll_range all = own_subtree_in(phase, chunk);
    pycoll_step_send(phase, step, phase->as.forest.parent, all, place_of(phase, all, place));
}

static void receive_from_parent(const pycoll_phase *phase, pycoll_step *step, pycoll_range chunk,
                                size_t place) {
    pycoll_step_receive(phase, step, phase->as.forest.parent, chunk, place_of(phase, chunk, place),
                        phase->as.forest.children > 0);
}

/* A chunk that a node gathers in one step is back from the root 2 x depth steps later. */
static void distribute(const pycoll_phase *phase, size_t index, pycoll_step *step) {
    size_t round_trip = 2 * (size_t)phase->as.forest.depth, now = index % 2, before = 1 - now;
    pycoll_range falling = chunk_at(phase, index, round_trip + 1);

    send_to_children(phase, step, falling, (round_trip > 0 ? BROADCAST : GATHERED) + before);
    gather_from_children(phase, step, chunk_at(phase, index, 0), GATHERED + now);
    if (round_trip > 0) {
        pycoll_range arriving = chunk_at(phase, index, round_trip);
        send_to_parent(phase, step, chunk_at(phase, index, 1), GATHERED + before);
        receive_from_parent(phase, step, arriving, BROADCAST + now);
        falling = falling.count > 0 ? falling : arriving;
    }
    /* Uneven pieces are found by walking, so keep the layout beside those that the step uses. */
    if (phase->positions.count > 0 && falling.count > 0)
        phase->cursor->layout.locate(&phase->cursor->layout, falling.begin);
}

static void summarise(const pycoll_phase *phase, pycoll_step *step) {
    send_to_children(phase, step, phase->range, 0);
    gather_from_children(phase, step, phase->range, 0);
    if (phase->as.forest.depth > 0) {
        send_to_parent(phase, step, phase->range, 0);
        receive_from_parent(phase, step, phase->range, 0);
    }
}

/* The way of a chunk up to the root crowds other trees. So a lane's slots start at different places
 * in the preorder, and seldom come by one link at the same time. */
static size_t first_chunk(const pycoll_cursor *cursor, size_t chunks) {
    pycoll_range lane = cursor->lane->range;
    double along = (double)(cursor->current.begin - lane.begin) / (double)lane.count;
    return (size_t)(along * (double)chunks);
}

static void build(pycoll_builder *builder) {
    const pycoll_plan *plan = builder->plan;
    const pycoll_ordered_tree *tree = tree_of(plan, builder->cursor->lane);
    pycoll_row row = pycoll_preorder_row(plan, tree);
    pycoll_ancestry ancestry = pycoll_ancestry_of(tree, row.position);
    pycoll_phase *phase = pycoll_add_splitting_phase(builder, distribute, row.length, row.position);
    size_t chunk = plan->schedule->chunk, chunks = pycoll_ceil_div(phase->range.count, chunk);

    int children = 0;
    phase->as.forest.end[0] = end_of(phase->kept);
    for (int child = row.position + 1; child < tree->end[row.position]; child = tree->end[child])
        phase->as.forest.end[++children] =
            end_of(pycoll_block(phase, row.length, tree->end[child] - 1));
    phase->as.forest.children = children;
    phase->as.forest.tree = tree;
    phase->as.forest.depth = ancestry.depth;
    phase->as.forest.parent = ancestry.depth > 0 ? pycoll_rank_at(plan, &row, ancestry.parent) : -1;
    phase->as.forest.chunks = chunks;
    phase->as.forest.first = first_chunk(builder->cursor, chunks);

    phase->row = row;
    phase->summarise = summarise;
    phase->steps = chunks + 2 * (size_t)ancestry.depth + 1;
    phase->inbox =
        (size_t)(children + (ancestry.depth > 0)) * pycoll_min(chunk, phase->range.count);
    phase->stage_units = phase->kept.count + (1 + PLACES) * chunk;
}

static int owner(const pycoll_plan *plan, const pycoll_lane *lane, int part) {
    return tree_of(plan, lane)->node_at[part];
}

static int lanes(const pycoll_setup *setup, const pycoll_call *call) {
    (void)call;
    return forest_of(setup)->trees;
}

static void cost_terms(pycoll_costing *costing) {
    const pycoll_forest *forest = forest_of(costing->setup);
    pycoll_cost_term *term = pycoll_add_forest_term(costing, forest, 2 * forest->height);
    if (costing->schedule->lanes > 1)
        term->sharing = forest->gather_load;
}

/* Where scratch need not hold a fragment or its scales, a fragment has a chunk for every node. */
static pycoll_fragment_shape shape(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    (void)schedule;
    const pycoll_forest *forest = forest_of(setup);
    size_t nodes = (size_t)setup->embedding->nodes, messages = 4 * (size_t)forest->height;
    if (setup->embedding->most_local == 1 && setup->sums != PYCOLL_REPRODUCIBLE)
        messages = pycoll_max(2 * messages, nodes);
    return (pycoll_fragment_shape){messages, (size_t)forest->max_children + 1, 2 * forest->height,
                                   pycoll_ceil_div(messages, nodes) + 1 + PLACES};
}

static pycoll_fitness applies(const pycoll_setup *setup, const pycoll_call *call, bool flat) {
    (void)flat;
    const pycoll_embedding *embedding = setup->embedding;
    return pycoll_competes_if(pycoll_may_use_forest(setup, call) && pycoll_has_parts(call) &&
                              embedding->fewest_local == embedding->most_local);
}

const pycoll_method_entry pycoll_by_forest_parts = {
    .name = "forest (parts)",
    .applies = applies,
    .reduce = build,
    .owner = owner,
    .lanes = lanes,
    .shape = shape,
    .changes_links = true,
    .cost_terms = cost_terms,
};
