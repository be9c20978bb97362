/* Rings and tori, from the way a set of nodes factors over the axes of its network.
 *
 * A set of axes is a *factor* if the nodes are all the combinations of their positions on those
 * axes and their positions on the rest. In a box each axis is a factor. In a Fugaku job whose
 * folded axis skips positions, (Y,b) is one, but Y is not. Every factor gets a tour, and the torus
 * is the best way to divide the axes among factors. Tours of different factors run along different
 * axes, so they share no link. A position within a factor is a place whose other coordinates are
 * 0, which makes a node's place the sum of its positions.
 *
 * Logical coordinates would add nothing: opposite sides of a one-hop square run along the same
 * physical axis, so a one-hop logical torus is always such a product. */
#include "topology/product.h"

#include "topology/tour.h"

#include <stdint.h>
#include <stdlib.h>

enum { AXIS_SETS = 1 << PYCOLL_MAX_AXES };

typedef unsigned axis_set;

typedef struct {
    const pycoll_network *network;
    const pycoll_places *all;
    int nodes;
    bool unfolded;
    int (*term)[PYCOLL_MAX_AXES]; /* by node: what each coordinate adds to its place */
    pycoll_places positions;      /* the result of project() */
    bool out_of_memory;
    axis_set varying;
    axis_set prime[PYCOLL_MAX_AXES]; /* the smallest factor that holds each varying axis */
    pycoll_tour tour[AXIS_SETS];
} factoring;

typedef struct {
    int count;
    axis_set factor[PYCOLL_MAX_AXES];
    int peak_links; /* at the busiest node */
    int steps;
    double links; /* one-way, at the average node */
} division;

static bool holds(axis_set axes, int axis) {
    return axes >> axis & 1;
}

static int lowest_axis(axis_set axes) {
    int axis = 0;
    while (!holds(axes, axis))
        axis++;
    return axis;
}

static bool is_single(axis_set axes) {
    return !(axes & (axes - 1));
}

/* List the distinct positions of the nodes on `axes`, in node order, and return their number. */
static int project(factoring *f, axis_set axes) {
    int chosen[PYCOLL_MAX_AXES], count = 0;
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        if (holds(axes, axis))
            chosen[count++] = axis;
    pycoll_places_free(&f->positions);
    for (int node = 0, previous = -1; node < f->nodes; node++) {
        int position = 0;
        for (int i = 0; i < count; i++)
            position += f->term[node][chosen[i]];
        if (position != previous && pycoll_places_add(&f->positions, position) < 0)
            f->out_of_memory = true;
        previous = position;
    }
    return f->positions.count;
}

/* What the axes that do not vary add to every node's place. */
static int common_term(const factoring *f) {
    int sum = 0;
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        sum += holds(f->varying, axis) ? 0 : f->term[0][axis];
    return sum;
}

static void find_primes(factoring *f) {
    int64_t box = 1;
    for (int axis = 0; axis < f->network->axes; axis++) {
        int count = project(f, 1U << axis);
        box *= count;
        f->varying |= (axis_set)(count > 1) << axis;
    }
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        f->prime[axis] = box == f->nodes ? 1U << axis : f->varying;
    for (axis_set axes = 1; box != f->nodes && axes < f->varying; axes++) {
        axis_set rest = f->varying & ~axes;
        if ((axes & ~f->varying) || axes > rest)
            continue;
        int count = project(f, axes);
        if (count > 0 && f->nodes % count == 0 && project(f, rest) == f->nodes / count)
            for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
                f->prime[axis] &= holds(axes, axis) ? axes : rest;
    }
}

static bool is_factor(const factoring *f, axis_set axes) {
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        if (holds(axes, axis) && (!holds(f->varying, axis) || (f->prime[axis] & ~axes)))
            return false;
    return true;
}

static bool is_box(const factoring *f, axis_set axes) {
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        if (holds(axes, axis) && !is_single(f->prime[axis]))
            return false;
    return true;
}

/* Make `found` the tour if it is the better one, and free the other. */
static void keep_better(pycoll_tour *tour, pycoll_tour found) {
    if (found.length && (!tour->length || found.closed > tour->closed)) {
        free(tour->place);
        *tour = found;
    } else {
        free(found.place);
    }
}

/* Take `nodes`, less `origin`, as they stand if they are a tour, as the rank order of Fugaku's
 * folded axes is. */
static bool try_order(const pycoll_network *network, const pycoll_places *nodes, int origin,
                      pycoll_tour *tour) {
    const int *place = nodes->place;
    int count = nodes->count;
    if (count < 2)
        return true;
    for (int i = 1; i < count; i++)
        if (pycoll_network_hops(network, place[i - 1], place[i]) != 1)
            return true;
    pycoll_tour given = {.length = count, .place = calloc((size_t)count, sizeof(int))};
    if (!given.place)
        return false;
    for (int i = 0; i < count; i++)
        given.place[i] = place[i] - origin;
    given.closed = count > 2 && pycoll_network_hops(network, place[0], place[count - 1]) == 1;
    keep_better(tour, given);
    return true;
}

/* Tour the product of two tours: snake along the rows, leaving the first column for the way back.
 * That closes if the rows are even in number or are cycles. Else snake through all columns. */
static bool try_fold(const pycoll_tour *rows, const pycoll_tour *columns, pycoll_tour *tour) {
    if (!rows->length || !columns->length)
        return true;
    if (rows->length % 2 && !columns->closed) {
        const pycoll_tour *other = rows;
        rows = columns;
        columns = other;
    }
    pycoll_tour folded = {.closed = rows->length % 2 == 0 || columns->closed};
    folded.place = calloc((size_t)rows->length * (size_t)columns->length, sizeof(int));
    if (!folded.place)
        return false;
    int first = folded.closed;
    for (int row = 0; row < rows->length; row++)
        for (int i = first; i < columns->length; i++) {
            int column = row % 2 ? columns->length - 1 + first - i : i;
            folded.place[folded.length++] = rows->place[row] + columns->place[column];
        }
    for (int row = rows->length - 1; folded.closed && row >= 0; row--)
        folded.place[folded.length++] = rows->place[row] + columns->place[0];
    keep_better(tour, folded);
    return true;
}

static bool try_search(const pycoll_network *network, const pycoll_places *nodes,
                       pycoll_tour *tour) {
    pycoll_graph graph;
    pycoll_tour found = {0};
    bool ok = pycoll_graph_init(&graph, network, nodes) && pycoll_search_tour(&graph, &found);
    pycoll_graph_free(&graph);
    keep_better(tour, found);
    return ok;
}

/* Smaller factors must have their tours already. */
static bool find_tour(factoring *f, axis_set axes) {
    pycoll_tour *tour = &f->tour[axes];
    axis_set prime = f->prime[lowest_axis(axes)];
    if (prime != axes) {
        if (!try_fold(&f->tour[axes & ~prime], &f->tour[prime], tour))
            return false;
        if (tour->closed || is_box(f, axes)) /* for a box, folding finds all there is */
            return true;
    }
    project(f, axes);
    return !f->out_of_memory && try_order(f->network, &f->positions, 0, tour) &&
           (tour->closed || try_search(f->network, &f->positions, tour));
}

/* An allreduce can keep every link of a line or cycle busy both ways, so its time goes inversely
 * with the links in use. Among equals, fewer steps win. On Tofu fewer axes come first, which turns
 * pairs of single links into cycles and gives every lane a full axis to start on. */
static bool is_better(const factoring *f, const division *a, const division *b) {
    const double rounding = 1e-9;
    if (f->unfolded)
        return a->count > b->count;
    if (a->links > b->links + rounding || a->links < b->links - rounding)
        return a->links > b->links;
    if (f->network->tofu && a->count != b->count)
        return a->count < b->count;
    return a->steps < b->steps;
}

/* Try all ways to divide `rest`, of which there are at most 203. */
static void divide(const factoring *f, axis_set rest, division so_far, division *best) {
    if (!f->unfolded && so_far.peak_links > pycoll_network_interfaces(f->network))
        return;
    if (!rest) {
        if (is_better(f, &so_far, best))
            *best = so_far;
        return;
    }
    for (axis_set axes = 1; axes <= rest; axes++) {
        const pycoll_tour *tour = &f->tour[axes];
        if ((axes & ~rest) || !holds(axes, lowest_axis(rest)) || !tour->length)
            continue;
        division next = so_far;
        next.factor[next.count++] = axes;
        next.peak_links += tour->length > 2 ? 2 : 1;
        next.steps += tour->length - 1;
        next.links += tour->closed ? 2 : 2.0 * (tour->length - 1) / tour->length;
        divide(f, rest & ~axes, next, best);
    }
}

static bool lay_out(const factoring *f, const division *chosen, pycoll_grid *grid) {
    if (!chosen->count)
        return true;
    int *cells = grid->node_at = calloc((size_t)f->nodes, sizeof(int));
    grid->cell_of = calloc((size_t)f->nodes, sizeof(int));
    if (!grid->node_at || !grid->cell_of)
        return false;
    cells[0] = common_term(f);
    for (int filled = 1; grid->axes < chosen->count; grid->axes++) {
        const pycoll_tour *tour = &f->tour[chosen->factor[grid->axes]];
        grid->axis[grid->axes] = (pycoll_axis){tour->length, tour->closed};
        for (int i = tour->length - 1; i >= 0; i--)
            for (int cell = 0; cell < filled; cell++)
                cells[i * filled + cell] = cells[cell] + tour->place[i];
        filled *= tour->length;
    }
    for (int cell = 0; cell < f->nodes; cell++) {
        grid->node_at[cell] = pycoll_places_find(f->all, cells[cell]);
        grid->cell_of[grid->node_at[cell]] = cell;
    }
    return true;
}

static bool find_grids(factoring *f, pycoll_grid *ring, pycoll_grid *torus) {
    for (int node = 0; node < f->nodes; node++) {
        pycoll_network_coordinates(f->network, f->all->place[node], f->term[node]);
        for (int axis = 0, stride = 1; axis < PYCOLL_MAX_AXES; axis++) {
            f->term[node][axis] *= stride;
            stride *= f->network->extent[axis];
        }
    }
    find_primes(f);
    /* The user's rank order comes first, since it keeps neighbouring blocks of data together. */
    if (f->out_of_memory || !try_order(f->network, f->all, common_term(f), &f->tour[f->varying]))
        return false;
    for (axis_set axes = 1; axes <= f->varying; axes++)
        if (is_factor(f, axes) && !f->tour[axes].closed && !find_tour(f, axes))
            return false;

    division whole = {.count = f->tour[f->varying].length > 0, .factor = {f->varying}};
    division best = {0};
    divide(f, f->varying, best, &best);
    return lay_out(f, &whole, ring) && lay_out(f, &best, torus);
}

bool pycoll_find_grids(const pycoll_network *network, const pycoll_places *nodes, bool unfolded,
                       pycoll_grid *ring, pycoll_grid *torus) {
    factoring f = {.network = network, .all = nodes, .nodes = nodes->count, .unfolded = unfolded};
    f.term = calloc((size_t)f.nodes, sizeof *f.term);
    bool ok = f.term && find_grids(&f, ring, torus);
    for (axis_set axes = 0; axes < AXIS_SETS; axes++)
        free(f.tour[axes].place);
    pycoll_places_free(&f.positions);
    free(f.term);
    return ok;
}
