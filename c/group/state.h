/* The state of an engine and its groups, private to this folder. The engine's lock guards it all.
 */
#ifndef PYCOLL_GROUP_STATE_H
#define PYCOLL_GROUP_STATE_H

#include "control/watchdog.h"
#include "exec/executor.h"
#include "group/group.h"
#include "group/matching.h"
#include "transport/shm/pipes.h"

#include <pthread.h>
#include <stdatomic.h>

struct pycoll_request {
    pycoll_link link; /* in its group's queue, if it is a collective */
    pycoll_engine *engine;
    pycoll_group *group; /* may be gone once the request has succeeded */
    _Atomic(pycoll_status) status;
    atomic_int owners; /* the engine and the caller; the last frees it. 0 if it is on a stack. */
    int waiters;
    bool held; /* it stays unfinished while its caller talks to the other ranks itself */
    int64_t sequence;
    double started_s;
    pycoll_identity identity;
    pycoll_arguments arguments;
};

enum { PYCOLL_MOST_RUNNING = 4, PYCOLL_CACHED_RECIPES = 64, PYCOLL_HISTORY = 8 };

/* The maximum of each over all ranks finds who has spent the most and the least time in calls. */
typedef struct {
    uint64_t most, inverse_least;
} pycoll_time_stamps;

/* A collective that has left the waiting part of the queue. */
typedef struct {
    pycoll_request *request;
    bool in_prelude; /* its data may only move once the operations below have finished */
    pycoll_method method;
    pycoll_operation agreement, data;
    pycoll_ticket handed_over; /* MPI's own allreduce */
    void *memory;              /* an alltoall's splits, or the input that MPI reads */
    uint8_t token;             /* what the agreement reduces */
} pycoll_running;

/* A group's collectives, in the order of the calls. The first few run at once. */
typedef struct {
    pycoll_link requests;
    pycoll_link *waiting; /* the first that does not run yet, or the list itself */
    int64_t started; /* the last sequence number: 0 makes the group, and 1 is the user's first */
    unsigned first, count;
    pycoll_running running[PYCOLL_MOST_RUNNING];
    char excuse[PYCOLL_REASON_BYTES]; /* for the last rejected call */
} pycoll_queue;

/* A group's sends and receives. */
typedef struct {
    pycoll_link pending, abandoned;
    pycoll_ticket *done;
    uint64_t posted;
    pycoll_match_table unmatched, unexpected;
    size_t unmatched_on_wire; /* the receives whose envelopes may come that way */
    bool pipe_is_bypassed;
    uint64_t taken_channels; /* a bit for each that a long send has to itself */
    size_t uninvited;        /* the long sends that have none, and wait to be asked for */
    unsigned char *peers;    /* flags by rank, once a message has stalled */
    int gone_count;
    char how_gone[PYCOLL_REASON_BYTES];
    double next_look_s, warned_s;
} pycoll_messages;

typedef struct {
    struct {
        int64_t sequence;
        pycoll_identity identity;
    } history[PYCOLL_HISTORY];
    pycoll_totals total, totals[PYCOLL_COLLECTIVES][PYCOLL_METHODS];
    double busy_s, busy_until_s; /* the time in which any collective was under way */
    double link_bytes;           /* that the collectives had to put on links, at the least */
    pycoll_time_stamps stamps;
} pycoll_records;

struct pycoll_group {
    pycoll_group_facts facts;
    pycoll_link link; /* among the engine's active or idle groups */
    bool is_active;
    int pins; /* threads that use it without the lock */
    double next_tick_s;

    uint64_t id; /* 0 until the ranks have met */
    pycoll_roster roster;
    int *world_ranks;
    pycoll_embedding *embedding;
    pycoll_setup one_hop; /* for the engine's own calls */

    pycoll_wire *wire;
    pycoll_transport *network;
    pycoll_transport *node; /* NULL if the node's ranks talk through the network */
    pycoll_pipes *pipes;    /* likewise */
    pycoll_link arrays;
    uint32_t arrays_made;
    pycoll_executor *agreements, *executor;
    pycoll_workers workers;

    pycoll_recipe agreement_recipe;
    pycoll_script *agreement_script;
    struct pycoll_cached_recipe *recipes[PYCOLL_CACHED_RECIPES];
    pycoll_queue queue;
    pycoll_messages messages;
    struct {
        pycoll_ticket ticket;
        int peer; /* that it waits for, or -1 */
        uint64_t steps;
        void *memory; /* that the wire may still use after a failure */
    } bootstrap;

    struct {
        struct pycoll_envelope *envelope;
        pycoll_ticket ticket;
        bool listening, deaf;
    } inbox;
    pycoll_link outbox;
    pycoll_watchdog watchdog;

    atomic_bool given_up;
    bool closing, closed;
    bool aborted;           /* its failure has reached its requests */
    bool has_shown_failure; /* to a caller */
    pycoll_records records;
};

struct pycoll_engine {
    pycoll_host host;
    pthread_mutex_t lock;
    int lock_depth;
    uint64_t float_mode;   /* of the thread that holds the lock */
    atomic_int contenders; /* threads that wait for it */

    pycoll_link active, idle;
    atomic_bool groups_given_up;
    double next_tick_s;
    int waiters;
    bool core_is_shared; /* the last yield let something else run, so spinning is a waste */
    bool (*interrupt_check)(void);

    struct {
        bool is_allowed, runs, stops;
        pthread_t id;
        pthread_cond_t work_to_do;
    } thread;
    pycoll_worker_pool pool;

    bool is_ending;
    bool is_shut; /* it has ended, so MPI may be gone */
    char how_ended[PYCOLL_REASON_BYTES];
    bool warned_of_sharing, warned_of_utofu, warned_of_variable;
    struct pycoll_utofu *utofu; /* NULL until a group has asked for it */
    struct pycoll_log *log;     /* NULL unless PYCOLL_LOG asks for one */
};

static inline pycoll_group *pycoll_group_at(const pycoll_link *link) {
    return PYCOLL_ITEM(link, pycoll_group, link);
}

static inline bool pycoll_has_failed(const pycoll_group *group) {
    return group->watchdog.failure.status != PYCOLL_OK;
}

static inline bool pycoll_serves(const pycoll_group *group) {
    return group->roster.rank >= group->roster.size - group->roster.aggregators;
}

static inline bool pycoll_has_messages(const pycoll_group *group) {
    return !pycoll_link_is_alone(&group->messages.pending);
}

/* Its oldest unfinished collective, or NULL. */
static inline pycoll_request *pycoll_oldest(const pycoll_group *group) {
    const pycoll_link *requests = &group->queue.requests;
    return pycoll_link_is_alone(requests) ? NULL
                                          : PYCOLL_ITEM(requests->next, pycoll_request, link);
}

/* Whether the engine has no work but this group's collectives. */
static inline bool pycoll_only_collectives_run(const pycoll_group *group) {
    return pycoll_oldest(group) && !pycoll_has_messages(group) &&
           group->link.next == group->link.previous;
}

/* Have every round of progress look at the group, until it has nothing left to do. */
static inline void pycoll_activate(pycoll_group *group) {
    if (!group->is_active) {
        group->is_active = true;
        pycoll_link_remove(&group->link);
        pycoll_link_append(&group->facts.engine->active, &group->link);
    }
}

#endif
