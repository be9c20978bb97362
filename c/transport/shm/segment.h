/* Shared memory that never has a name, so that not even a killed job leaves anything behind. */
#ifndef PYCOLL_SEGMENT_H
#define PYCOLL_SEGMENT_H

#include "support/list.h"

#include <stdatomic.h>
#include <stdint.h>

enum { PYCOLL_CACHE_LINE = 256 }; /* A64FX's, and a multiple of everyone else's */

/* How another process of this host reaches a segment, until its maker closes the handle. */
typedef struct {
    int32_t process, descriptor;
    uint64_t token; /* random, and written in the segment too */
} pycoll_segment_handle;

/* One process's mapping. Ranks that are threads of one process share it. */
typedef struct {
    char *data;
    size_t bytes;
    atomic_bool *discarded; /* in the segment: its maker has no more use for it */

    pycoll_link link;
    uint64_t token;
    int users;
    bool inherited;
    char *child_copy;
} pycoll_segment;

/* Both return zeroed memory with all its pages reserved, or NULL with errno set. A forked child
 * gets a private copy of a segment that is `inherited`, and no mapping of any other. */
pycoll_segment *pycoll_segment_create(size_t bytes, bool inherited, pycoll_segment_handle *handle);
pycoll_segment *pycoll_segment_attach(size_t bytes, const pycoll_segment_handle *handle);

void pycoll_segment_close_handle(const pycoll_segment_handle *handle);
void pycoll_segment_unmap(pycoll_segment *segment);

/* Give the pages back, even while other processes have them mapped. */
void pycoll_segment_discard(pycoll_segment *segment);

/* Put a private copy in the place of the pages that hold `bytes` at `data`, so that no other
 * process can change them any more. */
void pycoll_segment_unshare(char *data, size_t bytes);

#endif
