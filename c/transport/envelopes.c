/* A call's signature rides with its data.
 *
 * On each channel, a call's first message to a peer is an envelope: the signature and, if it fits,
 * the payload. An envelope is received into a buffer that no envelope can overflow, and nothing
 * else is received from that peer until the signature has been found equal. Equal signatures mean
 * equal plans, so all later messages of the call go bare, straight to their place.
 *
 *     short:   [signature | payload]  [payload] ...
 *     long:    [signature] [payload]  [payload] ...
 *
 * A wire that signs messages compares the signatures itself, when the receiver says where a message
 * may land. So those that wait for that anyway, the long and the expected ones, need no envelope.
 */
#include "transport/envelopes.h"

#include "support/hash.h"
#include "support/platform.h"
#include "support/report.h"

enum { MOST_ENCLOSED_BYTES = PYCOLL_ENVELOPE_BYTES - sizeof(uint64_t) };

typedef struct envelope {
    struct envelope *next_made, *next_spare;
    uint64_t signature;
    char payload[MOST_ENCLOSED_BYTES];
} envelope;

/* The messages of one call on one channel, to or from one peer. */
typedef struct {
    uint64_t signature; /* an entry of another call counts as empty */
    int key;
    bool verified;
} stream;

/* A hash table of the current call's streams, with linear probing. It is at most half full. */
typedef struct {
    uint64_t signature;
    size_t count, capacity;
    stream *entries;
} stream_table;

typedef struct {
    pycoll_transport base;
    pycoll_wire *wire;
    envelope *made, *spare;
    stream_table streams[PYCOLL_BOOTSTRAP_CHANNEL];
} envelope_transport;

enum { TO, FROM };

static stream *find_stream(const stream_table *table, int key) {
    size_t at = pycoll_mix(0, (uint64_t)key);
    for (;; at++) {
        stream *entry = &table->entries[at & (table->capacity - 1)];
        if (entry->signature != table->signature || entry->key == key)
            return entry;
    }
}

static bool make_room(stream_table *table, const pycoll_exchange *exchange) {
    if (table->signature != exchange->signature)
        *table = (stream_table){exchange->signature, 0, table->capacity, table->entries};
    size_t wanted = 2 * (table->count + (size_t)exchange->sends + (size_t)exchange->receives);
    if (wanted <= table->capacity)
        return true;

    stream_table larger = {table->signature, table->count, 16, NULL};
    while (larger.capacity < wanted)
        larger.capacity *= 2;
    larger.entries = calloc(larger.capacity, sizeof *larger.entries); /* no signature is 0 */
    if (!larger.entries)
        return false;
    for (size_t at = 0; at < table->capacity; at++)
        if (table->entries[at].signature == table->signature)
            *find_stream(&larger, table->entries[at].key) = table->entries[at];
    free(table->entries);
    *table = larger;
    return true;
}

/* The message's stream. If the message is its first, it gets an envelope. NULL if out of memory. */
static stream *join_stream(envelope_transport *self, stream_table *table, pycoll_message *message,
                           int direction) {
    int key = 2 * message->peer + direction;
    stream *entry = find_stream(table, key);
    if (entry->signature == table->signature)
        return entry;

    envelope *fresh = self->spare;
    if (fresh) {
        self->spare = fresh->next_spare;
    } else {
        fresh = malloc(sizeof *fresh);
        if (!fresh)
            return NULL;
        fresh->next_made = self->made;
        self->made = fresh;
    }
    message->envelope = fresh;
    *entry = (stream){table->signature, key, false};
    table->count++;
    return entry;
}

static pycoll_status receive_bare(pycoll_wire *wire, int channel, pycoll_message *message) {
    message->posted = true;
    return wire->ops->receive(wire, (pycoll_address){message->peer, channel}, message->data,
                              message->bytes, &message->ticket);
}

static pycoll_status send(pycoll_wire *wire, const pycoll_exchange *exchange,
                          pycoll_message *message) {
    pycoll_address to = {message->peer, exchange->channel};
    envelope *first = message->envelope;
    if (first) {
        size_t enclosed = message->bytes <= MOST_ENCLOSED_BYTES ? message->bytes : 0;
        first->signature = exchange->signature;
        pycoll_copy(first->payload, message->data, enclosed);
        pycoll_status status = wire->ops->send(
            wire, to, &first->signature, sizeof first->signature + enclosed, &message->ticket);
        if (status != PYCOLL_OK || enclosed)
            return status;
    }
    return wire->ops->send(wire, to, message->data, message->bytes, &message->ticket);
}

static bool signs(pycoll_wire *wire, int peer) {
    return wire->ops->signs && wire->ops->signs(wire, peer);
}

/* Make a message ready, and return whether it is to be signed. */
static bool prepare(pycoll_wire *wire, const pycoll_exchange *exchange, pycoll_message *message) {
    message->ticket = (pycoll_ticket){0};
    message->envelope = NULL;
    message->posted = (exchange->is_expected || message->bytes > PYCOLL_ENVELOPE_BYTES) &&
                      signs(wire, message->peer);
    return message->posted;
}

static pycoll_signed_address signed_address(const pycoll_exchange *exchange, int peer) {
    return (pycoll_signed_address){peer, exchange->channel, exchange->signature};
}

static pycoll_status post_send(envelope_transport *self, const pycoll_exchange *exchange,
                               pycoll_message *message) {
    pycoll_wire *wire = self->wire;
    if (prepare(wire, exchange, message))
        return wire->ops->send_signed(wire, signed_address(exchange, message->peer), message->data,
                                      message->bytes, &message->ticket);
    return join_stream(self, &self->streams[exchange->channel], message, TO)
               ? send(wire, exchange, message)
               : pycoll_out_of_memory("an envelope");
}

static pycoll_status post_receive(envelope_transport *self, const pycoll_exchange *exchange,
                                  pycoll_message *message) {
    pycoll_wire *wire = self->wire;
    if (prepare(wire, exchange, message))
        return wire->ops->receive_signed(wire, signed_address(exchange, message->peer),
                                         message->data, message->bytes, &message->ticket);
    const stream *from = join_stream(self, &self->streams[exchange->channel], message, FROM);
    envelope *first = message->envelope;
    if (!from)
        return pycoll_out_of_memory("an envelope");
    if (first)
        return wire->ops->receive(wire, (pycoll_address){message->peer, exchange->channel},
                                  &first->signature, PYCOLL_ENVELOPE_BYTES, &message->ticket);
    return from->verified ? receive_bare(wire, exchange->channel, message) : PYCOLL_OK;
}

static pycoll_status post_sends(envelope_transport *self, const pycoll_exchange *exchange) {
    pycoll_status status = PYCOLL_OK;
    for (int at = 0; at < exchange->sends && status == PYCOLL_OK; at++)
        status = post_send(self, exchange, &exchange->send[at]);
    return status;
}

static pycoll_status post_receives(envelope_transport *self, const pycoll_exchange *exchange) {
    pycoll_status status = PYCOLL_OK;
    for (int at = 0; at < exchange->receives && status == PYCOLL_OK; at++)
        status = post_receive(self, exchange, &exchange->receive[at]);
    return status;
}

static void expect(pycoll_transport *transport, pycoll_signed_address from, void *data,
                   size_t bytes) {
    pycoll_wire *wire = ((envelope_transport *)transport)->wire;
    if (signs(wire, from.peer))
        wire->ops->expect(wire, from, data, bytes);
}

/* Receives go first, so that a message finds its place rather than a bounce buffer. But a lone
 * short send costs the peer more by being late than any copy would. */
static pycoll_status post(pycoll_transport *transport, pycoll_exchange *exchange) {
    envelope_transport *self = (envelope_transport *)transport;
    if (!make_room(&self->streams[exchange->channel], exchange))
        return pycoll_out_of_memory("a call's peers");
    bool sends_first = exchange->sends == 1 && exchange->send->bytes <= MOST_ENCLOSED_BYTES;
    pycoll_status status = (sends_first ? post_sends : post_receives)(self, exchange);
    return status == PYCOLL_OK ? (sends_first ? post_receives : post_sends)(self, exchange)
                               : status;
}

/* Move on a receive that waits for its own envelope, or for that of an earlier one. */
static pycoll_status open_stream(envelope_transport *self, pycoll_exchange *exchange,
                                 pycoll_message *message) {
    stream *from = find_stream(&self->streams[exchange->channel], 2 * message->peer + FROM);
    envelope *first = message->envelope;
    if (first) {
        from->verified = first->signature == exchange->signature;
        exchange->disagrees |= !from->verified;
    }
    if (!from->verified)
        return PYCOLL_OK;
    if (!first || message->bytes > MOST_ENCLOSED_BYTES)
        return receive_bare(self->wire, exchange->channel, message);
    if (exchange->is_expected)
        pycoll_copy(message->data, first->payload, message->bytes);
    else
        message->data = first->payload;
    message->posted = true;
    return PYCOLL_OK;
}

static pycoll_status test(pycoll_transport *transport, pycoll_exchange *exchange) {
    bool arrived = true;
    for (int at = 0; at < exchange->receives; at++) {
        pycoll_message *message = &exchange->receive[at];
        if (!message->posted && message->ticket.pending == 0) {
            pycoll_status status = open_stream((envelope_transport *)transport, exchange, message);
            if (status != PYCOLL_OK)
                return status;
        }
        arrived &= message->posted && message->ticket.pending == 0;
    }
    for (int at = 0; at < exchange->sends && arrived; at++)
        arrived = exchange->send[at].ticket.pending == 0;
    return arrived ? PYCOLL_OK : PYCOLL_PENDING;
}

static void recycle(envelope_transport *self, const pycoll_message *messages, int count) {
    for (int at = 0; at < count; at++) {
        envelope *used = messages[at].envelope;
        if (used) {
            used->next_spare = self->spare;
            self->spare = used;
        }
    }
}

static pycoll_status release(pycoll_transport *transport, pycoll_exchange *exchange) {
    recycle((envelope_transport *)transport, exchange->send, exchange->sends);
    recycle((envelope_transport *)transport, exchange->receive, exchange->receives);
    return PYCOLL_OK;
}

static void finish(pycoll_transport *transport, int channel) {
    (void)transport, (void)channel;
}

static pycoll_status progress(pycoll_transport *transport) {
    pycoll_wire *wire = ((envelope_transport *)transport)->wire;
    bool moved = false;
    return wire->ops->progress(wire, &moved);
}

static int awaited(const pycoll_transport *transport, const pycoll_exchange *exchange, int *peers,
                   int most) {
    (void)transport;
    int count = 0;
    for (int at = 0; at < exchange->receives && count < most; at++)
        if (!exchange->receive[at].posted || exchange->receive[at].ticket.pending > 0)
            peers[count++] = exchange->receive[at].peer;
    for (int at = 0; at < exchange->sends && count < most; at++)
        if (exchange->send[at].ticket.pending > 0)
            peers[count++] = exchange->send[at].peer;
    return count;
}

/* The wire's owner withdraws all receives at once. */
static void abort_exchange(pycoll_transport *transport, pycoll_exchange *exchange) {
    (void)transport, (void)exchange;
}

static void close_transport(pycoll_transport *transport) {
    envelope_transport *self = (envelope_transport *)transport;
    while (self->made) {
        envelope *first = self->made;
        self->made = first->next_made;
        free(first);
    }
    for (int channel = 0; channel < PYCOLL_BOOTSTRAP_CHANNEL; channel++)
        free(self->streams[channel].entries);
    free(self);
}

pycoll_transport *pycoll_envelopes_open(pycoll_wire *wire) {
    static const pycoll_transport_ops ops = {
        post, test, release, finish, progress, awaited, abort_exchange, close_transport, expect};
    envelope_transport *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->base.ops = &ops;
    self->wire = wire;
    return &self->base;
}
