/* Sending and receiving control notes. They flow only around stalls, failures and aggregators.
 * A note that cannot be sent is dropped: each rank's own timeout stands behind it. */
#include "engine/state.h"

typedef struct outgoing {
    struct outgoing *next;
    int pending;
    char bytes[];
} outgoing;

static pycoll_flight listening, sending;
static outgoing *outbox;

static pycoll_address address_of(const pycoll_group *group, int peer) {
    /* The highest tag: while a group is being made, this is still the user's communicator. */
    return (pycoll_address){group->comm, peer,
                            pycoll_largest_tag() << PYCOLL_CHANNEL_BITS | PYCOLL_CONTROL_CHANNEL};
}

/* The one note under construction, about the collective at the head of the queue. */
pycoll_note *pycoll_draft(const pycoll_group *group, pycoll_note_kind kind) {
    static pycoll_note note;
    memset(&note, 0, offsetof(pycoll_note, text) + 1);
    note.group = group->id;
    note.kind = kind;
    note.from = group->rank;
    if (group->head) {
        note.sequence = group->head->sequence;
        note.call = group->head->call;
    }
    return &note;
}

static void tell_range(const pycoll_group *group, int first, int end, const pycoll_note *note) {
    size_t bytes = offsetof(pycoll_note, text) + strlen(note->text) + 1;
    outgoing *copy = malloc(sizeof *copy + bytes);
    if (!copy)
        return;
    *copy = (outgoing){.next = outbox};
    memcpy(copy->bytes, note, bytes);
    outbox = copy;
    for (int peer = first; peer < end; peer++)
        if (peer != group->rank)
            pycoll_flight_send(&sending, address_of(group, peer), copy->bytes, bytes,
                               &copy->pending);
}

void pycoll_tell(const pycoll_group *group, int peer, const pycoll_note *note) {
    tell_range(group, peer, peer + 1, note);
}

void pycoll_tell_all(const pycoll_group *group, const pycoll_note *note) {
    tell_range(group, 0, group->size, note);
}

/* If all who hear it do the same, all ranks hear it, by many routes. */
void pycoll_gossip(const pycoll_group *group, const pycoll_note *note) {
    for (int distance = 1; distance < group->size; distance *= 2) {
        pycoll_tell(group, (group->rank + distance) % group->size, note);
        pycoll_tell(group, (group->rank + group->size - distance) % group->size, note);
    }
}

bool pycoll_notes_delivered(void) {
    bool landed = false;
    pycoll_flight_poll(&sending, false, &landed);
    for (outgoing **link = &outbox; *link;) {
        outgoing *note = *link;
        if (note->pending > 0) {
            link = &note->next;
        } else {
            *link = note->next;
            free(note);
        }
    }
    return !outbox;
}

void pycoll_poll_control(void) {
    bool landed;
    do {
        for (pycoll_group *group = pycoll_engine.groups; group; group = group->next) {
            /* A note from a rank that has already made the group keeps until this one has. */
            if (group->listening && group->notes_awaited == 0 &&
                (group->id || !group->note.group)) {
                group->listening = false;
                /* MPI reuses communicators, and with them what nobody received on the last one. */
                if (group->note.group == group->id)
                    pycoll_hear(group, &group->note);
            }
            if (!group->listening && !group->deaf)
                group->listening =
                    pycoll_flight_receive(&listening, address_of(group, -1), &group->note,
                                          sizeof group->note, &group->notes_awaited) == PYCOLL_OK;
        }
        /* Twice: some libraries look at the requests first, and read the network afterwards. */
        landed = false;
        for (int look = 0; look < 2 && !landed; look++)
            pycoll_flight_poll(&listening, false, &landed);
    } while (landed);
    pycoll_notes_delivered();
}

void pycoll_stop_listening(pycoll_group *group) {
    bool landed = false;
    pycoll_flight_cancel(&listening, &group->notes_awaited);
    while (group->notes_awaited > 0 && pycoll_flight_poll(&listening, false, &landed) == PYCOLL_OK)
        ;
    group->listening = false;
}
