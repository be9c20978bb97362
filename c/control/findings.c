#include "control/findings.h"

#include <string.h>

enum { MOST_NAMED = 16 };

bool pycoll_findings_add(pycoll_findings *findings, pycoll_finding finding) {
    int at = 0;
    while (at < findings->count && findings->finding[at].rank < finding.rank)
        at++;
    if (at == PYCOLL_MOST_CULPRITS)
        return false;

    pycoll_finding *known = &findings->finding[at];
    if (at < findings->count && known->rank == finding.rank) {
        bool news = finding.whereabouts > known->whereabouts || finding.witness < known->witness;
        if (finding.whereabouts > known->whereabouts)
            known->whereabouts = finding.whereabouts;
        if (finding.witness < known->witness)
            known->witness = finding.witness;
        return news;
    }
    findings->count += findings->count < PYCOLL_MOST_CULPRITS;
    memmove(known + 1, known, (size_t)(findings->count - 1 - at) * sizeof *known);
    *known = finding;
    return true;
}

bool pycoll_findings_merge(pycoll_findings *findings, const pycoll_findings *others) {
    bool news = others->caller < findings->caller;
    if (news)
        findings->caller = others->caller;
    for (int at = 0; at < others->count; at++)
        news |= pycoll_findings_add(findings, others->finding[at]);
    return news;
}

static pycoll_culprits ranks_of(const pycoll_findings *findings, bool present) {
    pycoll_culprits ranks = {0};
    for (int at = 0; at < findings->count; at++)
        if ((findings->finding[at].whereabouts == PYCOLL_PRESENT) == present)
            ranks.rank[ranks.count++] = findings->finding[at].rank;
    return ranks;
}

static void name_absent(const pycoll_culprits *absent, const pycoll_roster *roster,
                        pycoll_text *text) {
    pycoll_append(text, "\n  Not arrived, or out of reach:");
    for (int at = 0; at < absent->count && at < MOST_NAMED; at++) {
        int rank = absent->rank[at];
        pycoll_append(text, "%s %s%s", at ? "," : "", pycoll_name_rank(roster, rank).chars,
                      rank >= roster->size - roster->aggregators ? " (an aggregator)" : "");
    }
    if (absent->count > MOST_NAMED)
        pycoll_append(text, " and %s%d more",
                      absent->count == PYCOLL_MOST_CULPRITS ? "at least " : "",
                      absent->count - MOST_NAMED);
    pycoll_append(text, ".");
}

pycoll_culprits pycoll_findings_describe(const pycoll_findings *findings,
                                         const pycoll_roster *roster, const char *elsewhere,
                                         pycoll_text *text) {
    pycoll_culprits absent = ranks_of(findings, false);
    if (absent.count > 0) {
        name_absent(&absent, roster, text);
        /* Who is out of reach depends on where one stands. */
        pycoll_append(text, "%s\n  This census was called by %s.", elsewhere,
                      pycoll_name_rank(roster, roster->rank).chars);
    }
    for (int at = 0, named = 0; at < findings->count && named < MOST_NAMED; at++) {
        const pycoll_finding *finding = &findings->finding[at];
        if (finding->whereabouts != PYCOLL_PRESENT)
            continue;
        pycoll_append(text, "\n  %s could not reach %s.",
                      pycoll_name_rank(roster, finding->witness).chars,
                      pycoll_name_rank(roster, finding->rank).chars);
        named++;
    }
    if (findings->count == 0)
        pycoll_append(text, "\n  All ranks have arrived and answer, but no data moves.");
    return absent.count > 0 ? absent : ranks_of(findings, true);
}
