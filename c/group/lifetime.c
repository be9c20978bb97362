#include "group/lifetime.h"

#include "group/messages.h"
#include "group/queue.h"
#include "group/recipes.h"
#include "transport/envelopes.h"
#include "transport/shm/arrays.h"

#include <stdio.h>
#include <stdlib.h>

pycoll_group *pycoll_group_new(pycoll_engine *engine, pycoll_wire *wire, const char *name,
                               double timeout_s) {
    pycoll_group *group = calloc(1, sizeof *group);
    if (!group) {
        if (wire->opening.pending == 0)
            wire->ops->close(wire);
        return NULL;
    }
    group->facts.engine = engine;
    group->facts.rank = wire->rank;
    group->wire = wire;
    group->roster = (pycoll_roster){.rank = wire->rank, .size = wire->size, .timeout_s = timeout_s};
    (void)snprintf(group->roster.name, sizeof group->roster.name, "%s", name);
    group->bootstrap.peer = -1;
    pycoll_link_init(&group->arrays);
    pycoll_link_init(&group->outbox);
    pycoll_queue_init(&group->queue);
    pycoll_messages_init(&group->messages);
    pycoll_watchdog_init(&group->watchdog, &group->roster, pycoll_outbox_outlet(group));
    pycoll_link_append(&engine->idle, &group->link);
    return group;
}

pycoll_status pycoll_group_equip(pycoll_group *group) {
    pycoll_status status = pycoll_serves(group) ? PYCOLL_OK : pycoll_plan_agreement(group);
    if (status != PYCOLL_OK)
        return status;
    group->network = pycoll_envelopes_open(group->wire);
    /* Agreements have channel 0 to themselves, so that they run beside their calls' data. */
    pycoll_workplace workplace = {.network = group->network,
                                  .node = group->node,
                                  .workers = &group->workers,
                                  .heap = group->wire->heap,
                                  .step_capacity = pycoll_step_capacity(&group->facts.setup),
                                  .core_is_shared = &group->facts.engine->core_is_shared};
    group->agreements = group->network ? pycoll_executor_create(&workplace) : NULL;
    workplace.first_channel = 1;
    group->executor = group->agreements ? pycoll_executor_create(&workplace) : NULL;
    return group->executor ? PYCOLL_OK : pycoll_out_of_memory("a group");
}

void pycoll_group_destroy(pycoll_group *group) {
    pycoll_link_remove(&group->link);
    group->wire->ops->close(group->wire);
    pycoll_executor_free(group->agreements);
    pycoll_executor_free(group->executor);
    if (group->network)
        group->network->ops->close(group->network);
    if (group->node)
        group->node->ops->close(group->node);
    pycoll_pipes_close(group->pipes);
    pycoll_arrays_disown(&group->arrays);
    pycoll_free_recipes(group);
    pycoll_messages_free(&group->messages);
    pycoll_outbox_sweep(group, true);
    for (int at = 0; at < PYCOLL_MOST_RUNNING; at++)
        free(group->queue.running[at].memory);
    pycoll_embedding_free(group->embedding);
    pycoll_topology_free(group->facts.topology);
    free(group->bootstrap.memory);
    free(group->inbox.envelope);
    free(group->world_ranks);
    free(group);
}
