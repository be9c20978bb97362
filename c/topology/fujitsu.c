/* Coordinates from Fujitsu's libraries.
 *
 * uTofu is found at run time and gives the physical position. Fujitsu MPI adds the logical one, but
 * the values of its constants are unpublished, so it is asked only if the build defines
 * PYCOLL_FJMPI. The constants may be enumerators, which the preprocessor cannot see, so the build
 * finds out by compiling a use of one. */
#include "topology/machine.h"

#include "topology/layout.h"

#include <dlfcn.h>
#include <string.h>

#ifdef PYCOLL_FJMPI
#include <mpi.h>

#include <mpi-ext.h>
#endif

enum { LOGICAL_AXES = 3 };

static bool ask_utofu_in(const char *library, uint8_t coordinates[PYCOLL_MAX_AXES]) {
    /* Never closed: the library may have opened the network's devices. */
    void *handle = dlopen(library, RTLD_LAZY);
    void *symbol = handle ? dlsym(handle, "utofu_query_my_coords") : NULL;
    int (*query)(uint8_t *) = NULL;
    memcpy((void *)&query, (const void *)&symbol, sizeof query);
    return symbol && query(coordinates) == 0;
}

#ifdef PYCOLL_FJMPI
static void ask_mpi(pycoll_location *where) {
    int rank = 0;
    int axes = 0;
    int shape[LOGICAL_AXES] = {0};
    int at[PYCOLL_MAX_AXES] = {0};
    /* These fail in a spawned process, and in a job that shares its nodes. */
    if (MPI_Comm_rank(MPI_COMM_WORLD, &rank) != MPI_SUCCESS ||
        FJMPI_Topology_get_dimension(&axes) != FJMPI_SUCCESS || axes < 1 || axes > LOGICAL_AXES ||
        FJMPI_Topology_get_shape(&shape[0], &shape[1], &shape[2]) != FJMPI_SUCCESS ||
        FJMPI_Topology_get_coords(MPI_COMM_WORLD, rank, FJMPI_LOGICAL, axes, at) != FJMPI_SUCCESS)
        return;
    where->logical_axes = (uint8_t)axes;
    for (int axis = 0; axis < LOGICAL_AXES; axis++) {
        where->shape[axis] = shape[axis] > 0 ? shape[axis] : 1;
        where->logical[axis] = axis < axes ? at[axis] : 0;
    }
    /* An FX700 has no Tofu but imitates a 1D job, so only more axes prove the network. */
    if (where->known || axes == 1 ||
        FJMPI_Topology_get_coords(MPI_COMM_WORLD, rank, FJMPI_TOFU_SYS, PYCOLL_MAX_AXES, at) !=
            FJMPI_SUCCESS)
        return;
    where->known = true;
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        where->tofu[axis] = (uint8_t)at[axis];
}
#endif

void pycoll_locate_self(pycoll_location *where) {
    *where = (pycoll_location){0};
    where->known = ask_utofu_in(NULL, where->tofu) || ask_utofu_in("libtofucom.so", where->tofu);
#ifdef PYCOLL_FJMPI
    ask_mpi(where);
#endif
}

static bool on_tofu(const pycoll_location *where) {
    for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
        if (where->tofu[axis] >= pycoll_fugaku.extent[axis])
            return false;
    return where->known;
}

/* Ranks of different launches may be in one group, and then have no shape in common. */
static bool find_logical_shape(const pycoll_location *locations, int count, pycoll_network *shape) {
    int extent[LOGICAL_AXES];
    for (int axis = 0; axis < LOGICAL_AXES; axis++) {
        extent[axis] = locations[0].shape[axis];
        for (const pycoll_location *where = locations; where < locations + count; where++)
            if (where->logical_axes != locations[0].logical_axes ||
                where->shape[axis] != extent[axis] || where->logical[axis] < 0 ||
                where->logical[axis] >= extent[axis])
                return false;
    }
    const bool wrap[LOGICAL_AXES] = {true, true, true};
    return locations[0].logical_axes <= LOGICAL_AXES &&
           pycoll_network_init(shape, locations[0].logical_axes, extent, wrap) == PYCOLL_OK;
}

pycoll_status pycoll_topology_from_locations(const pycoll_location *locations, int count,
                                             pycoll_topology **placed) {
    *placed = NULL;
    pycoll_status status = pycoll_check_ranks(count);
    if (status != PYCOLL_OK)
        return status;
    for (int rank = 0; rank < count; rank++)
        if (!on_tofu(&locations[rank]))
            return PYCOLL_OK;

    pycoll_network shape;
    bool has_logical = find_logical_shape(locations, count, &shape);
    status = pycoll_topology_new(&pycoll_fugaku, has_logical ? &shape : NULL, count,
                                 "Tofu coordinates from the machine", placed);
    for (int rank = 0; status == PYCOLL_OK && rank < count; rank++) {
        const pycoll_location *where = &locations[rank];
        int at[PYCOLL_MAX_AXES];
        for (int axis = 0; axis < PYCOLL_MAX_AXES; axis++)
            at[axis] = where->tofu[axis];
        (*placed)->place[rank] = pycoll_network_place(&pycoll_fugaku, at);
        for (int axis = 0; axis < LOGICAL_AXES; axis++)
            at[axis] = where->logical[axis];
        if (has_logical)
            (*placed)->logical_place[rank] = pycoll_network_place(&shape, at);
    }
    return status;
}
