#include "exec/script.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    int steps, transfers;
} extent;

static pycoll_transfer *keep(pycoll_transfer *place, const pycoll_transfer *transfers, int count) {
    return memcpy(place, transfers, (size_t)count * sizeof *transfers);
}

/* Returns whether the plan can have a script. */
static bool measure(const pycoll_plan *plan, pycoll_step *step, int most_steps, extent *size) {
    pycoll_cursor cursor;
    pycoll_cursor_start(&cursor, plan, 0);
    while (pycoll_cursor_next(&cursor, step)) {
        if (size->steps++ == most_steps || step->addressing != PYCOLL_CONTIGUOUS)
            return false;
        size->transfers += step->sends + step->receives;
    }
    return true;
}

static pycoll_script *write_down(const pycoll_plan *plan, pycoll_step *step, extent size) {
    pycoll_script *script = malloc(sizeof *script + (size_t)size.steps * sizeof *step +
                                   (size_t)size.transfers * sizeof *step->send);
    if (!script)
        return NULL;
    pycoll_transfer *place = (pycoll_transfer *)(script->step + size.steps);
    pycoll_cursor cursor;
    pycoll_cursor_start(&cursor, plan, 0);
    for (script->steps = 0; pycoll_cursor_next(&cursor, step); script->steps++) {
        pycoll_step *kept = &script->step[script->steps];
        *kept = *step;
        kept->send = keep(place, step->send, step->sends);
        kept->receive = keep(place + step->sends, step->receive, step->receives);
        place += step->sends + step->receives;
    }
    return script;
}

pycoll_script *pycoll_script_of(const pycoll_plan *plan, int most_steps) {
    bool has_uneven_parts = plan->call.total > 0 || plan->call.root < 0;
    if (plan->schedule->lanes * plan->schedule->window > 1 || has_uneven_parts)
        return NULL;
    size_t room = (size_t)pycoll_step_capacity(plan->setup);
    pycoll_transfer *transfers = malloc(2 * room * sizeof *transfers);
    if (!transfers)
        return NULL;
    pycoll_step step = {.send = transfers, .receive = transfers + room};
    extent size = {0};
    pycoll_script *script =
        measure(plan, &step, most_steps, &size) ? write_down(plan, &step, size) : NULL;
    free(transfers);
    return script;
}
