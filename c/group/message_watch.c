#include "group/message_watch.h"

#include "group/failure.h"
#include "group/parcel.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const double LOOK_S = 0.1;
static const double PING_S = 1.0;

enum { GONE = 1, PINGED = 2 };
enum { MOST_PINGS = 64, PINGS_FOR_ANY_PEER = 16 }; /* in one look */

typedef struct {
    int count;
    int peer[MOST_PINGS];
} ping_list;

void pycoll_note_peer_gone(pycoll_group *group, int peer, const char *how) {
    pycoll_messages *messages = &group->messages;
    if (!messages->peers || messages->peers[peer] & GONE)
        return;
    messages->peers[peer] |= GONE;
    messages->gone_count++;
    (void)snprintf(messages->how_gone, sizeof messages->how_gone, "%.500s", how);
}

static void describe(const pycoll_group *group, const pycoll_parcel *parcel, pycoll_text *text) {
    pycoll_identity_describe(&parcel->request->identity, text);
    if (parcel->request->arguments.tag >= 0)
        pycoll_append(text, " with tag %lld,", (long long)parcel->request->arguments.tag);
    else
        pycoll_append(text, ", to make a subgroup,");
    pycoll_append(text, " on rank %d of group \"%s\",", group->roster.rank, group->roster.name);
}

static pycoll_culprits culprits_of(const pycoll_group *group, const pycoll_parcel *parcel) {
    if (parcel->peer != PYCOLL_ANY_PEER)
        return pycoll_blame(parcel->peer, parcel->peer);
    pycoll_culprits others = {0};
    for (int rank = 0; rank < group->embedding->ranks && others.count < PYCOLL_MOST_CULPRITS;
         rank++)
        if (rank != group->roster.rank)
            others.rank[others.count++] = rank;
    return others;
}

/* A rank may yet send to itself, unless it is the one that waits. */
static bool is_hopeless(const pycoll_group *group, const pycoll_parcel *parcel) {
    const pycoll_messages *messages = &group->messages;
    if (parcel->peer != PYCOLL_ANY_PEER)
        return messages->peers && messages->peers[parcel->peer] & GONE;
    return messages->gone_count > 0 && messages->gone_count == group->embedding->ranks - 1 &&
           (parcel->request->waiters > 0 || group->closing);
}

static void fail_as_hopeless(pycoll_group *group, const pycoll_parcel *parcel) {
    pycoll_text text = {0};
    describe(group, parcel, &text);
    if (parcel->peer == PYCOLL_ANY_PEER)
        pycoll_append(&text, " waits for any rank, but all others have left. The last one %s.",
                      group->messages.how_gone);
    else
        pycoll_append(&text, " waits for %s, which %s.",
                      pycoll_name_rank(&group->roster, parcel->peer).chars,
                      group->messages.how_gone);
    pycoll_append(&text, "\nLook for the cause on that rank.");
    pycoll_fail_group(group, PYCOLL_ERR_PEER, culprits_of(group, parcel), text.chars);
}

/* Of the message that has waited longest. Warnings come at doubling intervals. */
static void report_stall(pycoll_group *group, const pycoll_parcel *parcel) {
    const pycoll_roster *roster = &group->roster;
    double clock_s = group->watchdog.clock_s, waited_s = clock_s - parcel->since_s;
    double warned_after_s = group->messages.warned_s - parcel->since_s;
    if (waited_s < fmin(fmax(pycoll_warning_s(roster), 2 * warned_after_s), roster->timeout_s) ||
        (waited_s < roster->timeout_s && waited_s - warned_after_s < pycoll_warning_s(roster)))
        return;
    pycoll_text text = {0};
    describe(group, parcel, &text);
    pycoll_append(&text, " has waited %.0f s for %s.", waited_s,
                  parcel->peer == PYCOLL_ANY_PEER ? "any rank"
                                                  : pycoll_name_rank(roster, parcel->peer).chars);
    if (waited_s < roster->timeout_s) {
        pycoll_log("%s It fails after %g s.", text.chars, roster->timeout_s);
        group->messages.warned_s = clock_s;
        return;
    }
    pycoll_append(&text, "\nMake the matching call with the same tag. If that rank is only slow, "
                         "raise timeout_s or PYCOLL_TIMEOUT.");
    pycoll_fail_group(group, PYCOLL_ERR_TIMEOUT, culprits_of(group, parcel), text.chars);
}

static void list_peer(pycoll_group *group, ping_list *pings, int peer) {
    if (peer != group->roster.rank && !group->messages.peers[peer]) {
        group->messages.peers[peer] |= PINGED;
        pings->peer[pings->count++] = peer;
    }
}

/* One rank that is still there gives a receive from any hope, so it only asks the next few. */
static void list_peers(pycoll_group *group, ping_list *pings, pycoll_parcel *parcel) {
    pycoll_messages *messages = &group->messages;
    double waited_s = group->watchdog.clock_s - parcel->since_s;
    int ranks = group->embedding->ranks;
    if (waited_s < parcel->ping_after_s || pings->count == MOST_PINGS)
        return;
    if (!messages->peers)
        messages->peers = calloc((size_t)group->roster.size, 1);
    if (!messages->peers)
        return;
    parcel->ping_after_s = waited_s + fmin(fmax(PING_S, waited_s / 4), 4 * PING_S);
    if (parcel->peer != PYCOLL_ANY_PEER) {
        list_peer(group, pings, parcel->peer);
        return;
    }
    for (int step = 1; step < ranks && pings->count < PINGS_FOR_ANY_PEER; step++)
        list_peer(group, pings, (group->roster.rank + step) % ranks);
}

static void send_pings(pycoll_group *group, const ping_list *pings) {
    pycoll_note ping = {.kind = PYCOLL_PING, .from = group->roster.rank};
    for (int at = 0; at < pings->count; at++)
        group->messages.peers[pings->peer[at]] &= GONE;
    if (pings->count > 0)
        pycoll_outbox_send(group, pings->peer, pings->count, PYCOLL_NOTE, &ping,
                           pycoll_note_bytes(&ping));
}

void pycoll_watch_messages(pycoll_group *group) {
    pycoll_messages *messages = &group->messages;
    double clock_s = group->watchdog.clock_s;
    if (!pycoll_has_messages(group) || clock_s < messages->next_look_s)
        return;
    messages->next_look_s = clock_s + LOOK_S;

    const pycoll_parcel *longest = NULL;
    ping_list pings = {0};
    for (pycoll_link *link = messages->pending.next; link != &messages->pending;
         link = link->next) {
        pycoll_parcel *parcel = PYCOLL_ITEM(link, pycoll_parcel, link);
        if (parcel->ticket.pending != parcel->last_pending) {
            parcel->last_pending = parcel->ticket.pending;
            parcel->since_s = clock_s;
            parcel->ping_after_s = PING_S;
        }
        /* All that a rank has sent comes before the news that it has left. But the wire may take a
         * moment longer to learn that a payload has been received. */
        bool is_moving =
            !parcel->entry.queue && parcel->request->identity.call.collective == PYCOLL_RECV;
        if (!is_moving && is_hopeless(group, parcel)) {
            if (parcel->entry.queue || clock_s - parcel->since_s > parcel->ping_after_s) {
                fail_as_hopeless(group, parcel);
                return;
            }
        } else {
            list_peers(group, &pings, parcel);
        }
        if (!longest || parcel->since_s < longest->since_s)
            longest = parcel;
    }
    send_pings(group, &pings);
    if (longest)
        report_stall(group, longest);
}
