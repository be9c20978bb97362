/* What a census has found out about the ranks that are not where they should be.
 *
 * Findings only ever grow, and merge in any order to the same result, so ranks can gossip them. */
#ifndef PYCOLL_FINDINGS_H
#define PYCOLL_FINDINGS_H

#include "control/roster.h"

/* A later one overrules an earlier. */
typedef enum {
    PYCOLL_SILENT, /* it did not answer its witness */
    PYCOLL_BEHIND, /* it has not made the call yet */
    PYCOLL_PRESENT /* it is in the call, so it and its witness cannot reach each other */
} pycoll_whereabouts;

typedef struct {
    int rank, witness;
    pycoll_whereabouts whereabouts;
} pycoll_finding;

typedef struct {
    int caller; /* the lowest rank that has called the census of its own accord */
    int count;
    pycoll_finding finding[PYCOLL_MOST_CULPRITS]; /* of the lowest ranks, ascending */
} pycoll_findings;

/* Both return whether that was news. */
bool pycoll_findings_add(pycoll_findings *findings, pycoll_finding finding);
bool pycoll_findings_merge(pycoll_findings *findings, const pycoll_findings *others);

/* Append a line on the absent ranks and one on each broken route, and return who is at fault.
 * `elsewhere` is a line on where one of the absent ranks is instead, or empty. */
pycoll_culprits pycoll_findings_describe(const pycoll_findings *findings,
                                         const pycoll_roster *roster, const char *elsewhere,
                                         pycoll_text *text);

#endif
