/* Topologies written as text: "4x6x16", "3x5:mesh", "tofu:2x2x2x2x3x2", "switch" or a path. */
#include "topology/topology.h"

#include "support/report.h"
#include "topology/fields.h"
#include "topology/layout.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define FORMS                                                                                      \
    "Write a shape such as 4x6x16, 3x5:mesh or tofu:2x2x2x2x3x2, \"switch\", or the path of a "    \
    "coordinate file."

static pycoll_status from_network(const pycoll_network *network, pycoll_topology **topology) {
    pycoll_text name = {0};
    int open = 0;
    int closed = 0;
    pycoll_append(&name, "%s", network->tofu ? "tofu:" : "");
    for (int axis = 0; axis < network->axes; axis++) {
        pycoll_append(&name, "%s%d", axis ? "x" : "", network->extent[axis]);
        closed += network->wrap[axis];
        open += !network->wrap[axis] && network->extent[axis] > 2;
    }
    if (!network->tofu && open)
        for (int axis = 0; axis < (closed ? network->axes : 1); axis++)
            pycoll_append(&name, "%c%s", axis ? ',' : ':', network->wrap[axis] ? "torus" : "mesh");
    return pycoll_topology_new(network, NULL, 0, name.chars, topology);
}

pycoll_status pycoll_topology_from_shape(int axes, const int *extent, const bool *wrap,
                                         pycoll_topology **topology) {
    pycoll_network network;
    pycoll_status status = pycoll_network_init(&network, axes, extent, wrap);
    return status == PYCOLL_OK ? from_network(&network, topology) : status;
}

static pycoll_status from_tofu_box(int axes, const int *extent, pycoll_topology **topology) {
    if (axes != pycoll_fugaku.axes)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                           "a Tofu box has 6 axes, not %d. Give X, Y, Z, a, b and c, as in "
                           "tofu:2x2x2x2x3x2.",
                           axes);
    bool wrap[PYCOLL_MAX_AXES];
    for (int axis = 0; axis < axes; axis++) {
        int most = pycoll_fugaku.extent[axis];
        if (extent[axis] < 1 || extent[axis] > most)
            return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                               "Tofu's axis %c is out of range. Give it a length of 1 to %d.",
                               "XYZabc"[axis], most);
        wrap[axis] = pycoll_fugaku.wrap[axis] && extent[axis] == most;
    }
    pycoll_network network;
    pycoll_status status = pycoll_network_init(&network, axes, extent, wrap);
    network.tofu = true;
    return status == PYCOLL_OK ? from_network(&network, topology) : status;
}

/* Read "4x6x16". Returns the number of axes, which may exceed those stored, or 0 for other text. */
static int read_extents(pycoll_span text, int extent[PYCOLL_MAX_AXES]) {
    for (int axes = 0;; axes++) {
        pycoll_span length = text;
        bool more = pycoll_span_cut(&text, "xX", &length);
        int value;
        if (!pycoll_span_integer(pycoll_span_trim(length), &value))
            return 0;
        if (axes < PYCOLL_MAX_AXES)
            extent[axes] = value;
        if (!more)
            return axes + 1;
    }
}

/* Read "torus", "mesh", or one of them for each axis. */
static pycoll_status read_wrap(pycoll_span text, int axes, bool wrap[PYCOLL_MAX_AXES]) {
    int words = 0;
    for (bool more = true; more; words++) {
        pycoll_span word = text;
        more = pycoll_span_cut(&text, ",", &word);
        word = pycoll_span_trim(word);
        bool closed = pycoll_span_is(word, "torus");
        if (!closed && !pycoll_span_is(word, "mesh"))
            return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                               "\"%.*s\" is not a kind of network. End the shape with :torus or "
                               ":mesh.",
                               pycoll_span_shown(word), word.chars);
        for (int axis = words; axis < PYCOLL_MAX_AXES; axis++)
            wrap[axis] = closed;
    }
    if (words != 1 && words != axes)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                           "%d kinds are given for %d axes. Give one, or one for each axis.", words,
                           axes);
    return PYCOLL_OK;
}

static bool exists(const char *path) {
    struct stat unused;
    return stat(path, &unused) == 0 || (errno != ENOENT && errno != ENAMETOOLONG);
}

/* A path, which may end in ":mesh" to say that the file's logical axes are open. */
static pycoll_status from_path(const char *text, pycoll_topology **topology) {
    if (exists(text))
        return pycoll_topology_from_file(text, true, topology);
    char path[FILENAME_MAX];
    const char *colon = strrchr(text, ':');
    if (colon && pycoll_span_is(pycoll_span_of(colon), ":mesh")) {
        (void)snprintf(path, sizeof path, "%.*s", (int)(colon - text), text);
        if (exists(path))
            return pycoll_topology_from_file(path, false, topology);
    }
    return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                       "topology \"%.300s\" is neither a shape nor an existing file. " FORMS, text);
}

pycoll_status pycoll_topology_parse(const char *text, pycoll_topology **topology) {
    pycoll_span rest = pycoll_span_trim(pycoll_span_of(text));
    if (pycoll_span_is(rest, "switch"))
        return pycoll_topology_new(&pycoll_switch, NULL, 0, "switch", topology);

    pycoll_span head = rest;
    bool has_rest = pycoll_span_cut(&rest, ":", &head);
    bool tofu = has_rest && pycoll_span_is(head, "tofu");
    int extent[PYCOLL_MAX_AXES];
    int axes = read_extents(tofu ? rest : head, extent);
    if (axes == 0)
        return from_path(text, topology);

    bool wrap[PYCOLL_MAX_AXES] = {true, true, true, true, true, true};
    pycoll_status status = has_rest && !tofu ? read_wrap(rest, axes, wrap) : PYCOLL_OK;
    if (status == PYCOLL_OK)
        status = tofu ? from_tofu_box(axes, extent, topology)
                      : pycoll_topology_from_shape(axes, extent, wrap, topology);
    if (status != PYCOLL_OK)
        pycoll_set_error("topology \"%.300s\": %s", text, pycoll_last_error());
    return status;
}
