/* Queues of messages by their source and tag, each found in logarithmic time. */
#ifndef PYCOLL_MATCHING_H
#define PYCOLL_MATCHING_H

#include "support/list.h"

#include <stdint.h>

typedef struct {
    void *root;
} pycoll_match_table;

/* Lies inside what is queued. */
typedef struct {
    pycoll_link link;
    struct pycoll_match_queue *queue; /* NULL while it is in none */
} pycoll_match_entry;

/* False if out of memory. */
bool pycoll_match_append(pycoll_match_table *table, int source, int64_t tag,
                         pycoll_match_entry *entry);

/* The oldest entry with just that source and tag, or NULL. */
pycoll_match_entry *pycoll_match_first(const pycoll_match_table *table, int source, int64_t tag);

/* Any entry, or NULL. `*source` is that of its queue. */
pycoll_match_entry *pycoll_match_any(const pycoll_match_table *table, int *source);

void pycoll_match_remove(pycoll_match_table *table, pycoll_match_entry *entry);

#endif
