/* A message is delivered in one of two ways. A dash is time on the network, and a word is a core's.
 *
 *     eager:       copy in --data--> copy out
 *     rendezvous:  post --notice--> accept --request--> <--data--
 *
 * The receiver's share is paid when it polls, so a busy core holds up a long message. Within a node
 * there is no network, and the receiver of a long message copies it from the sender's memory. */
#include "sim/messages.h"

#include "sim/cores.h"
#include "sim/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 64 };

typedef struct endpoint endpoint;
typedef struct message message;

/* One rank's side of a message. */
typedef struct side {
    endpoint *owner;
    pycoll_address address;
    char *data;
    size_t bytes;
    pycoll_ticket *ticket;
    message *whole;
    struct side *next; /* among the unmatched, and later among those that wait for a poll */
} side;

typedef enum { UNDER_WAY, ANNOUNCED, DELIVERED } stage;

struct message {
    side send, *receive;
    endpoint *target;
    stage stage;
    bool eager;
    int unpolled; /* sides */
    sim_transfer transfer;
    char copy[]; /* of an eager message's live bytes */
};

struct endpoint {
    pycoll_wire base;
    pycoll_wire **all;
    const sim_rank *rank;
    int interface;
    bool puts;
    sim_actor *user;
    side *first_due, **end_of_due;
    side *sends[BUCKETS], *receives[BUCKETS]; /* to this rank, and unmatched */
};

/* ---- Matching. Sides meet when the second is posted, so messages never overtake. ---- */

static side **bucket(side **buckets, pycoll_address from) {
    int peer = from.channel == PYCOLL_INBOX_CHANNEL ? 0 : from.peer;
    return &buckets[(unsigned)(peer * 7 + from.channel) % BUCKETS];
}

static side *take_match(side **list, pycoll_address from) {
    for (; *list; list = &(*list)->next) {
        side *found = *list;
        if (found->address.channel == from.channel &&
            (found->address.peer == from.peer || from.channel == PYCOLL_INBOX_CHANNEL)) {
            *list = found->next;
            return found;
        }
    }
    return NULL;
}

static void add_last(side **list, side *item) {
    while (*list)
        list = &(*list)->next;
    item->next = NULL;
    *list = item;
}

static void match(message *whole, side *receive) {
    if (whole->send.bytes > receive->bytes)
        sim_fail("a message of %zu bytes met a receive of %zu.", whole->send.bytes, receive->bytes);
    whole->receive = receive;
    receive->whole = whole;
}

static void make_due(side *item) {
    endpoint *owner = item->owner;
    item->next = NULL;
    *owner->end_of_due = item;
    owner->end_of_due = &item->next;
    sim_notify(owner->user, 0);
}

/* ---- Costs ---- */

static bool is_local(const message *whole) {
    return whole->transfer.from->node == whole->transfer.to->node;
}

static bool is_put(const message *whole) {
    return whole->target->puts && !is_local(whole);
}

static double flight_s(const message *whole) {
    const pycoll_machine *costs = &sim_job.costs;
    if (is_local(whole))
        return costs->node_latency_s;
    return sim_latency_s(whole->transfer.from->node, whole->transfer.to->node,
                         is_put(whole) ? costs->put_latency_s - costs->put_s
                                       : costs->latency_s - costs->message_s);
}

/* The two ends pay alike. */
static void pay_one_end(const message *whole) {
    const pycoll_machine *costs = &sim_job.costs;
    double bytes = (double)whole->send.bytes;
    double copy_rate = is_local(whole) ? costs->node_bytes_per_s : 2 * costs->eager_bytes_per_s;
    if (is_put(whole))
        sim_spend(costs->put_s / 2);
    else if (whole->eager)
        sim_work(2 * bytes, costs->message_s / 2 + bytes / copy_rate);
    else
        sim_spend((costs->message_s + costs->rendezvous_core_s) / 2);
}

/* ---- A message's life ---- */

static void reach_receiver(void *context) {
    message *whole = context;
    whole->stage = whole->eager ? DELIVERED : ANNOUNCED;
    if (whole->receive)
        make_due(whole->receive);
    else if (whole->send.address.channel == PYCOLL_INBOX_CHANNEL && whole->target->user)
        sim_notify(whole->target->user, 0);
}

static void deliver(void *context) {
    message *whole = context;
    sim_move(whole->receive->data, whole->send.data, whole->send.bytes);
    whole->stage = DELIVERED;
    make_due(whole->receive);
    make_due(&whole->send);
}

static void start_data(void *context) {
    message *whole = context;
    whole->transfer.arrival.fire = deliver;
    sim_transfer_start(&whole->transfer);
}

static void accept(message *whole) {
    const pycoll_machine *costs = &sim_job.costs;
    whole->stage = UNDER_WAY;
    pay_one_end(whole);
    if (is_local(whole)) {
        sim_work(2 * (double)whole->send.bytes,
                 (double)whole->send.bytes / costs->node_bytes_per_s);
        deliver(whole);
        return;
    }
    /* The handshake's first flight is over. */
    double rest_s = costs->rendezvous_s - costs->rendezvous_core_s - whole->transfer.latency_s;
    whole->transfer.arrival.fire = start_data;
    sim_after(&whole->transfer.arrival, fmax(rest_s, 0));
}

static pycoll_status send(pycoll_wire *wire, pycoll_address to, const void *data, size_t bytes,
                          pycoll_ticket *ticket) {
    endpoint *self = (endpoint *)wire, *target = (endpoint *)self->all[to.peer];
    pycoll_address from = {wire->rank, to.channel};
    message draft = {.send = {self, from, (char *)data, bytes, ticket, NULL, NULL},
                     .target = target,
                     .transfer = {.from = self->rank,
                                  .to = target->rank,
                                  .from_interface = self->interface,
                                  .to_interface = self->interface,
                                  .is_put = self->puts,
                                  .bytes = bytes}};
    draft.eager = is_put(&draft) ||
                  (bytes <= sim_job.costs.eager_bytes && to.channel < PYCOLL_FIRST_PAYLOAD_CHANNEL);
    size_t kept = draft.eager ? sim_live_bytes(data, bytes) : 0;
    message *whole = sim_resize(NULL, 1, sizeof *whole + kept);
    *whole = draft;
    whole->send.whole = whole;
    whole->unpolled = whole->eager ? 1 : 2;
    whole->transfer.latency_s = flight_s(whole);
    whole->transfer.arrival = (sim_event){.fire = reach_receiver, .context = whole};
    if (kept > 0) {
        memcpy(whole->copy, data, kept);
        whole->send.data = whole->copy;
    }
    self->user = sim_self();
    ticket->pending += !whole->eager;
    pay_one_end(whole);

    side *receive = take_match(bucket(target->receives, from), from);
    if (receive)
        match(whole, receive);
    else
        add_last(bucket(target->sends, from), &whole->send);
    if (whole->eager && !is_local(whole))
        sim_transfer_start(&whole->transfer);
    else
        sim_after(&whole->transfer.arrival, whole->transfer.latency_s);
    return PYCOLL_OK;
}

static pycoll_status receive(pycoll_wire *wire, pycoll_address from, void *data, size_t bytes,
                             pycoll_ticket *ticket) {
    endpoint *self = (endpoint *)wire;
    side *own = sim_resize(NULL, 1, sizeof *own);
    *own = (side){self, from, data, bytes, ticket, NULL, NULL};
    self->user = sim_self();
    ticket->pending++;

    side *sent = take_match(bucket(self->sends, from), from);
    if (!sent) {
        add_last(bucket(self->receives, from), own);
        return PYCOLL_OK;
    }
    match(sent->whole, own);
    if (sent->whole->stage == ANNOUNCED)
        accept(sent->whole);
    else if (sent->whole->stage == DELIVERED)
        make_due(own);
    return PYCOLL_OK;
}

static void complete(side *item) {
    message *whole = item->whole;
    if (whole->eager) {
        pay_one_end(whole);
        sim_move(item->data, whole->send.data, whole->send.bytes);
    }
    pycoll_ticket_count_down(item->ticket);
    if (--whole->unpolled == 0) {
        free(whole->receive);
        free(whole);
    }
}

static pycoll_status progress(pycoll_wire *wire, bool *moved) {
    endpoint *self = (endpoint *)wire;
    self->user = sim_self();
    while (self->first_due) {
        side *item = self->first_due;
        self->first_due = item->next;
        if (!item->next)
            self->end_of_due = &self->first_due;
        if (item->whole->stage == ANNOUNCED) {
            accept(item->whole);
        } else {
            complete(item);
            *moved = true;
        }
    }
    return PYCOLL_OK;
}

static bool probe(pycoll_wire *wire) {
    pycoll_address inbox = {PYCOLL_ANY_PEER, PYCOLL_INBOX_CHANNEL};
    for (side *sent = *bucket(((endpoint *)wire)->sends, inbox); sent; sent = sent->next)
        if (sent->address.channel == PYCOLL_INBOX_CHANNEL)
            return sent->whole->stage != UNDER_WAY;
    return false;
}

static void locate(pycoll_wire *wire, pycoll_location *location, uint64_t *host) {
    *location = (pycoll_location){0};
    *host = (uint64_t)((endpoint *)wire)->rank->node->place + 1;
}

/* Any failure ends the simulation, and so does the last call. */
static void leave_alone(pycoll_wire *wire) {
    (void)wire;
}

pycoll_wire **sim_wires_open(const int *members, int size, int interface, bool puts) {
    static const pycoll_wire_ops ops = {.send = send,
                                        .receive = receive,
                                        .probe = probe,
                                        .progress = progress,
                                        .abort = leave_alone,
                                        .close = leave_alone,
                                        .locate = locate};
    pycoll_wire **wires = sim_new((size_t)size, sizeof(pycoll_wire *));
    for (int rank = 0; rank < size; rank++) {
        endpoint *self = sim_new(1, sizeof *self);
        self->base = (pycoll_wire){.ops = &ops, .rank = rank, .size = size};
        self->all = wires;
        self->rank = &sim_job.ranks[members[rank]];
        self->interface = interface;
        self->puts = puts;
        self->end_of_due = &self->first_due;
        wires[rank] = &self->base;
    }
    return wires;
}
