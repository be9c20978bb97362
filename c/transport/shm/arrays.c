#include "transport/shm/arrays.h"

#include <stdlib.h>

static pycoll_shared_array *array_at(const pycoll_link *link) {
    return PYCOLL_ITEM(link, pycoll_shared_array, link);
}

pycoll_shared_array *pycoll_shared_array_new(int ranks, int rank) {
    pycoll_shared_array *array = calloc(1, sizeof *array + (size_t)ranks * sizeof(void *));
    if (array) {
        pycoll_link_init(&array->link);
        array->ranks = ranks;
        array->rank = rank;
    }
    return array;
}

static void unmap_others(pycoll_shared_array *array) {
    for (int rank = 0; rank < array->ranks; rank++) {
        if (rank != array->rank) {
            pycoll_segment_unmap(array->segments[rank]);
            array->segments[rank] = NULL;
        }
    }
}

void pycoll_shared_array_destroy(pycoll_shared_array *array) {
    if (!array)
        return;
    pycoll_link_remove(&array->link);
    unmap_others(array);
    pycoll_segment_unmap(array->segments[array->rank]);
    free(array);
}

const pycoll_shared_array *pycoll_array_holding(const pycoll_link *list, const void *address) {
    for (const pycoll_link *link = list->next; link != list; link = link->next) {
        const pycoll_segment *own = array_at(link)->segments[array_at(link)->rank];
        if ((uintptr_t)address - (uintptr_t)own->data < own->bytes)
            return array_at(link);
    }
    return NULL;
}

char *pycoll_array_data_of(const pycoll_link *list, uint32_t id, int rank) {
    const pycoll_link *link = list->next;
    while (array_at(link)->id != id)
        link = link->next;
    return array_at(link)->segments[rank]->data;
}

static bool is_unused(const pycoll_shared_array *array) {
    for (int rank = 0; rank < array->ranks; rank++)
        if (array->segments[rank] && !atomic_load(array->segments[rank]->discarded))
            return false;
    return true;
}

void pycoll_shared_array_discard(pycoll_shared_array *array) {
    pycoll_segment_discard(array->segments[array->rank]);
    if (is_unused(array))
        pycoll_shared_array_destroy(array);
}

void pycoll_arrays_sweep(pycoll_link *list) {
    for (pycoll_link *link = list->next, *next; link != list; link = next) {
        next = link->next;
        if (is_unused(array_at(link)))
            pycoll_shared_array_destroy(array_at(link));
    }
}

void pycoll_arrays_disown(pycoll_link *list) {
    for (pycoll_link *link = list->next, *next; link != list; link = next) {
        pycoll_shared_array *array = array_at(link);
        next = link->next;
        pycoll_link_remove(link);
        if (atomic_load(array->segments[array->rank]->discarded))
            pycoll_shared_array_destroy(array);
        else
            unmap_others(array);
    }
}
