#include "transport/utofu/records.h"

#include "support/platform.h"

enum { LINE = PYCOLL_TOFU_LINE_BYTES };
enum { CREDITS = 0, GOODBYE = 4 * LINE, GONE = GOODBYE + LINE, RING = GONE + LINE };

typedef struct {
    pycoll_put put;
    pycoll_records *stream;
    void *token;
    pycoll_lease staging;
    char piggyback[PYCOLL_PIGGYBACK_BYTES];
} parcel;

static size_t in_lines(size_t bytes) {
    return (bytes + LINE - 1) / LINE * LINE;
}

static size_t quarter(const pycoll_records *stream) {
    return stream->ring_bytes / 4;
}

static size_t memory_bytes(const pycoll_records *stream) {
    return RING + stream->ring_bytes + quarter(stream);
}

/* A notice tells where a Put ended, and its start is where the last one ended. */
static void arrived(pycoll_target *target, uint64_t end_stadd) {
    pycoll_records *stream = PYCOLL_ITEM(target, pycoll_records, target);
    size_t begin = RING + stream->read % stream->ring_bytes;
    size_t end = end_stadd - stream->ring_lease.stadd;
    stream->ops->notify(stream->owner);
    if (end > RING) {
        stream->ops->read(stream->owner, stream->ring + begin, end - begin);
        stream->read += in_lines(end - begin);
    } else if (end > GOODBYE) {
        stream->heard_goodbye = true;
        stream->heard_gone = end > GONE;
    } else {
        stream->credited += quarter(stream);
    }
}

pycoll_card pycoll_records_listen(pycoll_records *stream) {
    pycoll_heap *heap = &stream->memory->heap;
    pycoll_port *port = stream->memory->port;
    pycoll_lease_terms terms = {stream->in, .incoming = true};
    char *ring = heap->allocate(heap, memory_bytes(stream));
    if (!ring || !pycoll_lease_in_place(stream->memory, terms, ring, memory_bytes(stream),
                                        &stream->ring_lease)) {
        heap->release(heap, ring, memory_bytes(stream));
        return (pycoll_card){0};
    }
    uint64_t stadd = stream->ring_lease.stadd;
    stream->ring = ring;
    stream->target = (pycoll_target){.least_end = stadd + 1, stadd + memory_bytes(stream), arrived};
    pycoll_port_await(port, stream->in, &stream->target);
    return (pycoll_card){true, port->queue[stream->in].id, stadd};
}

void pycoll_records_connect(pycoll_records *stream, pycoll_card peer) {
    stream->peer_id = pycoll_port_route(stream->memory->port, stream->out, peer.id);
    stream->peer_ring = peer.ring;
    stream->connected = true;
}

void pycoll_records_close(pycoll_records *stream) {
    stream->connected = false;
    if (!stream->ring)
        return;
    pycoll_link_remove(&stream->target.link);
    pycoll_lease_end(stream->memory, &stream->ring_lease);
    stream->memory->heap.release(&stream->memory->heap, stream->ring, memory_bytes(stream));
    stream->ring = NULL;
}

static void left(pycoll_put *put) {
    parcel *sent = (parcel *)put;
    pycoll_lease_end(sent->stream->memory, &sent->staging);
    if (sent->token)
        sent->stream->ops->left(sent->token);
}

static void landed(pycoll_put *put, int code) {
    pycoll_records *stream = ((parcel *)put)->stream;
    if (code != PYCOLL_UTOFU_SUCCESS && !stream->failure) {
        stream->failure = code;
        stream->ops->notify(stream->owner);
    }
    stream->puts--;
    free(put);
}

static parcel *make_parcel(pycoll_records *stream, uint64_t target, size_t bytes, void *token) {
    parcel *made = malloc(sizeof *made);
    if (made)
        *made = (parcel){{stream->peer_id, 0, target, bytes, .left = left, .landed = landed},
                         stream,
                         .token = token};
    return made;
}

static bool start(parcel *made) {
    made->stream->puts++;
    return pycoll_port_put(made->stream->memory->port, made->stream->out, &made->put);
}

pycoll_written pycoll_records_write(pycoll_records *stream, const void *header, size_t header_bytes,
                                    const void *payload, size_t bytes, void *token) {
    size_t all_bytes = header_bytes + bytes;
    if (stream->written + in_lines(all_bytes) > stream->credited + stream->ring_bytes)
        return PYCOLL_NO_ROOM;
    parcel *made = make_parcel(
        stream, stream->peer_ring + RING + stream->written % stream->ring_bytes, all_bytes, token);
    if (!made)
        return PYCOLL_NO_ROOM;
    char *record = made->piggyback;
    if (all_bytes <= PYCOLL_PIGGYBACK_BYTES) {
        made->put.piggyback = record;
    } else if (pycoll_lease_staging(stream->memory, (pycoll_lease_terms){.interface = stream->out},
                                    all_bytes, &made->staging)) {
        record = made->staging.staged;
        made->put.source = made->staging.stadd;
    } else {
        free(made);
        return PYCOLL_NO_ROOM;
    }
    memcpy(record, header, header_bytes);
    if (bytes > 0)
        pycoll_copy(record + header_bytes, payload, bytes);
    stream->written += in_lines(all_bytes);
    if (!start(made))
        return PYCOLL_QUEUED;
    made->token = NULL;
    return PYCOLL_STARTED;
}

pycoll_written pycoll_records_put(pycoll_records *stream, uint64_t source, uint64_t target,
                                  size_t bytes, void *token) {
    parcel *made = make_parcel(stream, target, bytes, token);
    if (!made)
        return PYCOLL_NO_ROOM;
    made->put.source = source;
    start(made);
    return PYCOLL_QUEUED;
}

/* The place that it writes to is all that a signal says. */
static bool signal_at(pycoll_records *stream, size_t offset) {
    parcel *made = make_parcel(stream, stream->peer_ring + offset, 1, NULL);
    if (!made)
        return false;
    made->put.piggyback = made->piggyback;
    start(made);
    return true;
}

static bool is_silent(const pycoll_records *stream) {
    return stream->is_optional && stream->written == 0 && stream->read == 0 &&
           !stream->heard_goodbye;
}

void pycoll_records_answer(pycoll_records *stream, bool leaves) {
    if (!stream->connected || !stream->ring || stream->said_goodbye || stream->heard_gone ||
        stream->failure || is_silent(stream))
        return;
    if (leaves || stream->heard_goodbye) {
        stream->said_goodbye = signal_at(stream, GOODBYE);
        return;
    }
    /* A line is used again a whole ring later, which the peer cannot write before it has read it.
     */
    while (stream->read - stream->returned >= quarter(stream) &&
           signal_at(stream, CREDITS + stream->returned / quarter(stream) % 4 * LINE))
        stream->returned += quarter(stream);
}

void pycoll_records_say_gone(pycoll_records *stream) {
    if (stream->said_goodbye && !stream->heard_goodbye && !stream->said_gone && !stream->failure)
        stream->said_gone = signal_at(stream, GONE);
}

bool pycoll_records_have_ended(const pycoll_records *stream, bool done) {
    bool parted = (stream->said_goodbye && stream->heard_goodbye) || stream->heard_gone;
    bool given_up = stream->said_gone || stream->failure || !stream->connected || is_silent(stream);
    return stream->puts == 0 && (!stream->ring || parted || (done && given_up));
}
