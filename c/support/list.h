/* Circular lists whose links lie inside their items. A list's head is a link of its own. */
#ifndef PYCOLL_LIST_H
#define PYCOLL_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct pycoll_link {
    struct pycoll_link *next, *previous;
} pycoll_link;

/* The item of `type` whose `member` is at `link`. */
#define PYCOLL_ITEM(link, type, member) ((type *)(void *)((char *)(link) - offsetof(type, member)))

/* An empty list, or an item that is in none. */
static inline void pycoll_link_init(pycoll_link *link) {
    link->next = link->previous = link;
}

static inline bool pycoll_link_is_alone(const pycoll_link *link) {
    return link->next == link;
}

static inline void pycoll_link_append(pycoll_link *list, pycoll_link *link) {
    *link = (pycoll_link){list, list->previous};
    list->previous->next = link;
    list->previous = link;
}

static inline void pycoll_link_remove(pycoll_link *link) {
    link->next->previous = link->previous;
    link->previous->next = link->next;
    pycoll_link_init(link);
}

#endif
