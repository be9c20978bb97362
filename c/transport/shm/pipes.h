/* Queues in shared memory, one from each rank of a node to each other. They carry what concerns two
 * ranks only, and so cannot be a round.
 *
 * A writer never waits for room, since its reader may be busy for hours. A record that does not fit
 * *bypasses* the pipe, by some other route that keeps its order. The pipe then holds back all later
 * records until its reader has said that this one has come. */
#ifndef PYCOLL_PIPES_H
#define PYCOLL_PIPES_H

#include "transport/shm/arrays.h"

enum { PYCOLL_MOST_PIPED = 4096 }; /* records at once */

typedef struct pycoll_pipes pycoll_pipes;

/* The room for a rank's incoming pipes. */
size_t pycoll_pipes_bytes(int ranks);

/* They lie at `offset` in `memory`, which must outlive them. Ranks are local, here and below. NULL
 * if out of memory. */
pycoll_pipes *pycoll_pipes_open(const pycoll_shared_array *memory, size_t offset,
                                const pycoll_segment_handle *handles);
void pycoll_pipes_close(pycoll_pipes *pipes);

/* Append one record of `head` and then `payload`, unless there is no room. */
bool pycoll_pipe_write(pycoll_pipes *pipes, int to, const void *head, size_t head_bytes,
                       const void *payload, size_t payload_bytes);

/* For a rank with time to spare: take some of the cache lines that a record like the last would
 * fill out of the reader's cache. A write would otherwise spend most of its time on that. */
void pycoll_pipe_prepare(pycoll_pipes *pipes, int to);
void pycoll_pipe_bypass(pycoll_pipes *pipes, int to);

/* The next record or NULL. It shows while its writer is still copying, with the last `*missing`
 * bytes of its payload to come. Pop it once it is whole. */
const void *pycoll_pipe_peek(pycoll_pipes *pipes, int from, size_t *missing);
void pycoll_pipe_pop(pycoll_pipes *pipes, int from);

/* Whether a record is on its way past the pipe; and that it has come. */
bool pycoll_pipe_is_bypassed(const pycoll_pipes *pipes, int from);
void pycoll_pipe_note_bypass(pycoll_pipes *pipes, int from);

/* ---- Long payloads go from one private memory to the other, where the kernel allows it ---- */

bool pycoll_pipes_reach(const pycoll_pipes *pipes, int rank, int other);

/* Both return false with errno set: ECANCELED if that rank has taken its memory back. */
bool pycoll_pipes_pull(pycoll_pipes *pipes, int from, void *own, uint64_t theirs, size_t bytes);
bool pycoll_pipes_push(pycoll_pipes *pipes, int to, const void *own, uint64_t theirs, size_t bytes);

/* Take this rank's memory back for good. */
void pycoll_pipes_abort(pycoll_pipes *pipes);

#endif
