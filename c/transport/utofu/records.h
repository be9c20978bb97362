/* An ordered stream of short records each way between two ranks, with flow control.
 *
 * Each rank has a ring that only its peer writes to. It reads a record as soon as its notice
 * comes, and returns a *credit* for each quarter of the ring that it has read. A record starts on a
 * line of its own, and one that starts near the end runs on into the overhang.
 *
 *     | 4 lines for credits | goodbye | gone | quarter | quarter | quarter | quarter | overhang |
 *
 * All Puts of a stream, records or not, go between the same two VCQs, so their notices keep their
 * order. A *goodbye* therefore proves that nothing is under way, and that nothing will follow. The
 * peer answers with its own, unless it has been told that this rank is *gone*. */
#ifndef PYCOLL_UTOFU_RECORDS_H
#define PYCOLL_UTOFU_RECORDS_H

#include "transport/utofu/memory.h"

/* What a rank tells its peer at start-up. */
typedef struct {
    uint64_t accepts; /* if either says 0, the pair stays with the other wire */
    uint64_t id, ring;
} pycoll_card;

typedef struct pycoll_records pycoll_records;

/* These are called while the port is polled, so they must not start a Put. */
typedef struct {
    void (*read)(void *owner, const char *record, size_t bytes);
    void (*left)(void *token);   /* a Put that was given this token */
    void (*notify)(void *owner); /* anything has arrived, or a Put has failed */
} pycoll_records_ops;

struct pycoll_records {
    const pycoll_records_ops *ops;
    void *owner;
    pycoll_utofu_memory *memory;
    int out, in;       /* interfaces */
    size_t ring_bytes; /* alike at both ends. A record takes at most a quarter */
    char *ring;
    pycoll_lease ring_lease;
    pycoll_target target;
    uint64_t peer_id, peer_ring;
    /* Bytes since the start, padding included. */
    uint64_t written, credited, read, returned;
    int puts;         /* that have not landed */
    bool is_optional; /* it needs no goodbye until it has been used */
    bool connected, said_goodbye, heard_goodbye, said_gone, heard_gone;
    int failure; /* uTofu's code, after which nothing more is sent */
};

/* Start listening. Without registered memory for the ring, the card declines. */
pycoll_card pycoll_records_listen(pycoll_records *stream);
void pycoll_records_connect(pycoll_records *stream, pycoll_card peer);
void pycoll_records_close(pycoll_records *stream);

static inline bool pycoll_records_is_open(const pycoll_records *stream) {
    return stream->connected && !stream->said_goodbye && !stream->heard_goodbye && !stream->failure;
}

static inline double pycoll_records_free_s(const pycoll_records *stream) {
    return pycoll_port_free_s(stream->memory->port, stream->out);
}

typedef enum {
    PYCOLL_NO_ROOM, /* nothing was done: try again after polling */
    PYCOLL_STARTED, /* it leaves without further help, and the token is not used */
    PYCOLL_QUEUED   /* it has left once `left` is called */
} pycoll_written;

/* Copy a header and a payload into one record. */
pycoll_written pycoll_records_write(pycoll_records *stream, const void *header, size_t header_bytes,
                                    const void *payload, size_t bytes, void *token);

/* Put registered bytes, at most PYCOLL_PUT_BYTES. Always PYCOLL_QUEUED, unless out of memory. */
pycoll_written pycoll_records_put(pycoll_records *stream, uint64_t source, uint64_t target,
                                  size_t bytes, void *token);

/* Return the credits that are due, or the goodbye if the peer has said it or `leaves`. */
void pycoll_records_answer(pycoll_records *stream, bool leaves);

/* After a goodbye that has had no answer, before the VCQs are freed. */
void pycoll_records_say_gone(pycoll_records *stream);

/* Whether no Put is under way, and the peer will start none. If this rank is `done`, because all
 * its calls are over or it is about to end, a stream that was never used counts too. */
bool pycoll_records_have_ended(const pycoll_records *stream, bool done);

#endif
