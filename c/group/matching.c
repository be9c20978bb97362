#include "group/matching.h"

#include <search.h>
#include <stdlib.h>

typedef struct pycoll_match_queue {
    int source;
    int64_t tag;
    pycoll_link entries; /* never empty */
} queue;

static int compare(const void *one, const void *other) {
    const queue *a = one, *b = other;
    return a->tag != b->tag ? (a->tag > b->tag) - (a->tag < b->tag) : a->source - b->source;
}

static queue *find(const pycoll_match_table *table, int source, int64_t tag) {
    queue **node = (queue **)tfind(&(queue){source, tag, {0}}, &table->root, compare);
    return node ? *node : NULL;
}

static pycoll_match_entry *oldest(const queue *found) {
    return found ? PYCOLL_ITEM(found->entries.next, pycoll_match_entry, link) : NULL;
}

bool pycoll_match_append(pycoll_match_table *table, int source, int64_t tag,
                         pycoll_match_entry *entry) {
    queue *found = find(table, source, tag);
    if (!found) {
        found = malloc(sizeof *found);
        if (!found)
            return false;
        *found = (queue){source, tag, {&found->entries, &found->entries}};
        if (!tsearch(found, &table->root, compare)) {
            free(found);
            return false;
        }
    }
    pycoll_link_append(&found->entries, &entry->link);
    entry->queue = found;
    return true;
}

pycoll_match_entry *pycoll_match_first(const pycoll_match_table *table, int source, int64_t tag) {
    return oldest(find(table, source, tag));
}

pycoll_match_entry *pycoll_match_any(const pycoll_match_table *table, int *source) {
    const queue *found = table->root ? *(queue **)table->root : NULL; /* as for any node */
    if (found)
        *source = found->source;
    return oldest(found);
}

void pycoll_match_remove(pycoll_match_table *table, pycoll_match_entry *entry) {
    queue *found = entry->queue;
    if (!found)
        return;
    entry->queue = NULL;
    pycoll_link_remove(&entry->link);
    if (pycoll_link_is_alone(&found->entries)) {
        tdelete(found, &table->root, compare);
        free(found);
    }
}
