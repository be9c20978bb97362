#include "group/progress.h"

#include "group/failure.h"
#include "group/inbox.h"
#include "group/lifetime.h"
#include "group/messages.h"
#include "group/queue.h"
#include "support/platform.h"

static const double TICK_S = 1e-3; /* between looks at a group's notes and stalls */

/* An idle group only has to answer notes, so a few take their turn at each tick. */
enum { IDLE_GROUPS_PER_TICK = 2 };

void pycoll_settle_failure(pycoll_group *group) {
    if (!pycoll_has_failed(group) || group->aborted)
        return;
    group->aborted = true;
    group->wire->ops->abort(group->wire);
    pycoll_queue_abort(group);
    pycoll_messages_abort(group);
}

static void close_given_up_in(pycoll_link *groups, bool all) {
    for (pycoll_link *link = groups->next, *next; link != groups; link = next) {
        pycoll_group *group = pycoll_group_at(link);
        next = link->next;
        if (all || atomic_load(&group->given_up))
            pycoll_enqueue_closing(group);
    }
}

void pycoll_close_given_up(pycoll_engine *engine) {
    atomic_store(&engine->groups_given_up, false);
    close_given_up_in(&engine->active, engine->is_ending);
    close_given_up_in(&engine->idle, engine->is_ending);
}

static bool advance_group(pycoll_group *group, double now_s) {
    bool moved = false, ticks = !pycoll_simulated && now_s >= group->next_tick_s;
    pycoll_status status = group->wire->ops->progress(group->wire, &moved);
    /* Notes come before the data: a rank that comes late to a failed call must not finish it. */
    if (status == PYCOLL_OK && (ticks || group->inbox.listening || pycoll_inbox_expects(group)))
        status = pycoll_inbox_read(group, ticks, now_s, &moved);
    if (status == PYCOLL_OK && group->pipes && group->wire->established &&
        (ticks || pycoll_has_messages(group) || group->messages.pipe_is_bypassed))
        status = pycoll_inbox_read_pipes(group, &moved);
    if (group->messages.done && !pycoll_has_failed(group))
        pycoll_messages_advance(group);
    if (ticks) {
        group->next_tick_s = now_s + TICK_S;
        pycoll_watch_group(group, now_s);
    }
    if (status == PYCOLL_OK && pycoll_oldest(group) && !pycoll_has_failed(group))
        status = pycoll_queue_advance(group, &moved);
    if (status != PYCOLL_OK)
        pycoll_fail_with_last_error(group, status);
    pycoll_settle_failure(group);
    if (!pycoll_link_is_alone(&group->outbox))
        pycoll_outbox_sweep(group, false);
    return moved;
}

static bool has_work(const pycoll_group *group) {
    return pycoll_oldest(group) || pycoll_has_messages(group) || pycoll_inbox_expects(group) ||
           group->watchdog.census.is_open;
}

/* Put a group that has had its turn at the end of the list where it belongs, or destroy it. */
static void file_group(pycoll_engine *engine, pycoll_group *group) {
    if (has_work(group)) {
        pycoll_activate(group);
    } else if (group->closed && !pycoll_has_failed(group) && group->pins == 0 &&
               pycoll_link_is_alone(&group->outbox) && atomic_load(&group->given_up)) {
        pycoll_group_destroy(group);
    } else {
        group->is_active = false;
        pycoll_link_remove(&group->link);
        pycoll_link_append(&engine->idle, &group->link);
    }
}

static void look_at_idle_groups(pycoll_engine *engine, double now_s) {
    engine->next_tick_s = now_s + TICK_S;
    for (int turn = 0; turn < IDLE_GROUPS_PER_TICK && !pycoll_link_is_alone(&engine->idle);
         turn++) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a destroyed group has left the list. */
        pycoll_group *group = pycoll_group_at(engine->idle.next);
        advance_group(group, now_s);
        file_group(engine, group);
    }
}

bool pycoll_advance_all(pycoll_engine *engine, double now_s) {
    bool moved = false;
    if (engine->is_shut)
        return false;
    if (atomic_load_explicit(&engine->groups_given_up, memory_order_relaxed))
        pycoll_close_given_up(engine);
    for (pycoll_link *link = engine->active.next, *next; link != &engine->active; link = next) {
        pycoll_group *group = pycoll_group_at(link);
        next = link->next;
        moved |= advance_group(group, now_s);
        file_group(engine, group);
    }
    if (now_s >= engine->next_tick_s)
        look_at_idle_groups(engine, now_s);
    return moved;
}

void pycoll_advance_collectives(pycoll_group *group, double now_s) {
    pycoll_engine *engine = group->facts.engine;
    bool may_have_news = now_s >= group->next_tick_s || group->inbox.listening ||
                         pycoll_has_failed(group) ||
                         atomic_load_explicit(&engine->groups_given_up, memory_order_relaxed);
    if (pycoll_simulated || may_have_news || !pycoll_only_collectives_run(group))
        return;
    bool moved = false;
    pycoll_status status = pycoll_queue_advance(group, &moved);
    if (status != PYCOLL_OK)
        pycoll_fail_with_last_error(group, status);
    file_group(engine, group);
}

bool pycoll_any_active(const pycoll_engine *engine, bool (*is)(const pycoll_group *)) {
    for (const pycoll_link *link = engine->active.next; link != &engine->active; link = link->next)
        if (is(pycoll_group_at(link)))
            return true;
    return false;
}
