#include "group/failure.h"

void pycoll_fail_group(pycoll_group *group, pycoll_status status, pycoll_culprits culprits,
                       const char *text) {
    pycoll_watchdog_fail(&group->watchdog, status, culprits, text);
    pycoll_activate(group);
}

void pycoll_fail_with_last_error(pycoll_group *group, pycoll_status status) {
    const pycoll_roster *roster = &group->roster;
    pycoll_text text = {0};
    pycoll_append(&text, "%s failed in group \"%s\": %s",
                  pycoll_name_rank(roster, roster->rank).chars, roster->name, pycoll_last_error());
    pycoll_fail_group(group, status, pycoll_blame(roster->rank, roster->rank), text.chars);
}

void pycoll_blame_self(pycoll_group *group, const char *did) {
    const pycoll_roster *roster = &group->roster;
    pycoll_text text = {0};
    pycoll_append(&text, "%s of group \"%s\" %s.\nLook for the cause on that rank.",
                  pycoll_name_rank(roster, roster->rank).chars, roster->name, did);
    pycoll_fail_group(group, PYCOLL_ERR_PEER, pycoll_blame(roster->rank, roster->rank), text.chars);
}

void pycoll_remember(pycoll_group *group, const pycoll_request *request) {
    group->records.history[request->sequence % PYCOLL_HISTORY].sequence = request->sequence;
    group->records.history[request->sequence % PYCOLL_HISTORY].identity = request->identity;
}

pycoll_status pycoll_recall_failure(pycoll_group *group) {
    group->has_shown_failure = true;
    const pycoll_failure *failure = &group->watchdog.failure;
    const pycoll_records *records = &group->records;
    pycoll_text text = failure->text;
    int64_t last = 0;
    for (int at = 0; at < PYCOLL_HISTORY; at++)
        if (records->history[at].sequence > last)
            last = records->history[at].sequence;
    if (last > 0)
        pycoll_append(&text, "\nThis rank's last calls:");
    for (int64_t sequence = last - PYCOLL_HISTORY + 1; sequence <= last; sequence++) {
        if (sequence > 0 && records->history[sequence % PYCOLL_HISTORY].sequence == sequence) {
            pycoll_append(&text, "\n  %lld: ", (long long)sequence);
            pycoll_identity_describe(&records->history[sequence % PYCOLL_HISTORY].identity, &text);
        }
    }
    pycoll_set_error("%s", text.chars);
    pycoll_set_culprits(&failure->culprits);
    return failure->status;
}
