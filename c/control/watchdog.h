/* The watchdog finds out why a collective has stalled, and spreads failures.
 *
 * It is a pure machine: it is told the time, what its rank is doing and the notes that arrive, and
 * it answers with notes, warnings and perhaps a failure. No rank talks to more than O(log P)
 * others.
 *
 * After a second without progress, a rank *queries* the peers that it waits for. Plans cannot
 * deadlock, so if the ranks' calls differ, some rank waits for one in another call, and that one
 * finds the mismatch. To warn, and at the timeout, a rank calls a *census*: it queries its
 * neighbours too, each rank in the call does the same, and all gossip about who has not answered.
 */
#ifndef PYCOLL_WATCHDOG_H
#define PYCOLL_WATCHDOG_H

#include "control/note.h"

enum { PYCOLL_MOST_AWAITED = 16, PYCOLL_REASON_BYTES = 512 };

/* What the rank is doing in this group. */
typedef struct {
    int64_t started; /* the sequence number of its last call */

    /* Its oldest unfinished call, if `identity` is set. */
    const pycoll_identity *identity;
    int64_t sequence;
    uint64_t progress; /* changes whenever that call moves */
    bool disagrees;    /* a peer's data was of another call */
    int awaited_count, awaited[PYCOLL_MOST_AWAITED];
    const char *excuse; /* why it was rejected, if it was */

    const char *gone;      /* how the rank left the group, or NULL */
    bool has_messages;     /* pending sends or receives, which outlast its leaving */
    bool is_ending;        /* the process waits only for its groups to close */
    bool must_keep_quiet;  /* notes would go through the program's own communicator */
    const char *elsewhere; /* a sentence on a call that it waits in, of any group, or NULL */
} pycoll_view;

typedef struct {
    void (*send)(void *context, const int *peers, int count, const pycoll_note *note);
    void (*warn)(void *context, const char *text);
    void *context;
} pycoll_outlet;

typedef struct {
    pycoll_status status; /* PYCOLL_OK until the first failure, which stays */
    pycoll_culprits culprits;
    pycoll_text text;
} pycoll_failure;

typedef struct {
    bool is_open, is_own, has_news, has_listed_silent;
    int64_t sequence;
    double closes_s, gossips_s;
    int asked;
    struct {
        int rank;
        bool answered, present;
    } peer[PYCOLL_MOST_NEIGHBOURS + PYCOLL_MOST_AWAITED];
    pycoll_findings findings;
    char elsewhere[PYCOLL_REASON_BYTES];
} pycoll_census;

/* One side of a comparison. */
typedef struct {
    int rank;
    int64_t sequence;
    pycoll_identity identity;
    char excuse[PYCOLL_REASON_BYTES];
} pycoll_claim;

typedef struct {
    pycoll_failure failure;
    bool stopped_closing; /* the ending rank need not wait for this group any longer */

    /* Runs only while the watchdog is looked after, so a suspended job does not time out. */
    double clock_s;

    /* The rest is its own. */
    const pycoll_roster *roster;
    pycoll_outlet outlet;
    double last_now_s;
    struct {
        int64_t sequence;
        uint64_t progress;
        double since_s, query_after_s, warn_after_s;
    } stall;
    pycoll_census census;
    pycoll_claim early; /* a peer's call that this rank has not come to yet; rank -1 if none */
    bool is_unclosable;
} pycoll_watchdog;

void pycoll_watchdog_init(pycoll_watchdog *watchdog, const pycoll_roster *roster,
                          pycoll_outlet outlet);

/* Call it often while the rank waits, after passing on the notes that have arrived. */
void pycoll_watchdog_tick(pycoll_watchdog *watchdog, const pycoll_view *view, double now_s);
void pycoll_watchdog_hear(pycoll_watchdog *watchdog, const pycoll_view *view,
                          const pycoll_note *note, double now_s);

/* Fail the group on all ranks, for a cause that this rank has found, unless it has failed already.
 */
void pycoll_watchdog_fail(pycoll_watchdog *watchdog, pycoll_status status, pycoll_culprits culprits,
                          const char *text);

/* How long the oldest call has gone without progress, as of the last tick. */
double pycoll_stalled_s(const pycoll_watchdog *watchdog);

/* The time without progress after which a wait is first warned of. */
double pycoll_warning_s(const pycoll_roster *roster);

#endif
