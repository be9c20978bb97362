/* Notes: the control messages of a group. They flow only around stalls and failures. */
#ifndef PYCOLL_NOTE_H
#define PYCOLL_NOTE_H

#include "control/findings.h"

#include <string.h>

typedef enum {
    PYCOLL_QUERY,     /* "I am stalled in this call; are you in it too?" */
    PYCOLL_ANSWER,    /* only to the queries of a census */
    PYCOLL_FINDINGS,  /* of a census, gossiped */
    PYCOLL_VERDICT,   /* "the group has failed", gossiped */
    PYCOLL_PING,      /* "I wait for a message of yours; are you still there?" */
    PYCOLL_GONE,      /* the only answer to that */
    PYCOLL_UNCLOSABLE /* "a rank has ended without waiting for the group to close", gossiped */
} pycoll_note_kind;

typedef struct {
    pycoll_note_kind kind;
    int from;
    int64_t sequence; /* of the call in question */
    union {
        struct {
            pycoll_identity identity;
            double waited_s;
            double census_s; /* the time left of the census that it is part of, or 0 */
            int caller;
        } query;
        pycoll_whereabouts answer;
        pycoll_findings findings;
        struct {
            pycoll_status status;
            pycoll_culprits culprits;
        } verdict;
    };
    char text[PYCOLL_TEXT_BYTES];
} pycoll_note;

/* Only as much of the text as is used travels. */
static inline size_t pycoll_note_bytes(const pycoll_note *note) {
    return offsetof(pycoll_note, text) + strlen(note->text) + 1;
}

#endif
