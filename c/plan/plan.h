/* The planner: from a call to the steps that one rank takes.
 *
 * The vector is shared among *lanes*, each with its own way through the network, and a lane's part
 * among a few *slots*. A slot takes its part one *fragment* at a time through a list of *phases*,
 * each a run of *steps*. While one slot adds, the others keep the links busy. Steps are computed
 * when needed; nothing is stored per step. */
#ifndef PYCOLL_PLAN_H
#define PYCOLL_PLAN_H

#include "kernels/kernels.h"
#include "plan/call.h"
#include "plan/machine.h"
#include "topology/embedding.h"

enum {
    PYCOLL_MAX_LANES = 2 * PYCOLL_MAX_AXES,
    PYCOLL_MAX_SLOTS = 60,
    PYCOLL_MAX_PHASES = 72,
    PYCOLL_MAX_CANDIDATES = 24,
    PYCOLL_MAX_MESSAGE_BYTES = 1 << 30 /* MPI counts are ints */
};

typedef struct {
    size_t begin, count;
} pycoll_range;

/* Part `index` of `parts`. The first parts take the remainder. */
pycoll_range pycoll_part(pycoll_range range, int parts, int index);

/* What plans depend on besides the call. Equal on all ranks of a group. */
typedef struct {
    const pycoll_embedding *embedding;
    pycoll_machine machine;
    size_t chunk_bytes; /* 0 lets the planner choose */
    bool strict;
    int aggregators;  /* further ranks, numbered after the embedding's, that add for the others */
    pycoll_sums sums; /* the group's wish */
} pycoll_setup;

typedef enum {
    PYCOLL_BY_RING,
    PYCOLL_BY_TORUS,
    PYCOLL_BY_TREE,
    PYCOLL_BY_FOREST,
    PYCOLL_BY_FOREST_PARTS,
    PYCOLL_BY_SWING_BANDWIDTH,
    PYCOLL_BY_SWING_LATENCY,
    PYCOLL_BY_RING_THEN_SWING,
    PYCOLL_BY_STRIPS,       /* reduce_scatter: along trees with many leaves */
    PYCOLL_BY_NODE,         /* one node: each rank finishes a part */
    PYCOLL_BY_NODE_AT_ONCE, /* one node: each rank adds everything */
    PYCOLL_BY_ZERO_COPY,    /* one node: ranks reach into each other's buffers */
    PYCOLL_BY_AGGREGATORS,
    PYCOLL_BY_PAIRS, /* gather, scatter and alltoall: straight to the receiver */
    PYCOLL_BY_RELAY, /* alltoall: from neighbour to neighbour */
    PYCOLL_BY_BRUCK, /* alltoall: short parts, combined along the axes */
    PYCOLL_BY_MPI
} pycoll_method;

typedef struct pycoll_method_entry pycoll_method_entry;

typedef struct {
    int first_axis;
    int direction; /* +1 or -1 */
    pycoll_range range;
} pycoll_lane;

/* Where lanes take each other's links in turn, free slots bunch like buses: they crowd one link,
 * and leave the others idle. So they are held back. */
typedef enum {
    PYCOLL_UNPACED,
    PYCOLL_START_TOGETHER, /* all lanes start their k-th fragments together */
    PYCOLL_IN_STEP,        /* and also each phase of those */
    PYCOLL_END_TOGETHER,   /* only the phases that distribute in long messages */
    PYCOLL_IN_FILE         /* a fragment enters a phase once its lane's earlier ones have left it */
} pycoll_pacing;

/* How a call will run. Equal on all ranks.
 *
 * Ranges count elements if the call reduces, else bytes. For reduce_scatter and allgather they lie
 * within one rank's part, and a fragment is the same range of every rank's part. With uneven parts
 * they lie within the largest, and the others are cut in proportion. */
typedef struct {
    pycoll_method method;
    const pycoll_method_entry *entry; /* the method's row in the table of select.c */
    bool flat;                        /* swing only: take the nodes as one row, not axis by axis */
    bool unstaged;   /* allgather only: each piece of a part is a message, from output to output */
    bool short_sums; /* a first ring of few enough nodes passes those on */
    /* Allreduce only: each message has a place of its own, so all can be expected at the start. */
    bool looks_ahead;
    bool results_in_scratch; /* with that: they are copied to the output at the end */
    int radix;               /* bruck only: a round sends one message less than this */
    int swaps; /* swing only: the last rounds, which swap their range and do not halve it */
    int lanes;
    pycoll_lane lane[PYCOLL_MAX_LANES];
    int window; /* slots per lane */
    pycoll_pacing pacing;
    int abreast;     /* the fragments of a lane that may be in one phase, if in file; else 0 */
    int banks;       /* sets of lanes x window slots, which successive calls take in turn */
    size_t fragment; /* the largest fragment */
    size_t chunk;    /* the size of a message down a tree or a chain */
    size_t segment;  /* if not 0, longer blocks go in segments of at most this */
    double seconds;  /* as modelled */
    double rival_s;  /* of the best candidate before it */
} pycoll_schedule;

enum { PYCOLL_METHODS = PYCOLL_BY_MPI + 1 };

const char *pycoll_method_name(pycoll_method method);

/* Refuse a call that cannot have the group's kind of sums. */
pycoll_status pycoll_check_sums(const pycoll_setup *setup, const pycoll_call *call);

/* The kind of sums that a call gets. It belongs in `call->sums` before the functions below see it.
 */
pycoll_sums pycoll_sums_for(const pycoll_setup *setup, const pycoll_call *call);

/* Every schedule that the call's algorithm allows, cut and priced. Returns their number. */
int pycoll_candidates(const pycoll_setup *setup, const pycoll_call *call,
                      pycoll_schedule candidates[PYCOLL_MAX_CANDIDATES]);

/* The cheapest of those. Fails if `strict` rules them all out. `call->count` must not be 0. */
pycoll_status pycoll_select(const pycoll_setup *setup, const pycoll_call *call,
                            pycoll_schedule *schedule);

/* A schedule's modelled time if each rank has that many threads. Its own `seconds`, by which it was
 * chosen, assume four, since ranks may differ in their threads and must not in their plans. */
double pycoll_seconds_with_threads(const pycoll_setup *setup, const pycoll_call *call,
                                   const pycoll_schedule *schedule, int threads);

/* How the ranks of a node can reach each other's buffers: by a system call, or because the call is
 * in place on arrays that they all have mapped. */
typedef enum { PYCOLL_KERNEL_COPY, PYCOLL_SHARED_ARRAYS } pycoll_reach;

/* Whether a call whose ranks all have that reach should use `*schedule`, which has one slot and
 * needs no scratch, and not the one from pycoll_select. */
bool pycoll_select_zero_copy(const pycoll_setup *setup, const pycoll_call *call, pycoll_reach reach,
                             pycoll_schedule *schedule);

/* Whether every MPI library's own allreduce gives the results that pycoll promises. */
bool pycoll_mpi_is_exact(pycoll_dtype dtype, pycoll_op op);

/* One rank's view of a scheduled call. */
typedef struct {
    const pycoll_setup *setup;
    const pycoll_schedule *schedule;
    pycoll_call call;
    int rank;
    /* Uneven parts only: where each rank's part starts, in bytes, and then the end. An alltoall has
     * both, a reduce_scatter the first and an allgather the second. */
    const size_t *in_offsets, *out_offsets;
} pycoll_plan;

/* The stage is a slot's own copy of its fragment. If the call reduces, it holds partial results,
 * and the other two hold values. An aggregator's output is its stage's memory. A reproducible
 * sum also keeps the scales of its whole fragment, and the short sums that it passes on. The
 * results are values that stand in for the output. */
typedef enum {
    PYCOLL_IN,
    PYCOLL_OUT,
    PYCOLL_STAGE,
    PYCOLL_SCALES,
    PYCOLL_SHORT_SUMS,
    PYCOLL_RESULTS
} pycoll_buffer;

enum { PYCOLL_BUFFERS = PYCOLL_RESULTS + 1 };

static inline pycoll_form pycoll_form_of(pycoll_buffer buffer) {
    return buffer == PYCOLL_STAGE        ? PYCOLL_PARTIAL
           : buffer == PYCOLL_SCALES     ? PYCOLL_SCALE
           : buffer == PYCOLL_SHORT_SUMS ? PYCOLL_SHORT
                                         : PYCOLL_VALUE;
}

/* The bytes in one unit of the offsets and counts of `buffer`. */
size_t pycoll_unit_bytes(const pycoll_call *call, pycoll_buffer buffer);

typedef struct {
    size_t stage_bytes;
    size_t
        inbox_bytes; /* for what one step reduces or scatters; or all steps, if they look ahead */
    size_t scales_bytes, short_sums_bytes, results_bytes;
} pycoll_scratch;

/* All of them together, each on lines of its own. */
size_t pycoll_scratch_bytes(const pycoll_scratch *scratch);

/* What each slot needs. It does not depend on the plan's offsets. */
pycoll_scratch pycoll_plan_scratch(const pycoll_plan *plan);

typedef enum { PYCOLL_COPY, PYCOLL_COMBINE, PYCOLL_CLEAR } pycoll_action;

typedef struct {
    int peer;             /* in a receive, the rank itself stands for its own data */
    pycoll_buffer buffer; /* where a send, or the rank's own data, is read */
    size_t offset;        /* in `buffer` for a send, in the step's `to` for a receive */
    size_t count;         /* never 0 */
    size_t source; /* own data: its offset in `buffer`; within a node: in the mailbox buffer */
    bool pushed;   /* with zero copy, at both ends: the sender moves it, not the receiver */
} pycoll_transfer;

typedef struct pycoll_cursor pycoll_cursor;

/* A buffer seen in another order, in which a range is a list of blocks. */
typedef struct pycoll_layout pycoll_layout;

struct pycoll_layout {
    /* Where `offset` really lies, up to the end of its block. It is quickest near the last offset
     * that it was asked for, which it notes in `*layout`; so each thread needs its own copy. */
    pycoll_range (*locate)(pycoll_layout *layout, size_t offset);
    const pycoll_cursor *cursor;
    int position;
    size_t begin;
};

typedef enum {
    PYCOLL_CONTIGUOUS,
    PYCOLL_GATHERED, /* the `source` of the rank's own data is an offset in the step's layout */
    PYCOLL_SCATTERED /* a COPY whose receives have offsets in the layout; messages use the inbox */
} pycoll_addressing;

/* All messages of a step start together, and the step acts once all have finished.
 *
 * COPY puts each receive in `to`. COMBINE reduces each run of receives with the same offset, in
 * order, into `to`. CLEAR zeroes each receive's range. Messages have the form of `from`, and a
 * rank's own data that of its buffer. Between two ranks, the messages of one slot match in order.
 */
typedef struct {
    pycoll_action action;
    pycoll_buffer from, to;
    bool within_node;      /* every rank of the node takes this step, perhaps with no transfer */
    bool overwrites_sends; /* a result goes where a send was read, if input and output are one */
    /* The next step is this one's mirror: it copies the one result back to those who sent operands,
     * and each gets it for the range that it sent. So the result may replace the operands at once.
     */
    bool returns_result;
    /* A COPY of expected messages, whose next step has none and needs none of these. That one may
     * therefore act while they are under way. */
    bool overlaps_next;
    /* Within a node, past the mailboxes and so of any size. Between two ranks there is at most one
     * pushed transfer and one other. */
    bool zero_copy;
    pycoll_addressing addressing;
    pycoll_layout layout;
    size_t scales_origin; /* the `source` in the input of the value whose scale comes first */
    int sends, receives;
    pycoll_transfer *send, *receive; /* the caller's, each with room for pycoll_step_capacity() */
} pycoll_step;

int pycoll_step_capacity(const pycoll_setup *setup);

/* What one rank publishes to its node in one step, at most; and the slots that may do so. */
size_t pycoll_mailbox_buffer_bytes(const pycoll_setup *setup);
int pycoll_most_slots(const pycoll_setup *setup);

/* The scratch space of all slots, unless one element per rank takes more. */
size_t pycoll_scratch_budget_bytes(const pycoll_setup *setup);

/* Some ranks in a row: those of one node, or one from each node along an axis. */
typedef struct {
    bool within_node;
    const int *node_at; /* by cell; NULL if cells are nodes */
    int first, stride;  /* cells, or within a node, indices of the embedding's `members` */
    int local;          /* which rank of each node */
    int length, position;
} pycoll_row;

/* A buffer, and the offset in it at which a fragment's ranges start. */
typedef struct {
    pycoll_buffer buffer;
    size_t origin; /* may have wrapped round: it is only ever added */
} pycoll_place;

/* How a phase's ranges relate to memory. verbs.c says more. */
typedef enum { PYCOLL_AS_WIRED, PYCOLL_THROUGH_STAGE, PYCOLL_BY_PIECES } pycoll_access;

typedef struct pycoll_phase pycoll_phase;

/* A phase is written once, as it distributes data. Run backwards, it reduces. */
struct pycoll_phase {
    void (*distribute)(const pycoll_phase *phase, size_t index, pycoll_step *step);
    /* Optional: the messages of all steps in one, with the right peers and counts only. */
    void (*summarise)(const pycoll_phase *phase, pycoll_step *step);
    const pycoll_plan *plan;
    pycoll_cursor *cursor;
    size_t steps;
    /* Optional: how many of those it takes the way that it has been wired, if that may be fewer. */
    size_t (*count_steps)(const pycoll_phase *phase);
    /* If `lap_steps` is not 0, the steps come in laps of that many, each with one segment of every
     * block. While reducing, a lap's first step sends only operands that nothing was added to. */
    size_t laps, lap_steps;
    pycoll_range range;
    pycoll_range positions; /* of the uneven parts that make up `range`; else empty */
    pycoll_range kept;      /* what this rank has before distributing, or after reducing */
    size_t inbox;           /* the most units that one step reduces */
    /* If not 0, a stage of this size is enough: `kept` lies at its start, and any other range at
     * `transit_origin` plus the `posted_at` that the verbs are given. */
    size_t stage_units, transit_origin;
    size_t short_units; /* if not 0, it can pass on short sums, with room for this many */
    bool symmetric;     /* reducing leaves everyone with the result, so nothing is distributed */
    bool returns_result, zero_copy;
    bool overlaps_next; /* its last step does */
    pycoll_action action;
    pycoll_buffer from, to;
    size_t from_origin, to_origin; /* added to offsets */
    pycoll_access access;
    pycoll_addressing addressing;
    pycoll_place user;   /* through the stage: the buffer that the phase starts from, or ends in */
    size_t passes, pass; /* each step is taken this many times, for a share of its work */
    pycoll_row row;
    union {
        struct {
            int direction;
            size_t segment; /* the longest message of partial results */
        } ring;
        struct {
            int peer;
            pycoll_range taken;
            bool waits; /* its operand does, in the stage, to be added with later ones */
            size_t waits_at;
            int urgent_half; /* of `taken`: the one that the peer sends next */
            int earlier;     /* the phases just before it whose operands wait */
        } pair;
        struct {
            int owners, first_owner;
            size_t piece;
            bool merges; /* pieces, where the way that it is wired leaves room for that */
        } direct;
        struct {
            int parent, children;
            int child[PYCOLL_MAX_CHILDREN + 1];
        } tree;
        struct {
            const pycoll_ordered_tree *tree;
            int parent, depth, children;
            size_t chunks, first;
            size_t end[PYCOLL_MAX_CHILDREN + 1]; /* of the kept range, then of each subtree's */
        } forest;
        struct {
            size_t slot, stride, pieces;
        } shifts;
        struct {
            int axis, weight;
        } digit;
    } as;
};

/* A step of a fragment's program. */
typedef struct {
    int phase;
    size_t index;
    size_t steps; /* before it in the fragment */
} pycoll_bookmark;

/* A slot's place in its plan. Its fields are the planner's own. */
struct pycoll_cursor {
    const pycoll_plan *plan;
    const pycoll_lane *lane;
    pycoll_range rest;
    size_t fragment, next_fragment;
    pycoll_range current;            /* the fragment under way */
    size_t number;                   /* of that fragment: a lane deals them to its slots in turn */
    pycoll_layout layout;            /* of the user's buffer, for that fragment */
    bool in_owners_order;            /* of the layout's parts, else in the order of the ranks */
    size_t stage_units, short_units; /* that the fragment uses */
    bool finds_scales;               /* the program is the first of the fragment's two */
    int phases;
    pycoll_bookmark next;
    pycoll_phase program[PYCOLL_MAX_PHASES];
};

/* Slots are numbered from 0 to lanes x window - 1. `plan` must outlive the cursor. */
void pycoll_cursor_start(pycoll_cursor *cursor, const pycoll_plan *plan, int slot);

/* Fill in the next step, or return false at the end. */
bool pycoll_cursor_next(pycoll_cursor *cursor, pycoll_step *step);

/* Give the step at `*ahead`, which starts at zero, and move that on. It leaves the cursor where it
 * is, and is only for a schedule that looks ahead. */
bool pycoll_cursor_look_ahead(pycoll_cursor *cursor, pycoll_bookmark *ahead, pycoll_step *step);

/* Skip all remaining steps. */
void pycoll_cursor_stop(pycoll_cursor *cursor);

/* Of the slots whose messages have arrived, the one with the lowest order should act first. The
 * earliest fragments then distribute while later ones reduce; taking turns would keep all in step,
 * with the core and the links idle by turns. Steps between nodes come before all that are within
 * one, because they keep a link busy for little work. Any order is correct. */
uint64_t pycoll_cursor_order(const pycoll_cursor *cursor);

/* How far a cursor has come: its fragment's number, and then its phase. */
uint64_t pycoll_cursor_position(const pycoll_cursor *cursor);

/* The step that a cursor has just given must wait until some slots have reached a position, or
 * their end. They only have earlier fragments or phases to work on for that, so this cannot
 * deadlock. */
typedef struct {
    int first_slot, slots;
    uint64_t until;
} pycoll_hold;

pycoll_hold pycoll_cursor_hold(const pycoll_cursor *cursor);

#endif
