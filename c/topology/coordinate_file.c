/* The meaning of a coordinate file: its rows checked against each other and made a topology. */
#include "topology/topology.h"

#include "support/report.h"
#include "topology/layout.h"
#include "topology/table.h"

#include <stdlib.h>

/* With as many rows as ranks, each rank is there once unless one repeats or is too large. */
static pycoll_status check_ranks(const pycoll_table *table) {
    int *line_of = calloc((size_t)table->count, sizeof *line_of);
    if (!line_of)
        return pycoll_out_of_memory("a coordinate file");
    pycoll_status status = PYCOLL_OK;
    const pycoll_row *beyond = NULL;
    for (int i = 0; i < table->count && status == PYCOLL_OK; i++) {
        const pycoll_row *row = &table->rows[i];
        if (row->rank >= table->count)
            beyond = row;
        else if (line_of[row->rank])
            status = pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                                 "line %d: rank %d is a duplicate of line %d. List each rank once.",
                                 row->line, row->rank, line_of[row->rank]);
        else
            line_of[row->rank] = row->line;
    }
    for (int rank = 0; beyond && rank < table->count && status == PYCOLL_OK; rank++)
        if (!line_of[rank])
            status = pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                                 "line %d: there is a rank %d, but rank %d is missing. List every "
                                 "rank, counting from 0.",
                                 beyond->line, beyond->rank, rank);
    free(line_of);
    return status;
}

static pycoll_status find_logical_shape(const pycoll_table *table, bool wrap,
                                        pycoll_network *shape) {
    int extent[PYCOLL_LOGICAL_AXES] = {1, 1, 1};
    bool wraps[PYCOLL_LOGICAL_AXES] = {wrap, wrap, wrap};
    for (int i = 0; i < table->count; i++) {
        const pycoll_row *row = &table->rows[i];
        for (int axis = 0; axis < PYCOLL_LOGICAL_AXES; axis++)
            if (row->logical[axis] >= extent[axis])
                extent[axis] = row->logical[axis] + 1;
        if ((double)extent[0] * extent[1] * extent[2] > PYCOLL_MAX_RANKS)
            return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                               "line %d: the coordinates are out of range: they span %dx%dx%d "
                               "nodes, beyond the limit of %d. Count them from 0.",
                               row->line, extent[0], extent[1], extent[2], PYCOLL_MAX_RANKS);
    }
    return pycoll_network_init(shape, table->logical_axes, extent, wraps);
}

static pycoll_status from_table(const pycoll_table *table, const char *path, bool wrap,
                                pycoll_topology **topology) {
    pycoll_network shape = pycoll_switch;
    pycoll_status status = check_ranks(table);
    if (status == PYCOLL_OK && table->logical_axes)
        status = find_logical_shape(table, wrap, &shape);
    if (status != PYCOLL_OK)
        return status;

    pycoll_text name = {0};
    pycoll_append(&name, "%s%s", path, wrap ? "" : ":mesh");
    pycoll_topology *made = NULL;
    status = pycoll_topology_new(table->tofu ? &pycoll_fugaku : &shape,
                                 table->tofu && table->logical_axes ? &shape : NULL, table->count,
                                 name.chars, &made);
    if (status != PYCOLL_OK)
        return status;
    for (int i = 0; i < table->count; i++) {
        const pycoll_row *row = &table->rows[i];
        int logical[PYCOLL_MAX_AXES] = {row->logical[0], row->logical[1], row->logical[2]};
        int logical_place = pycoll_network_place(&shape, logical);
        made->place[row->rank] = table->tofu ? row->tofu_place : logical_place;
        if (made->logical_place)
            made->logical_place[row->rank] = logical_place;
    }
    int nodes = pycoll_topology_nodes(made);
    if (nodes < 0) {
        pycoll_topology_free(made);
        return pycoll_out_of_memory("a coordinate file");
    }
    made->stretches = nodes == made->ranks;
    *topology = made;
    return PYCOLL_OK;
}

pycoll_status pycoll_topology_from_file(const char *path, bool wrap, pycoll_topology **topology) {
    pycoll_table table;
    pycoll_status status = pycoll_table_read(path, &table);
    if (status == PYCOLL_OK)
        status = from_table(&table, path, wrap, topology);
    free(table.rows);
    if (status != PYCOLL_OK)
        pycoll_set_error("coordinate file \"%.300s\": %s", path, pycoll_last_error());
    return status;
}
