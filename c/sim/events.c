#include "sim/events.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    double due_s;
    uint64_t order;
    sim_event *event;
} entry;

static double now_s;
static uint64_t entries_made;
static entry *heap; /* a binary heap, from index 1 on */
static size_t heap_count, heap_room;
static sim_event *first_soon, **end_of_soon = &first_soon;

double sim_now(void) {
    return now_s;
}

static bool precedes(const entry *one, const entry *other) {
    return one->due_s < other->due_s || (one->due_s == other->due_s && one->order < other->order);
}

static void put(size_t place, entry item) {
    heap[place] = item;
    item.event->place = place;
}

/* Move the gap at `place` up or down until `item` fits in it. */
static void sift(size_t place, entry item) {
    for (; place > 1 && precedes(&item, &heap[place / 2]); place /= 2)
        put(place, heap[place / 2]);
    for (size_t child = 2 * place; child <= heap_count; place = child, child *= 2) {
        child += child < heap_count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &item))
            break;
        put(place, heap[child]);
    }
    put(place, item);
}

void sim_after(sim_event *event, double delay_s) {
    if (heap_count + 1 >= heap_room) {
        heap_room = 2 * heap_room + 1024;
        heap = sim_resize(heap, heap_room, sizeof *heap);
    }
    size_t place = event->place ? event->place : ++heap_count;
    sift(place, (entry){now_s + delay_s, entries_made++, event});
}

void sim_cancel(sim_event *event) {
    size_t place = event->place;
    event->place = 0;
    if (place && place != heap_count--)
        sift(place, heap[heap_count + 1]);
}

void sim_soon(sim_event *event) {
    event->next = NULL;
    *end_of_soon = event;
    end_of_soon = &event->next;
}

void sim_run(void) {
    while (heap_count > 0 || first_soon) {
        sim_event *event = first_soon;
        if (heap_count > 0 && (!event || heap[1].due_s <= now_s)) {
            now_s = heap[1].due_s;
            event = heap[1].event;
            sim_cancel(event);
        } else {
            first_soon = event->next;
            end_of_soon = first_soon ? end_of_soon : &first_soon;
        }
        event->fire(event->context);
    }
}

_Noreturn void sim_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(stderr, format, arguments);
    va_end(arguments);
    (void)fputc('\n', stderr);
    _Exit(1);
}

static void *needed(void *block) {
    if (!block)
        sim_fail("out of memory. Simulate fewer ranks or calls, or use `pycoll plan`.");
    return block;
}

void *sim_new(size_t count, size_t bytes) {
    return needed(calloc(count ? count : 1, bytes ? bytes : 1));
}

void *sim_resize(void *block, size_t count, size_t bytes) {
    return needed(reallocarray(block, count, bytes));
}
