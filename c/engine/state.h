/* The engine's state, and what its files offer each other. One lock guards all of it, and these
 * functions expect it to be held unless they say otherwise. */
#ifndef PYCOLL_STATE_H
#define PYCOLL_STATE_H

#include "engine/engine.h"
#include "engine/platform.h"
#include "transport/flight.h"
#include "transport/mailbox.h"

/* A tag is a channel in its low bits. The rest is a signature of the call for a strand, the user's
 * tag for an envelope, and the sender's count of its messages for a payload. */
enum { PYCOLL_CHANNEL_BITS = 6 };

enum {
    PYCOLL_ENVELOPE_CHANNEL = PYCOLL_MAX_SLOTS,
    PYCOLL_PAYLOAD_CHANNEL,
    PYCOLL_CONTROL_CHANNEL
};

enum {
    PYCOLL_NAME_BYTES = 64,
    PYCOLL_REASON_BYTES = 512,
    PYCOLL_LEAST_LENT_BYTES = 2048, /* a shorter copy costs less than waiting for its readers */
    PYCOLL_HISTORY = 8,
    PYCOLL_CACHED_SCHEDULES = 16,
};

struct pycoll_request {
    pycoll_request *next;
    pycoll_group *group;
    pycoll_status status;
    bool detached; /* nobody waits, so the engine frees it */
    int64_t sequence;
    double started_s;
    pycoll_call call; /* what ranks compare */
    pycoll_call work; /* what is planned: usually the same; nothing if its count is 0 */
    const void *in;
    void *out;
    const size_t *in_offsets, *out_offsets;
};

struct pycoll_array {
    pycoll_array *next;
    pycoll_group *group; /* NULL once that is gone */
    uint32_t id;
    size_t bytes; /* of each mapping */
    int ranks, rank;
    bool freed;
    int32_t *processes; /* by local rank, like the next */
    char *mappings[];
};

typedef enum {
    PYCOLL_READY,
    PYCOLL_IN_FLIGHT, /* waiting for MPI */
    PYCOLL_IN_ROUND,  /* waiting for the node's notices */
    PYCOLL_LENDING,   /* waiting for the node to finish with this rank's memory */
    PYCOLL_FINISHED
} pycoll_strand_state;

/* A result that stays on its tray until the strand's next round, or its end. */
typedef struct {
    char *to;
    const char *tray;
    size_t bytes;
} pycoll_untaken;

typedef struct {
    pycoll_strand_state state;
    int index, pending;
    char *buffer[PYCOLL_BUFFERS], *inbox;
    const void **sources; /* where the data of each of the step's receives is */
    pycoll_channel channel;
    pycoll_delivery delivery; /* this rank's, since its notice is soon in another core's cache */
    const char *reply;        /* where the last round left this one's data on its tray, or NULL */
    bool returning;           /* this round returns the last one's results */
    pycoll_untaken untaken;
    pycoll_step step;
    pycoll_cursor cursor;
} pycoll_strand;

typedef struct {
    pycoll_call call; /* a count of 0 marks an unused entry */
    pycoll_scratch scratch;
    pycoll_schedule schedule;
} pycoll_cached_schedule;

typedef enum {
    PYCOLL_IDLE,
    PYCOLL_AGREEING,
    PYCOLL_DISAGREED,
    PYCOLL_COMPARING_SPLITS,
    PYCOLL_WORKING
} pycoll_run_stage;

/* The maximum of each of these over all ranks proves that they are in the same call. The others
 * carry a time above a rank, and so find who has spent the most and the least time in calls. */
typedef struct {
    uint64_t signature, inverse_signature, most_time, inverse_least_time;
} pycoll_agreement;

/* The collective at the head of a group's queue. */
typedef struct {
    pycoll_run_stage stage;
    uint64_t signature;
    int tag;     /* of strand 0 */
    int pending; /* MPI's own collectives */
    int strands, unfinished;
    pycoll_plan plan;
    pycoll_reduction reduction;
    size_t unit_bytes[PYCOLL_BUFFERS];
    const pycoll_array *shared[PYCOLL_BUFFERS]; /* the array that holds each buffer, if any */
    bool may_offer;                             /* until the first round */
    bool streams;                               /* the output would not stay in the caches */
    pycoll_agreement agreement;
    uint64_t *splits; /* the bytes for each rank, then those from each */
} pycoll_run_state;

/* Why a stalled rank calls the roll. */
typedef enum { PYCOLL_TO_COMPARE, PYCOLL_TO_WARN, PYCOLL_TO_FAIL } pycoll_purpose;

typedef enum {
    PYCOLL_ROLL,     /* "I am in this call; are you?" */
    PYCOLL_PRESENT,  /* "yes" */
    PYCOLL_BEHIND,   /* "not yet" */
    PYCOLL_PING,     /* "can you hear me?" */
    PYCOLL_PONG,     /* "yes", and with a text, "but I have left" */
    PYCOLL_UNHEARD,  /* "rank `about` cannot hear me" */
    PYCOLL_VERDICT,  /* "the group has failed" */
    PYCOLL_ANNOUNCE, /* to an aggregator: "this call has begun" */
} pycoll_note_kind;

/* A control message. Only as much of the text as is used travels. */
typedef struct {
    uint64_t group;
    int64_t sequence;
    pycoll_note_kind kind;
    int from, about;
    pycoll_purpose purpose;
    pycoll_status status;
    bool told_all;
    double waited_s;
    pycoll_call call;
    char text[PYCOLL_TEXT_BYTES];
} pycoll_note;

enum { PYCOLL_MAX_PINGS = 16 };

/* The watch over a stalled collective. Times are on the clock of pycoll_now(). */
typedef struct {
    int64_t sequence;
    uint64_t steps; /* the group's count when it last moved */
    double since_s, warn_at_s, fail_at_s;
    int64_t compared; /* the last collective for which some rank called the roll */
    int64_t called;   /* the last for which this rank did */
    bool suspects;    /* a peer seems to be in another call */

    /* This rank's own roll call, while `answers` is set. */
    unsigned char *answers;
    pycoll_purpose purpose;
    double closes_at_s;
    char elsewhere[PYCOLL_REASON_BYTES]; /* where one of the late ranks is */
    int cuts, cut[PYCOLL_MAX_PINGS][2];

    /* The peers that this rank waits for, while they have not answered a ping. */
    int pings, pinged[PYCOLL_MAX_PINGS], caller;
    double report_at_s;

    bool heard_early;
    pycoll_note early; /* a roll call for a collective that this rank has yet to start */
} pycoll_watch;

typedef struct pycoll_message pycoll_message;

struct pycoll_group {
    pycoll_group *next;
    uint64_t id; /* 0 until the ranks have met */
    char name[PYCOLL_NAME_BYTES];
    pycoll_handle comm; /* the user's, until `has_own_comm` */
    bool has_own_comm;
    pycoll_handle duplicate; /* where MPI writes the private communicator */
    int rank, size;          /* aggregators included */
    double timeout_s;
    pycoll_algorithm algorithm;
    pycoll_topology *topology;
    pycoll_embedding *embedding;
    pycoll_setup setup;
    pycoll_setup one_hop; /* for agreements */

    pycoll_request *head, *tail;
    int64_t sequence; /* of the last collective started; the user's first is 1 */
    uint64_t steps;
    pycoll_run_state run;
    pycoll_flight flight;
    pycoll_strand *strand[PYCOLL_MAX_SLOTS];
    char *scratch;
    size_t scratch_bytes;
    pycoll_cached_schedule agreement_schedule, schedules[PYCOLL_CACHED_SCHEDULES];

    pycoll_array *mailboxes; /* NULL if the node's ranks talk through MPI */
    bool reaches_node;       /* the kernel lets this rank copy from and to the node's others */
    pycoll_array *arrays;
    uint32_t arrays_made;

    pycoll_message *messages;
    unsigned messages_sent;

    atomic_bool given_up;
    bool closing, closed;
    char excuse[PYCOLL_REASON_BYTES]; /* for its last rejected call */
    pycoll_status status;             /* the first failure */
    pycoll_text cause;

    bool listening, deaf;
    int notes_awaited;
    pycoll_note note;
    pycoll_watch watch;

    struct {
        int64_t sequence;
        pycoll_call call;
    } history[PYCOLL_HISTORY];
    pycoll_totals total, totals[PYCOLL_COLLECTIVES][PYCOLL_METHODS];
    int world_ranks[];
};

typedef struct {
    pycoll_group *groups;
    atomic_bool groups_given_up;
    atomic_int contenders; /* threads that wait for the lock */
    const char *leaving;   /* how this process is ending, once it is */
    bool serving;
    bool core_is_shared; /* the last yield let something else run, so spinning is a waste */
    double next_tick_s;
} pycoll_engine_state;

extern pycoll_engine_state pycoll_engine;

static inline bool pycoll_serves(const pycoll_group *group) {
    return group->rank >= group->size - group->setup.aggregators;
}

/* queue.c: a group's collectives, one at a time. */
pycoll_request pycoll_request_for(pycoll_group *group, pycoll_call call);
pycoll_status pycoll_enqueue(pycoll_request *request);
pycoll_status pycoll_enqueue_detached(pycoll_group *group, pycoll_call call);
void pycoll_complete(pycoll_request *request, pycoll_status status);
pycoll_status pycoll_advance_queue(pycoll_group *group);
pycoll_status pycoll_run_as(pycoll_group *group, pycoll_call call, pycoll_call work, const void *in,
                            void *out);

/* run.c: the collective at the head. */
pycoll_status pycoll_advance_run(pycoll_group *group, bool *finished);

/* strand.c and node.c: its steps. */
pycoll_status pycoll_start_strands(pycoll_group *group, const pycoll_scratch *scratch,
                                   const void *in, void *out);
pycoll_status pycoll_advance_strands(pycoll_group *group);
void pycoll_apply_step(const pycoll_run_state *run, pycoll_strand *strand);
void pycoll_free_strands(pycoll_group *group);
void pycoll_post_round(pycoll_group *group, pycoll_strand *strand);
pycoll_status pycoll_finish_round(pycoll_group *group, pycoll_strand *strand);

/* tray.c. Taking returns false if the step needs the usual way. */
bool pycoll_take_tray(const pycoll_run_state *run, pycoll_strand *strand);
void pycoll_fill_tray(pycoll_strand *strand, char *tray, const char *data, size_t bytes);
void pycoll_empty_tray(pycoll_strand *strand);

/* offer.c. */
bool pycoll_offer(const pycoll_group *group, const pycoll_strand *strand, pycoll_notice *notice);
pycoll_status pycoll_take_offers(const pycoll_group *group, const pycoll_strand *strand);

/* array.c: shared memory. */
size_t pycoll_offset_in(const pycoll_array *array, const char *address);
pycoll_status pycoll_open_mailboxes(pycoll_group *group);
const pycoll_array *pycoll_array_holding(const pycoll_group *group, const void *address);
char *pycoll_array_of(const pycoll_group *group, uint32_t id, int local_rank);
void pycoll_drop_arrays(pycoll_group *group);

/* message.c: sends and receives. */
pycoll_status pycoll_advance_messages(pycoll_group *group);
void pycoll_watch_messages(pycoll_group *group, double now_s);
void pycoll_peer_has_left(pycoll_group *group, int peer, const char *how);
void pycoll_fail_messages(pycoll_group *group);

/* progress.c. */
void pycoll_set_going(void);
pycoll_status pycoll_await(pycoll_request *request, double now_s, double patience_s);
void pycoll_wait_until(bool (*over)(const void *), pycoll_group *group, double patience_s);
void pycoll_wake_progress_thread(void);
void pycoll_stop_progress_thread(void);

/* control.c: notes between ranks. */
pycoll_note *pycoll_draft(const pycoll_group *group, pycoll_note_kind kind);
void pycoll_tell(const pycoll_group *group, int peer, const pycoll_note *note);
void pycoll_tell_all(const pycoll_group *group, const pycoll_note *note);
void pycoll_gossip(const pycoll_group *group, const pycoll_note *note);
void pycoll_poll_control(void);
void pycoll_stop_listening(pycoll_group *group);
bool pycoll_notes_delivered(void);

/* watch.c: stalls. */
void pycoll_watch_collective(pycoll_group *group, double now_s);
void pycoll_hear(pycoll_group *group, const pycoll_note *note);
void pycoll_check_early_roll(pycoll_group *group);
double pycoll_warning_s(const pycoll_group *group);

/* failure.c. */
void pycoll_fail_group(pycoll_group *group, pycoll_status status, const char *cause);
void pycoll_fail_everywhere(pycoll_group *group, pycoll_status status, const char *cause);
void pycoll_fail_as_caller(pycoll_group *group, pycoll_status status, const char *cause);
void pycoll_fail_with_last_error(pycoll_group *group, pycoll_status status);
void pycoll_blame_self(pycoll_group *group, const char *did);
pycoll_note *pycoll_verdict(const pycoll_group *group);
const char *pycoll_parting_words(void);
const char *pycoll_rank_name(const pycoll_group *group, int rank);
pycoll_status pycoll_recall_failure(const pycoll_group *group);
void pycoll_name_collective(const pycoll_group *group, int64_t sequence, pycoll_text *text);
void pycoll_explain_mismatch(const pycoll_group *group, const pycoll_note *roll,
                             const pycoll_call *own, pycoll_note *verdict);
const pycoll_call *pycoll_call_number(const pycoll_group *group, int64_t sequence);

/* serve.c. */
void pycoll_follow_workers(pycoll_group *group, const pycoll_note *announcement);

/* close.c. */
void pycoll_start_closing(pycoll_group *group);
void pycoll_close_given_up(void);
void pycoll_destroy_group(pycoll_group *group);

/* log.c: totals, the summary and the trace. */
pycoll_status pycoll_configure_log(const char *setting);
void pycoll_remember(const pycoll_request *request);
void pycoll_record(const pycoll_request *request, pycoll_method method);
void pycoll_summarise(const pycoll_group *group);
uint64_t pycoll_time_stamp(const pycoll_group *group);
void pycoll_end_trace(void);

#endif
