/* A send queues a letter at its receiver, who copies the data when it next looks. A long letter
 * only points to the sender's memory, so a buffer that is changed too early shows as a wrong
 * result, or as a race. Each rank has a lock of its own, so that no common one hides the engine's
 * races. */
#include "transport/loopback/loopback.h"

#include "support/hash.h"
#include "support/list.h"
#include "support/platform.h"
#include "support/report.h"

#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    pycoll_link at_receiver, at_sender;
    int context, sender, source, channel; /* `source` is the sender's rank in the wire */
    double due_s;
    const void *data;
    size_t bytes;
    pycoll_ticket *ticket; /* NULL if the data is enclosed, and the send complete */
    atomic_bool taken;
    char enclosed[];
} letter;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool has_news;
    pycoll_link letters; /* that have not met a receive, in the order of sending */
    pycoll_link lost;
    uint64_t random;
    unsigned char *sent_to; /* a bit for each rank */
    struct {
        int other;
        double chance;
        bool broken;
    } weak_link;
} endpoint;

struct pycoll_loopback {
    pycoll_loopback_options options;
    endpoint endpoints[];
};

typedef struct {
    pycoll_link link;
    pycoll_address from;
    void *data;
    size_t bytes;
    pycoll_ticket *ticket;
    bool withdrawn;
} posted_receive;

typedef struct {
    pycoll_wire base;
    pycoll_loopback *network;
    int context;
    pycoll_link receives, sends;
    int *members;
} loopback_wire;

static int network_rank(const loopback_wire *self, int rank) {
    return self->members ? self->members[rank] : rank;
}

static endpoint *endpoint_of(const loopback_wire *self, int rank) {
    return &self->network->endpoints[network_rank(self, rank)];
}

/* From 0 up to 1. */
static double draw(endpoint *at) {
    at->random = pycoll_mix(at->random, 1);
    return (double)(at->random >> 11) * 0x1p-53;
}

static void wake(endpoint *at) {
    at->has_news = true;
    pthread_cond_broadcast(&at->woken);
}

static bool loses(endpoint *at, int sender) {
    if (at->weak_link.chance > 0 && at->weak_link.other == sender)
        return at->weak_link.broken |= draw(at) < at->weak_link.chance;
    return false;
}

static pycoll_status send(pycoll_wire *wire, pycoll_address to, const void *data, size_t bytes,
                          pycoll_ticket *ticket) {
    loopback_wire *self = (loopback_wire *)wire;
    const pycoll_loopback_options *options = &self->network->options;
    /* The inbox is eager on every real network, and a failing rank relies on that. */
    bool eager = to.channel == PYCOLL_INBOX_CHANNEL ||
                 (bytes <= options->eager_bytes && to.channel < PYCOLL_FIRST_PAYLOAD_CHANNEL);
    letter *sent = malloc(sizeof *sent + (eager ? bytes : 0));
    if (!sent)
        return pycoll_out_of_memory("a message");
    *sent = (letter){.context = self->context,
                     .sender = network_rank(self, wire->rank),
                     .source = wire->rank,
                     .channel = to.channel,
                     .data = eager ? sent->enclosed : data,
                     .bytes = bytes,
                     .ticket = eager ? NULL : ticket};
    if (eager) {
        memcpy(sent->enclosed, data, bytes);
    } else {
        pycoll_link_append(&self->sends, &sent->at_sender);
        ticket->pending++;
    }
    int receiver = network_rank(self, to.peer);
    endpoint_of(self, wire->rank)->sent_to[receiver / 8] |= (unsigned char)(1 << receiver % 8);

    endpoint *at = endpoint_of(self, to.peer);
    pthread_mutex_lock(&at->lock);
    sent->due_s = options->most_delay_s > 0 ? pycoll_now() + options->most_delay_s * draw(at) : 0;
    pycoll_link_append(loses(at, sent->sender) ? &at->lost : &at->letters, &sent->at_receiver);
    wake(at);
    pthread_mutex_unlock(&at->lock);
    return PYCOLL_OK;
}

static pycoll_status receive(pycoll_wire *wire, pycoll_address from, void *data, size_t bytes,
                             pycoll_ticket *ticket) {
    posted_receive *posted = malloc(sizeof *posted);
    if (!posted)
        return pycoll_out_of_memory("a receive");
    *posted = (posted_receive){.from = from, .data = data, .bytes = bytes, .ticket = ticket};
    pycoll_link_append(&((loopback_wire *)wire)->receives, &posted->link);
    ticket->pending++;
    return PYCOLL_OK;
}

/* The first letter for such a receive, if it is due. The endpoint is locked. */
static letter *first_due(const loopback_wire *self, pycoll_address from, double now_s) {
    const pycoll_link *letters = &endpoint_of(self, self->base.rank)->letters;
    for (const pycoll_link *link = letters->next; link != letters; link = link->next) {
        letter *first = PYCOLL_ITEM(link, letter, at_receiver);
        if (first->context == self->context && first->channel == from.channel &&
            (from.peer == PYCOLL_ANY_PEER || from.peer == first->source))
            return first->due_s <= now_s ? first : NULL;
    }
    return NULL;
}

static bool probe(pycoll_wire *wire) {
    const loopback_wire *self = (const loopback_wire *)wire;
    endpoint *own = endpoint_of(self, wire->rank);
    pthread_mutex_lock(&own->lock);
    bool waits =
        first_due(self, (pycoll_address){PYCOLL_ANY_PEER, PYCOLL_INBOX_CHANNEL}, pycoll_now());
    pthread_mutex_unlock(&own->lock);
    return waits;
}

static bool take_letter(const loopback_wire *self, const posted_receive *posted, double now_s) {
    endpoint *own = endpoint_of(self, self->base.rank);
    pthread_mutex_lock(&own->lock);
    letter *found = first_due(self, posted->from, now_s);
    if (found)
        pycoll_link_remove(&found->at_receiver);
    pthread_mutex_unlock(&own->lock);
    if (!found)
        return false;

    assert(found->bytes == posted->bytes ||
           (found->bytes < posted->bytes && posted->bytes <= PYCOLL_ENVELOPE_BYTES));
    memcpy(posted->data, found->data, found->bytes);
    if (!found->ticket) {
        free(found);
        return true;
    }
    endpoint *sender = &self->network->endpoints[found->sender];
    atomic_store(&found->taken, true);
    pthread_mutex_lock(&sender->lock);
    wake(sender);
    pthread_mutex_unlock(&sender->lock);
    return true;
}

static bool has_earlier_twin(const loopback_wire *self, const posted_receive *posted) {
    for (const pycoll_link *link = self->receives.next; link != &posted->link; link = link->next) {
        /* NOLINTNEXTLINE(*.Malloc): what was freed has left the list. */
        pycoll_address from = PYCOLL_ITEM(link, posted_receive, link)->from;
        if (from.peer == posted->from.peer && from.channel == posted->from.channel)
            return true;
    }
    return false;
}

static pycoll_status progress(pycoll_wire *wire, bool *moved) {
    loopback_wire *self = (loopback_wire *)wire;
    double now_s = pycoll_now();
    for (pycoll_link *link = self->receives.next, *next; link != &self->receives; link = next) {
        posted_receive *posted = PYCOLL_ITEM(link, posted_receive, link);
        next = link->next;
        if (posted->withdrawn ||
            (!has_earlier_twin(self, posted) && take_letter(self, posted, now_s))) {
            pycoll_link_remove(link);
            pycoll_ticket_count_down(posted->ticket);
            free(posted);
            *moved = true;
        }
    }
    for (pycoll_link *link = self->sends.next, *next; link != &self->sends; link = next) {
        letter *sent = PYCOLL_ITEM(link, letter, at_sender);
        next = link->next;
        if (atomic_load(&sent->taken)) {
            pycoll_link_remove(link);
            pycoll_ticket_count_down(sent->ticket);
            free(sent);
            *moved = true;
        }
    }
    return PYCOLL_OK;
}

static void abort_wire(pycoll_wire *wire) {
    pycoll_link *receives = &((loopback_wire *)wire)->receives;
    for (pycoll_link *link = receives->next; link != receives; link = link->next)
        PYCOLL_ITEM(link, posted_receive, link)->withdrawn = true;
}

/* A failed group's sends may be pending. Those that were never taken are their receivers' to free.
 */
static void close_wire(pycoll_wire *wire) {
    loopback_wire *self = (loopback_wire *)wire;
    bool moved = false;
    abort_wire(wire);
    progress(wire, &moved);
    free(self->members);
    free(self);
}

static void locate(pycoll_wire *wire, pycoll_location *location, uint64_t *host) {
    const loopback_wire *self = (const loopback_wire *)wire;
    int ranks_per_host = self->network->options.ranks_per_host;
    *location = (pycoll_location){0};
    *host = (uint64_t)(network_rank(self, wire->rank) / (ranks_per_host ? ranks_per_host : 1));
}

pycoll_wire *pycoll_loopback_wire(pycoll_loopback *network, const int *members, int size, int rank,
                                  int context) {
    static const pycoll_wire_ops ops = {send,       receive,    probe,           progress,
                                        abort_wire, close_wire, .locate = locate};
    loopback_wire *self = calloc(1, sizeof *self);
    int *copy = members ? malloc((size_t)size * sizeof *copy) : NULL;
    if (!self || (members && !copy)) {
        free(self);
        free(copy);
        return NULL;
    }
    self->base = (pycoll_wire){.ops = &ops, .rank = rank, .size = size};
    self->network = network;
    self->context = context;
    self->members = members ? memcpy(copy, members, (size_t)size * sizeof *copy) : NULL;
    pycoll_link_init(&self->receives);
    pycoll_link_init(&self->sends);
    return &self->base;
}

/* ---- The network ---- */

static size_t bitmap_bytes(const pycoll_loopback *network) {
    return (size_t)network->options.ranks / 8 + 1;
}

pycoll_loopback *pycoll_loopback_create(const pycoll_loopback_options *options) {
    size_t ranks = (size_t)options->ranks;
    pycoll_loopback *network =
        calloc(1, sizeof *network + ranks * (sizeof(endpoint) + ranks / 8 + 1));
    if (!network)
        return NULL;
    network->options = *options;
    for (size_t rank = 0; rank < ranks; rank++) {
        endpoint *at = &network->endpoints[rank];
        pthread_mutex_init(&at->lock, NULL);
        pthread_cond_init(&at->woken, NULL);
        pycoll_link_init(&at->letters);
        pycoll_link_init(&at->lost);
        at->random = pycoll_mix(pycoll_mix(0, options->seed), rank);
        at->sent_to = (unsigned char *)(network->endpoints + ranks) + rank * bitmap_bytes(network);
    }
    return network;
}

static void free_letters(pycoll_link *letters) {
    for (pycoll_link *link = letters->next, *next; link != letters; link = next) {
        next = link->next;
        free(PYCOLL_ITEM(link, letter, at_receiver));
    }
}

void pycoll_loopback_free(pycoll_loopback *network) {
    for (endpoint *at = network->endpoints; at < network->endpoints + network->options.ranks;
         at++) {
        free_letters(&at->letters);
        free_letters(&at->lost);
        pthread_cond_destroy(&at->woken);
        pthread_mutex_destroy(&at->lock);
    }
    free(network);
}

void *pycoll_loopback_endpoint(pycoll_loopback *network, int rank) {
    return &network->endpoints[rank];
}

void pycoll_loopback_doze(void *context, double seconds) {
    endpoint *own = context;
    pthread_mutex_lock(&own->lock);
    double now_s = pycoll_now();
    for (const pycoll_link *link = own->letters.next; link != &own->letters; link = link->next) {
        double delay_s = PYCOLL_ITEM(link, letter, at_receiver)->due_s - now_s;
        seconds = delay_s > 0 ? fmin(seconds, delay_s) : seconds;
    }
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + (long)(1e9 * seconds);
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    while (!own->has_news && pthread_cond_timedwait(&own->woken, &own->lock, &until) == 0)
        ;
    own->has_news = false;
    pthread_mutex_unlock(&own->lock);
}

void pycoll_loopback_weaken(pycoll_loopback *network, int rank, int other, double chance) {
    for (int end = 0; end < 2; end++) {
        endpoint *at = &network->endpoints[end ? other : rank];
        pthread_mutex_lock(&at->lock);
        at->weak_link.other = end ? rank : other;
        at->weak_link.chance = chance;
        pthread_mutex_unlock(&at->lock);
    }
}

int pycoll_loopback_peers(pycoll_loopback *network, int rank) {
    int peers = 0;
    for (int other = 0; other < network->options.ranks; other++)
        peers += other != rank && network->endpoints[rank].sent_to[other / 8] >> other % 8 & 1;
    return peers;
}
