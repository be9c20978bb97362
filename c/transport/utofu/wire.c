#include "transport/utofu/utofu.h"

#include "support/report.h"
#include "transport/utofu/peer.h"
#include "transport/utofu/short.h"
#include "transport/utofu/signed.h"

#include <stdlib.h>

enum { QUEUES_PER_INTERFACE = 8 }; /* about as many as MPI leaves on Fugaku */

struct pycoll_utofu {
    pycoll_port port;
    pycoll_utofu_memory memory;
    int local, locals;
    bool has_its_share;
    pycoll_link wires;
    pycoll_link closed; /* wires that a peer may still write to */
    struct sender {
        int world_rank, rings;
    } senders[PYCOLL_MOST_SENDERS]; /* those with no rings are vacant */
};

typedef struct {
    pycoll_peer peer;
    pycoll_card mine[PYCOLL_STREAMS], theirs[PYCOLL_STREAMS];
    struct sender *sender; /* while it has a ring here */
} partner;

typedef struct {
    pycoll_wire base;
    pycoll_link link;
    pycoll_utofu *utofu;
    pycoll_peer_context context;
    pycoll_ticket cards;
    uint64_t news;   /* the port's, when the peers last advanced */
    bool has_grants; /* to write when they next do */
    bool was_quiet;  /* a poll has found nothing since the last news or new message */
    int count;
    partner partner[];
} utofu_wire;

#define WIRE_AT(at) PYCOLL_ITEM(at, utofu_wire, link)

/* ---- Messages ---- */

static pycoll_peer *find_peer(utofu_wire *self, int rank) {
    self->was_quiet = false;
    for (int at = 0; at < self->count; at++)
        if (self->partner[at].peer.rank == rank)
            return self->partner[at].peer.stream->connected ? &self->partner[at].peer : NULL;
    return NULL;
}

static pycoll_peer *peer_at(utofu_wire *self, pycoll_address address) {
    return address.channel < PYCOLL_BOOTSTRAP_CHANNEL ? find_peer(self, address.peer) : NULL;
}

static pycoll_wire *other_of(pycoll_wire *wire) {
    pycoll_wire *other = ((utofu_wire *)wire)->context.other;
    other->established |= wire->established;
    return other;
}

static pycoll_status send(pycoll_wire *wire, pycoll_address to, const void *data, size_t bytes,
                          pycoll_ticket *ticket) {
    pycoll_peer *peer = peer_at((utofu_wire *)wire, to);
    return peer ? pycoll_send_short(peer, to.channel, data, bytes, ticket)
                : other_of(wire)->ops->send(other_of(wire), to, data, bytes, ticket);
}

static pycoll_status receive(pycoll_wire *wire, pycoll_address from, void *data, size_t bytes,
                             pycoll_ticket *ticket) {
    pycoll_peer *peer = peer_at((utofu_wire *)wire, from);
    return peer ? pycoll_receive_short(peer, from.channel, data, bytes, ticket)
                : other_of(wire)->ops->receive(other_of(wire), from, data, bytes, ticket);
}

static bool signs(pycoll_wire *wire, int peer) {
    return find_peer((utofu_wire *)wire, peer) != NULL;
}

static pycoll_status send_signed(pycoll_wire *wire, pycoll_signed_address to, const void *data,
                                 size_t bytes, pycoll_ticket *ticket) {
    return pycoll_send_signed(find_peer((utofu_wire *)wire, to.peer), to, data, bytes, ticket);
}

static pycoll_status receive_signed(pycoll_wire *wire, pycoll_signed_address from, void *data,
                                    size_t bytes, pycoll_ticket *ticket) {
    return pycoll_receive_signed(find_peer((utofu_wire *)wire, from.peer), from, data, bytes,
                                 ticket);
}

/* The grants leave with the next progress, so that all for one peer share a record. */
static void expect(pycoll_wire *wire, pycoll_signed_address from, void *data, size_t bytes) {
    utofu_wire *self = (utofu_wire *)wire;
    pycoll_expect_signed(find_peer(self, from.peer), from, data, bytes);
    self->has_grants = true;
}

static bool probe(pycoll_wire *wire) {
    return other_of(wire)->ops->probe(other_of(wire));
}

static void locate(pycoll_wire *wire, pycoll_location *location, uint64_t *host) {
    other_of(wire)->ops->locate(other_of(wire), location, host);
}

static pycoll_status allreduce(pycoll_wire *wire, const void *in, void *out, size_t count,
                               pycoll_dtype dtype, pycoll_op op, pycoll_ticket *ticket) {
    return other_of(wire)->ops->allreduce(other_of(wire), in, out, count, dtype, op, ticket);
}

static void expose(pycoll_wire *wire, const void *data, size_t bytes, bool writable) {
    if (bytes > PYCOLL_ENVELOPE_BYTES)
        pycoll_memory_expose(&((utofu_wire *)wire)->utofu->memory, data, bytes, writable);
}

static void withdraw(pycoll_wire *wire, const void *data, size_t bytes, bool writable) {
    if (bytes > PYCOLL_ENVELOPE_BYTES)
        pycoll_memory_withdraw(&((utofu_wire *)wire)->utofu->memory, data, bytes, writable);
}

/* ---- Closing ---- */

static void dismiss(partner *one) {
    pycoll_peer_close(&one->peer);
    if (one->sender)
        one->sender->rings--;
    one->sender = NULL;
}

/* Say goodbye to all partners, and return whether all have answered. `done` is as in records.h. */
static bool part(utofu_wire *self, bool done) {
    bool parted = true;
    self->context.aborted = true;
    for (partner *at = self->partner; at < self->partner + self->count; at++) {
        pycoll_peer_advance(&at->peer);
        bool ended = true;
        for (int way = 0; way < PYCOLL_STREAMS; way++)
            ended &= pycoll_records_have_ended(&at->peer.stream[way], done);
        if (ended)
            dismiss(at);
        parted &= ended;
    }
    return parted;
}

static void free_wire(utofu_wire *self) {
    pycoll_peer_context_reap(&self->context, false);
    pycoll_link_remove(&self->link);
    free(self);
}

static void free_parted_wires(pycoll_utofu *utofu) {
    for (pycoll_link *link = utofu->closed.next, *next; link != &utofu->closed; link = next) {
        next = link->next;
        if (part(WIRE_AT(link), true))
            free_wire(WIRE_AT(link));
    }
}

static void abort_wire(pycoll_wire *wire) {
    part((utofu_wire *)wire, false);
    other_of(wire)->ops->abort(other_of(wire));
}

static void close_wire(pycoll_wire *wire) {
    utofu_wire *self = (utofu_wire *)wire;
    other_of(wire)->ops->close(other_of(wire));
    pycoll_port_poll(&self->utofu->port); /* a peer that is gone must get no goodbye */
    pycoll_link_remove(&self->link);
    pycoll_link_append(&self->utofu->closed, &self->link);
    free_parted_wires(self->utofu);
}

static void visit_partners(pycoll_utofu *utofu, void (*visit)(partner *)) {
    pycoll_link *lists[] = {&utofu->wires, &utofu->closed};
    for (int list = 0; list < 2; list++)
        for (pycoll_link *link = lists[list]->next; link != lists[list]; link = link->next)
            for (int at = 0; at < WIRE_AT(link)->count; at++)
                visit(&WIRE_AT(link)->partner[at]);
}

static void say_gone(partner *one) {
    for (int way = 0; way < PYCOLL_STREAMS; way++)
        pycoll_records_say_gone(&one->peer.stream[way]);
}

bool pycoll_utofu_settle(pycoll_utofu *utofu, bool last_word) {
    pycoll_port_poll(&utofu->port);
    if (last_word)
        visit_partners(utofu, say_gone);
    free_parted_wires(utofu);
    bool settled = pycoll_link_is_alone(&utofu->closed);
    for (pycoll_link *link = utofu->wires.next; link != &utofu->wires; link = link->next)
        settled &= part(WIRE_AT(link), true);
    return settled;
}

void pycoll_utofu_shut(pycoll_utofu *utofu) {
    visit_partners(utofu, dismiss);
    pycoll_memory_shut(&utofu->memory);
}

void pycoll_utofu_free(pycoll_utofu *utofu) {
    for (pycoll_link *link = utofu->closed.next, *next; link != &utofu->closed; link = next) {
        next = link->next;
        free_wire(WIRE_AT(link));
    }
    pycoll_memory_free(&utofu->memory);
    free(utofu);
}

/* ---- Progress ---- */

static void connect_partners(utofu_wire *self) {
    for (partner *at = self->partner; at < self->partner + self->count; at++) {
        for (int way = 0; way < PYCOLL_STREAMS; way++) {
            if (at->mine[way].accepts && at->theirs[way].accepts)
                pycoll_records_connect(&at->peer.stream[way], at->theirs[way]);
            else
                pycoll_records_close(&at->peer.stream[way]);
        }
        if (!at->peer.stream->connected)
            dismiss(at);
        at->peer.has_news = true; /* records may have come before the card */
    }
    pycoll_ticket_count_down(&self->base.opening);
}

static const char REMEDY[] = "If every rank is alive, set PYCOLL_TRANSPORT=mpi and report this.";

static pycoll_status advance_peer(pycoll_peer *peer) {
    pycoll_status status = pycoll_peer_advance(peer);
    for (int way = 0; way < PYCOLL_STREAMS && status == PYCOLL_OK; way++)
        if (peer->stream[way].failure)
            status = pycoll_fail(PYCOLL_ERR_MPI, "uTofu reported error %d for a Put to rank %d. %s",
                                 peer->stream[way].failure, peer->rank, REMEDY);
    return status;
}

static pycoll_status advance_peers(utofu_wire *self) {
    pycoll_status status = PYCOLL_OK;
    self->news = self->utofu->port.news;
    self->has_grants = false;
    if (self->context.aborted) {
        part(self, false);
        return PYCOLL_OK;
    }
    for (int at = 0; at < self->count && status == PYCOLL_OK; at++)
        if (pycoll_peer_is_due(&self->partner[at].peer))
            status = advance_peer(&self->partner[at].peer);
    if (status == PYCOLL_OK && self->context.fault)
        status = pycoll_fail(PYCOLL_ERR_MPI, "the uTofu transport failed: %s. %s",
                             self->context.fault, REMEDY);
    if (status == PYCOLL_OK && self->utofu->port.failure)
        status = pycoll_fail(PYCOLL_ERR_MPI, "uTofu reported error %d. %s",
                             self->utofu->port.failure, REMEDY);
    return status;
}

/* The engine has nothing to do if it posts nothing between two polls that find nothing. A link is
 * about eight times slower than a copy, and registering or releasing costs half the break-even. */
static bool use_lull(utofu_wire *self) {
    size_t break_even_bytes = self->context.break_even_bytes;
    if (!pycoll_port_is_loaded(&self->utofu->port, break_even_bytes / 16))
        return false;
    if (self->was_quiet)
        return pycoll_memory_work_ahead(&self->utofu->memory, break_even_bytes);
    self->was_quiet = true;
    return true; /* so that the engine polls again before it rests */
}

/* All notices are read before any is acted on, so a grant that a goodbye follows is never used. */
static pycoll_status progress(pycoll_wire *wire, bool *moved) {
    utofu_wire *self = (utofu_wire *)wire;
    pycoll_status status = other_of(wire)->ops->progress(other_of(wire), moved);
    bool opens = wire->opening.pending > 0 && self->cards.pending == 0;
    if (opens)
        connect_partners(self);
    if (pycoll_port_poll(&self->utofu->port)) {
        *moved = true;
        self->was_quiet = false;
        free_parted_wires(self->utofu);
    } else if (!self->context.aborted) {
        *moved |= use_lull(self);
    }
    if (status == PYCOLL_OK &&
        (opens || self->has_grants || self->context.fault || self->news != self->utofu->port.news))
        status = advance_peers(self);
    if (status == PYCOLL_OK) /* a Put that failed has left too, and must not pass for sent */
        *moved |= pycoll_peer_context_reap(&self->context, true);
    return status;
}

/* ---- Opening ---- */

pycoll_status pycoll_utofu_open(int local, int locals, pycoll_utofu **utofu) {
    pycoll_utofu *self = calloc(1, sizeof *self);
    if (!self)
        return pycoll_out_of_memory("uTofu's queues");
    self->local = local;
    self->locals = locals;
    pycoll_link_init(&self->wires);
    pycoll_link_init(&self->closed);
    pycoll_status status = pycoll_memory_init(&self->memory, &self->port);
    if (status == PYCOLL_OK)
        status = pycoll_port_init(&self->port);
    for (int turn = 0; status == PYCOLL_OK; turn++) {
        pycoll_status opened =
            pycoll_memory_open_queue(&self->memory, (local + turn) % self->port.interfaces);
        if (opened == PYCOLL_OK) {
            *utofu = self;
            return PYCOLL_OK;
        }
        if (turn + 1 == self->port.interfaces)
            status = opened;
    }
    pycoll_utofu_free(self);
    return status;
}

/* Returns how many queues are open, and lists their interfaces. */
static int open_share(pycoll_utofu *utofu, int interfaces[PYCOLL_MOST_QUEUES]) {
    const pycoll_port *port = &utofu->port;
    int share = QUEUES_PER_INTERFACE * port->interfaces / utofu->locals, count = 0;
    for (int turn = 1; !utofu->has_its_share && turn < share && turn < port->interfaces; turn++) {
        int interface = (utofu->local + turn) % port->interfaces;
        if (!port->queue[interface].is_open)
            pycoll_memory_open_queue(&utofu->memory, interface); /* fewer will do */
    }
    utofu->has_its_share = true;
    for (int interface = 0; interface < port->interfaces; interface++)
        if (port->queue[interface].is_open)
            interfaces[count++] = interface;
    return count;
}

/* A quarter of this rank's share is kept for the neighbours of later groups. */
static struct sender *admit(pycoll_utofu *utofu, const pycoll_partner *listed) {
    int share = PYCOLL_MOST_SENDERS / utofu->locals, taken = 0;
    struct sender *vacant = NULL;
    for (struct sender *at = utofu->senders; at < utofu->senders + PYCOLL_MOST_SENDERS; at++) {
        if (at->rings > 0 && at->world_rank == listed->world_rank)
            return at;
        taken += at->rings > 0;
        vacant = at->rings > 0 ? vacant : at;
    }
    return taken < (listed->is_near ? share : share * 3 / 4) ? vacant : NULL;
}

/* The caller has set the interfaces of the main stream. */
static void listen_to(pycoll_utofu *utofu, partner *one, const pycoll_partner *listed) {
    struct sender *sender = admit(utofu, listed);
    one->peer.stream->is_optional = !listed->is_near;
    if (sender)
        *one->mine = pycoll_records_listen(one->peer.stream);
    if (!sender || !one->mine->accepts)
        return;
    *sender = (struct sender){listed->world_rank, sender->rings + 1};
    one->sender = sender;
    for (int interface = 0; listed->is_near && interface < PYCOLL_MOST_QUEUES; interface++) {
        pycoll_records *side = &one->peer.stream[1 + interface];
        side->out = side->in = interface;
        if (utofu->port.queue[interface].is_open)
            one->mine[1 + interface] = pycoll_records_listen(side);
    }
}

static void make_cards(utofu_wire *self, const pycoll_utofu_options *options) {
    pycoll_utofu *utofu = self->utofu;
    utofu->locals = options->locals > utofu->locals ? options->locals : utofu->locals;
    int interfaces[PYCOLL_MOST_QUEUES] = {0}, queues = open_share(utofu, interfaces);

    /* With six lanes, all ranks of a node give a link the same interface. With fewer, they spread.
     */
    int first_lane = options->lanes < queues ? utofu->local * options->lanes : 0;
    for (int at = 0; at < self->count; at++) {
        const pycoll_partner *listed = &options->partners[at];
        partner *one = &self->partner[at];
        pycoll_peer_init(&one->peer, listed->rank, &self->context, &utofu->memory);
        one->peer.stream->out = interfaces[(first_lane + listed->out_lane) % queues];
        one->peer.stream->in = interfaces[(first_lane + listed->in_lane) % queues];
        listen_to(utofu, one, listed);
    }
}

pycoll_status pycoll_utofu_wrap(pycoll_utofu *utofu, pycoll_wire *other,
                                const pycoll_utofu_options *options, pycoll_wire **wire) {
    static const pycoll_wire_ops ops = {.send = send,
                                        .receive = receive,
                                        .probe = probe,
                                        .progress = progress,
                                        .abort = abort_wire,
                                        .close = close_wire,
                                        .locate = locate,
                                        .allreduce = allreduce,
                                        .signs = signs,
                                        .send_signed = send_signed,
                                        .receive_signed = receive_signed,
                                        .expect = expect,
                                        .expose = expose,
                                        .withdraw = withdraw};
    utofu_wire *self = calloc(1, sizeof *self + (size_t)options->count * sizeof *self->partner);
    if (!self)
        return pycoll_out_of_memory("a group's uTofu peers");
    self->base = *other;
    self->base.ops = &ops;
    self->base.opening = (pycoll_ticket){.pending = 1};
    self->base.heap = &utofu->memory.heap;
    self->utofu = utofu;
    self->context = (pycoll_peer_context){other, options->workers,
                                          .break_even_bytes = options->break_even_bytes};
    self->count = options->count;
    pycoll_link_init(&self->context.finished);
    pycoll_link_append(&utofu->wires, &self->link);
    make_cards(self, options);
    *wire = &self->base;

    pycoll_status status = PYCOLL_OK;
    for (partner *at = self->partner; at < self->partner + self->count && status == PYCOLL_OK;
         at++) {
        pycoll_address address = {at->peer.rank, PYCOLL_BOOTSTRAP_CHANNEL};
        status = other->ops->receive(other, address, at->theirs, sizeof at->theirs, &self->cards);
        if (status == PYCOLL_OK)
            status = other->ops->send(other, address, at->mine, sizeof at->mine, &self->cards);
    }
    return status;
}
