#include "plan/terms.h"

#include <math.h>

pycoll_cost_term *pycoll_add_term(pycoll_costing *costing, int axis, double steps, double bytes) {
    pycoll_cost_term *term = &costing->terms[costing->count++];
    *term = (pycoll_cost_term){.axis = axis,
                               .distributes = true,
                               .bytes = bytes,
                               .hops = 1,
                               .steps = steps,
                               .rounds = steps,
                               .sends = 1,
                               .adds = 1,
                               .sharing = 1,
                               .links = 1,
                               .both_ways = 2};
    return term;
}

pycoll_cost_term *pycoll_add_pipeline_term(pycoll_costing *costing, int axis, double bytes,
                                           int depth) {
    double chunks = ceil(bytes / costing->chunk_bytes);
    pycoll_cost_term *term = pycoll_add_term(costing, axis, chunks + depth - 1, bytes / chunks);
    term->rounds = chunks;
    term->both_ways = 1; /* up and down use opposite links */
    return term;
}

void pycoll_narrow_first_term(const pycoll_costing *costing, pycoll_cost_term *term, bool is_ring) {
    if (term != costing->terms)
        return;
    bool is_short = is_ring && term->steps < PYCOLL_MOST_SHORT_TERMS;
    double later = is_short ? costing->short_width : 1;
    term->bytes *= (fmin(costing->value_width, later) + (term->steps - 1) * later) / term->steps;
}

void pycoll_cut_term_into_laps(const pycoll_costing *costing, pycoll_cost_term *term) {
    double laps = fmax(1, ceil(term->bytes / costing->segment_bytes - 1e-9));
    term->bytes /= laps;
    term->steps = term->rounds *= laps;
}

double pycoll_mean_hops(const pycoll_embedding *embedding) {
    double hops = embedding->torus.axes > 0 ? 0 : embedding->tree.height;
    for (int axis = 0; axis < embedding->torus.axes; axis++) {
        pycoll_axis row = embedding->torus.axis[axis];
        hops += row.length / (row.closed ? 4.0 : 3.0);
    }
    return embedding->on_switch ? 1 : fmax(1, hops);
}
