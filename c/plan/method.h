/* What an algorithm tells the planner. Each is one file, which exports an entry of this form, and
 * one row of the table in select.c. No other file asks which method a schedule has. */
#ifndef PYCOLL_PLAN_METHOD_H
#define PYCOLL_PLAN_METHOD_H

#include "plan/plan.h"

typedef struct pycoll_builder pycoll_builder; /* phase.h */
typedef struct pycoll_costing pycoll_costing; /* terms.h */

typedef enum {
    PYCOLL_UNFIT,
    PYCOLL_COMPETES, /* the cheapest of these runs */
    PYCOLL_REQUIRED, /* no other method may serve the call */
    PYCOLL_FORBIDDEN /* required, but the group is strict and it goes further than one hop */
} pycoll_fitness;

/* The proportions of one leader's share of a fragment, in multiples of its largest message. */
typedef struct {
    size_t messages; /* the share itself */
    size_t operands; /* the inbox */
    int depth;       /* the nodes that a pipeline of chunks passes through; 0 if there is none */
    size_t staged;   /* a compact stage; 0 if that is the whole share */
} pycoll_fragment_shape;

struct pycoll_method_entry {
    const char *name;

    /* When it applies. `flat` is true only if `has_flat_form`. */
    pycoll_fitness (*applies)(const pycoll_setup *setup, const pycoll_call *call, bool flat);
    bool has_flat_form;
    /* In place of `applies`, for a method that needs ranks to reach each other's buffers. */
    bool (*applies_with_reach)(const pycoll_setup *setup, const pycoll_call *call,
                               pycoll_reach reach);

    /* Its phases between nodes, for one leader from each: those that reduce the builder's range to
     * one owner for each element, and those that reduce it to one node. program.c makes all five
     * routed collectives of them. */
    void (*reduce)(pycoll_builder *builder);
    void (*reduce_to_root)(pycoll_builder *builder, int root_node);
    /* Optional: `reduce` can leave each node an equal part, and this is the node that gets `part`.
     */
    int (*owner)(const pycoll_plan *plan, const pycoll_lane *lane, int part);
    bool sends_whole_pieces; /* with `owner`: each message is one block of its phase's row */
    bool has_segments;       /* it keeps to a schedule's `segment` */
    bool one_leader; /* one rank of each node uses the network, not as many as all nodes have */
    bool adds_once;  /* the owner takes all operands from the network in one step */
    /* Optional: all phases of one fragment, in place of pycoll_build_routed. */
    void (*program)(pycoll_builder *builder);

    /* Its lanes and fragments. With a grid there is a lane for each axis and direction. */
    const pycoll_grid *(*grid)(const pycoll_setup *setup, const pycoll_schedule *schedule);
    /* Optional: their number, if there is no grid. */
    int (*lanes)(const pycoll_setup *setup, const pycoll_call *call);
    /* Optional: a lane's share of the vector, relative to the others'. */
    double (*lane_weight)(const pycoll_setup *setup, const pycoll_call *call,
                          const pycoll_schedule *schedule, int lane);
    /* Optional: what keeps its lanes out of each other's way. */
    pycoll_pacing (*pacing)(const pycoll_setup *setup, const pycoll_call *call);
    pycoll_fragment_shape (*shape)(const pycoll_setup *setup, const pycoll_schedule *schedule);
    /* Optional: cut and price a schedule that has its lanes, in place of pycoll_cut_pipeline. */
    void (*cut)(const pycoll_setup *setup, const pycoll_call *call, pycoll_schedule *schedule);

    /* Its cost: what one fragment on one lane asks of the links and the cores. */
    void (*cost_terms)(pycoll_costing *costing);
    /* Its steps take other links each time, or several at once, so a slot keeps joining the back of
     * a queue. */
    bool changes_links;
};

extern const pycoll_method_entry pycoll_by_ring, pycoll_by_torus;
extern const pycoll_method_entry pycoll_by_tree, pycoll_by_forest, pycoll_by_forest_parts;
extern const pycoll_method_entry pycoll_by_swing_bandwidth, pycoll_by_swing_latency;
extern const pycoll_method_entry pycoll_by_ring_then_swing, pycoll_by_strips;
extern const pycoll_method_entry pycoll_by_node, pycoll_by_node_at_once;
extern const pycoll_method_entry pycoll_by_zero_copy;
extern const pycoll_method_entry pycoll_by_aggregators;
extern const pycoll_method_entry pycoll_by_pairs, pycoll_by_relay, pycoll_by_bruck;
extern const pycoll_method_entry pycoll_by_mpi;

static inline pycoll_fitness pycoll_competes_if(bool condition) {
    return condition ? PYCOLL_COMPETES : PYCOLL_UNFIT;
}

/* Whether a call is one of the five that program.c builds, and spans several nodes. */
static inline bool pycoll_is_routed(const pycoll_setup *setup, const pycoll_call *call) {
    return call->collective <= PYCOLL_REDUCE && setup->embedding->nodes > 1;
}

/* Whether the planner may choose for a routed call: the user named no algorithm that can run it. */
static inline bool pycoll_is_free_choice(const pycoll_call *call) {
    return call->algorithm != PYCOLL_RING && call->algorithm != PYCOLL_TORUS &&
           !(call->algorithm == PYCOLL_SWING && call->collective == PYCOLL_ALLREDUCE);
}

/* The grid that a schedule runs on, or NULL. */
static inline const pycoll_grid *pycoll_grid_of(const pycoll_setup *setup,
                                                const pycoll_schedule *schedule) {
    return schedule->entry->grid ? schedule->entry->grid(setup, schedule) : NULL;
}

static inline pycoll_pacing pycoll_wanted_pacing(const pycoll_setup *setup, const pycoll_call *call,
                                                 const pycoll_schedule *schedule) {
    return schedule->entry->pacing && schedule->lanes > 1 ? schedule->entry->pacing(setup, call)
                                                          : PYCOLL_UNPACED;
}

/* The ranks of each node that carry a share across the network. */
static inline int pycoll_leaders(const pycoll_setup *setup, const pycoll_schedule *schedule) {
    return schedule->entry->one_leader ? 1 : setup->embedding->fewest_local;
}

/* The memory domains within which a node's ranks reduce first, or 1 if they all reduce together.
 * A domain is taken to hold consecutive ranks. With fewer than three in each, the second phase
 * would cost more than the traffic between domains that it saves. */
static inline int pycoll_planned_domains(const pycoll_setup *setup, const pycoll_call *call,
                                         const pycoll_schedule *schedule) {
    int local = setup->embedding->most_local, domains = (int)setup->machine.domains;
    bool is_regular = pycoll_leaders(setup, schedule) == local && call->total == 0 &&
                      call->collective <= PYCOLL_ALLGATHER;
    return is_regular && domains > 1 && local % domains == 0 && local >= 3 * domains ? domains : 1;
}

#endif
