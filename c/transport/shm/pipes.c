/* A pipe is a ring of records in its reader's memory. The reader polls the place of the next one,
 * so a short record costs one crossing between cores, with no second for a shared index. */
#include "transport/shm/pipes.h"

#include "kernels/claim.h"
#include "support/platform.h"
#include "transport/shm/remote.h"

#include <errno.h>
#include <stdlib.h>

enum {
    RECORD_ALIGNMENT = 64,
    PIECE_BYTES = 8 << 10, /* the reader copies one out while the writer copies the next in */
    CLAIMED_AT_ONCE_BYTES = 2 << 10,
    LEAST_RING_BYTES = 4 << 10,
    MOST_RING_BYTES = PYCOLL_MOST_PIPED * RECORD_ALIGNMENT,
    ALL_RINGS_BYTES = 256 << 10
};

/* The stamp is the record's position mixed with a random number, so what an
 * earlier lap has left there does not pass for one. */
typedef struct {
    _Atomic uint64_t stamp;
    uint32_t bytes;    /* with this head; 0 means that the next record is at the ring's start */
    uint32_t bypasses; /* before this record */
    _Atomic size_t missing;
    char content[];
} record;

typedef struct {
    _Alignas(PYCOLL_CACHE_LINE) _Atomic uint64_t popped; /* bytes, ever */
    _Alignas(PYCOLL_CACHE_LINE) _Atomic uint32_t bypasses;
    atomic_bool reader_reaches_writer;
    _Alignas(PYCOLL_CACHE_LINE) pycoll_permit permit; /* the reader's, for the writer */
    _Alignas(PYCOLL_CACHE_LINE) char ring[];
} shared_pipe;

typedef struct {
    shared_pipe *pipe;
    uint64_t secret;
    uint64_t position; /* of the next record, in bytes ever written */
    uint32_t bypasses;
} pipe_end;

typedef struct {
    pipe_end in, out;
    uint64_t free_until; /* as last seen, so that the writer seldom reads `popped` */
    uint64_t claimed_until;
    size_t last_bytes; /* of the last record written */
    int32_t process;
} peer;

struct pycoll_pipes {
    int ranks, rank;
    size_t ring_bytes; /* a power of two */
    peer peers[];
};

static size_t ring_bytes(int ranks) {
    size_t bytes = MOST_RING_BYTES;
    while (bytes > LEAST_RING_BYTES && bytes * (size_t)(ranks - 1) > ALL_RINGS_BYTES)
        bytes /= 2;
    return bytes;
}

size_t pycoll_pipes_bytes(int ranks) {
    return (size_t)(ranks - 1) * (sizeof(shared_pipe) + ring_bytes(ranks));
}

static pipe_end open_end(const pycoll_shared_array *memory, size_t offset, int from, int to) {
    const pycoll_segment *segment = memory->segments[to];
    size_t index = (size_t)(from - (from > to));
    offset += index * (sizeof(shared_pipe) + ring_bytes(memory->ranks));
    return (pipe_end){(shared_pipe *)(segment->data + offset), .secret = segment->token | 1};
}

pycoll_pipes *pycoll_pipes_open(const pycoll_shared_array *memory, size_t offset,
                                const pycoll_segment_handle *handles) {
    pycoll_pipes *pipes = calloc(1, sizeof *pipes + (size_t)memory->ranks * sizeof(peer));
    if (!pipes)
        return NULL;
    *pipes = (pycoll_pipes){memory->ranks, memory->rank, ring_bytes(memory->ranks)};
    for (int rank = 0; rank < pipes->ranks; rank++) {
        if (rank == pipes->rank)
            continue;
        peer *other = &pipes->peers[rank];
        *other = (peer){.in = open_end(memory, offset, rank, pipes->rank),
                        .out = open_end(memory, offset, pipes->rank, rank),
                        .process = handles[rank].process};
        atomic_store(&other->in.pipe->reader_reaches_writer,
                     pycoll_remote_is_reachable(other->process));
    }
    return pipes;
}

void pycoll_pipes_close(pycoll_pipes *pipes) {
    free(pipes);
}

static size_t place_of(const pycoll_pipes *pipes, const pipe_end *end) {
    return end->position & (pipes->ring_bytes - 1);
}

static record *next_record(const pycoll_pipes *pipes, const pipe_end *end) {
    return (record *)(end->pipe->ring + place_of(pipes, end));
}

static void step_over(const pycoll_pipes *pipes, pipe_end *end, uint32_t bytes) {
    end->position += bytes ? bytes : pipes->ring_bytes - place_of(pipes, end);
}

/* ---- Writing ---- */

static bool has_room(const pycoll_pipes *pipes, peer *other, size_t bytes) {
    uint64_t until = other->out.position + bytes;
    if (until > other->free_until)
        other->free_until = atomic_load_explicit(&other->out.pipe->popped, memory_order_acquire) +
                            pipes->ring_bytes;
    return until <= other->free_until;
}

static void publish(const pycoll_pipes *pipes, pipe_end *end, size_t bytes, size_t missing) {
    record *next = next_record(pipes, end);
    next->bytes = (uint32_t)bytes;
    next->bypasses = end->bypasses;
    atomic_store_explicit(&next->missing, missing, memory_order_relaxed);
    atomic_store_explicit(&next->stamp, end->secret ^ end->position, memory_order_release);
    step_over(pipes, end, (uint32_t)bytes);
}

/* A record does not wrap round, so one that is too long for the ring's end skips that. */
static size_t skipped_bytes(const pycoll_pipes *pipes, const pipe_end *end, size_t bytes) {
    size_t left = pipes->ring_bytes - place_of(pipes, end);
    return bytes > left ? left : 0;
}

bool pycoll_pipe_write(pycoll_pipes *pipes, int to, const void *head, size_t head_bytes,
                       const void *payload, size_t payload_bytes) {
    pipe_end *end = &pipes->peers[to].out;
    size_t bytes = (sizeof(record) + head_bytes + payload_bytes + RECORD_ALIGNMENT - 1) /
                   RECORD_ALIGNMENT * RECORD_ALIGNMENT;
    size_t skipped = skipped_bytes(pipes, end, bytes);
    if (!has_room(pipes, &pipes->peers[to], skipped + bytes))
        return false;
    if (skipped > 0)
        publish(pipes, end, 0, 0);
    pipes->peers[to].last_bytes = bytes;

    record *next = next_record(pipes, end);
    memcpy(next->content, head, head_bytes);
    for (size_t at = 0; at == 0 || at < payload_bytes; at += PIECE_BYTES) {
        size_t missing = payload_bytes - at, piece = missing < PIECE_BYTES ? missing : PIECE_BYTES;
        if (piece > 0)
            pycoll_copy(next->content + head_bytes + at, (const char *)payload + at, piece);
        if (at == 0)
            publish(pipes, end, bytes, missing - piece);
        else
            atomic_store_explicit(&next->missing, missing - piece, memory_order_release);
    }
    return true;
}

/* The record's first line is left out, since the reader polls it. */
void pycoll_pipe_prepare(pycoll_pipes *pipes, int to) {
    peer *other = &pipes->peers[to];
    const pipe_end *end = &other->out;
    uint64_t begin = end->position + skipped_bytes(pipes, end, other->last_bytes);
    uint64_t at = other->claimed_until > begin ? other->claimed_until : begin + RECORD_ALIGNMENT;
    uint64_t until = begin + other->last_bytes;
    if (until > at + CLAIMED_AT_ONCE_BYTES)
        until = at + CLAIMED_AT_ONCE_BYTES;
    if (at >= until || !has_room(pipes, other, until - end->position))
        return;
    for (; at < until; at += RECORD_ALIGNMENT)
        pycoll_claim(end->pipe->ring + (at & (pipes->ring_bytes - 1)));
    other->claimed_until = until;
}

void pycoll_pipe_bypass(pycoll_pipes *pipes, int to) {
    pipe_end *end = &pipes->peers[to].out;
    atomic_store(&end->pipe->bypasses, ++end->bypasses);
}

/* ---- Reading ---- */

const void *pycoll_pipe_peek(pycoll_pipes *pipes, int from, size_t *missing) {
    for (pipe_end *end = &pipes->peers[from].in;; pycoll_pipe_pop(pipes, from)) {
        record *next = next_record(pipes, end);
        if (atomic_load_explicit(&next->stamp, memory_order_acquire) !=
                (end->secret ^ end->position) ||
            next->bypasses != end->bypasses)
            return NULL;
        *missing = atomic_load_explicit(&next->missing, memory_order_acquire);
        if (next->bytes > 0)
            return next->content;
    }
}

void pycoll_pipe_pop(pycoll_pipes *pipes, int from) {
    pipe_end *end = &pipes->peers[from].in;
    step_over(pipes, end, next_record(pipes, end)->bytes);
    atomic_store_explicit(&end->pipe->popped, end->position, memory_order_release);
}

bool pycoll_pipe_is_bypassed(const pycoll_pipes *pipes, int from) {
    const pipe_end *end = &pipes->peers[from].in;
    return atomic_load_explicit(&end->pipe->bypasses, memory_order_relaxed) != end->bypasses;
}

void pycoll_pipe_note_bypass(pycoll_pipes *pipes, int from) {
    pipes->peers[from].in.bypasses++;
}

/* ---- Long payloads ---- */

bool pycoll_pipes_reach(const pycoll_pipes *pipes, int rank, int other) {
    const pipe_end *end = rank == pipes->rank ? &pipes->peers[other].in : &pipes->peers[rank].out;
    return atomic_load(&end->pipe->reader_reaches_writer);
}

/* An exchange, unlike a load, comes after the copying. */
static bool still_holds(pycoll_permit *permit, bool copied) {
    if (!atomic_fetch_or(&permit->revoked, 0))
        return copied;
    errno = ECANCELED;
    return false;
}

bool pycoll_pipes_pull(pycoll_pipes *pipes, int from, void *own, uint64_t theirs, size_t bytes) {
    const peer *other = &pipes->peers[from];
    return still_holds(&other->out.pipe->permit,
                       pycoll_remote_read(other->process, own, theirs, bytes));
}

bool pycoll_pipes_push(pycoll_pipes *pipes, int to, const void *own, uint64_t theirs,
                       size_t bytes) {
    const peer *other = &pipes->peers[to];
    pycoll_permit *permit = &other->out.pipe->permit;
    return still_holds(permit, pycoll_remote_write(other->process, permit, own, theirs, bytes));
}

void pycoll_pipes_abort(pycoll_pipes *pipes) {
    for (int rank = 0; rank < pipes->ranks; rank++)
        if (rank != pipes->rank)
            pycoll_permit_revoke(&pipes->peers[rank].in.pipe->permit);
}
