#include "sim/links.h"

#include <math.h>

enum { PACKET_BYTES = 1792, INTERFACES = PYCOLL_TOFU_INTERFACES };
enum { RESOURCES_AT_ENDS = 5 }; /* on a path, besides its links */

/* Transfers that leave one after another. The first is under way. */
typedef struct {
    sim_transfer *first, *last;
    sim_flow flow;
    int room; /* in its path */
} queue;

/* A node's side of the network. */
typedef struct {
    sim_resource out, in;
    sim_resource interface_in[INTERFACES];
    queue by_interface[INTERFACES];
    queue by_link[PYCOLL_MAX_LINKS][2];
} adapter;

static adapter *adapters;    /* by node */
static sim_resource **links; /* by place, then axis and direction; made when first used */

static void open_network(void) {
    const pycoll_network *network = sim_job.network;
    double rate = sim_job.costs.link_bytes_per_s;
    adapters = sim_new((size_t)sim_job.node_count, sizeof *adapters);
    for (adapter *each = adapters; each < adapters + sim_job.node_count; each++) {
        each->out.bytes_per_s = rate * (network->axes ? sim_job.costs.links_at_once : 1);
        each->in.bytes_per_s = each->out.bytes_per_s;
        for (int at = 0; at < INTERFACES; at++)
            each->interface_in[at].bytes_per_s = rate;
    }
    links = sim_new((size_t)pycoll_network_places(network), sizeof(sim_resource *));
}

static adapter *adapter_of(const sim_rank *rank) {
    return &adapters[rank->node - sim_job.nodes];
}

/* The link by which a packet at `here` goes on to `there`, as twice its axis, plus 1 if forward.
 * Packets take one axis after another. On Tofu they first move to the receiver's own (a, b, c). */
static int next_link(const int *here, const int *there) {
    static const int tofu_order[PYCOLL_MAX_AXES] = {4, 5, 3, 0, 1, 2};
    const pycoll_network *network = sim_job.network;
    for (int at = 0; at < network->axes; at++) {
        int axis = network->tofu ? tofu_order[at] : at;
        if (here[axis] == there[axis])
            continue;
        if (!network->wrap[axis])
            return 2 * axis + (there[axis] > here[axis]);
        int length = network->extent[axis], ahead = (there[axis] - here[axis] + length) % length;
        /* Halfway round a ring, odd and even senders go opposite ways. */
        return 2 * axis + (2 * ahead == length ? here[axis] % 2 == 0 : 2 * ahead < length);
    }
    return -1;
}

static int hops(const sim_node *from, const sim_node *to) {
    return sim_job.network->axes ? pycoll_network_hops(sim_job.network, from->place, to->place) : 1;
}

double sim_latency_s(const sim_node *from, const sim_node *to, double first_hop_s) {
    return first_hop_s + fmax(hops(from, to) - 1, 0) * sim_job.costs.hop_s;
}

static void append(queue *line, sim_resource *resource) {
    sim_flow *flow = &line->flow;
    if (flow->length == line->room) {
        line->room = 2 * line->room + RESOURCES_AT_ENDS + 1;
        flow->path = sim_resize(flow->path, (size_t)line->room, sizeof(sim_resource *));
    }
    flow->path[flow->length++] = resource;
}

static void append_links(queue *line, const sim_node *from, const sim_node *to) {
    const pycoll_network *network = sim_job.network;
    sim_node here = *from;
    for (int link; (link = next_link(here.coordinates, to->coordinates)) >= 0;) {
        if (!links[here.place])
            links[here.place] = sim_new(PYCOLL_MAX_LINKS, sizeof(sim_resource));
        links[here.place][link].bytes_per_s = sim_job.costs.link_bytes_per_s;
        append(line, &links[here.place][link]);

        int axis = link / 2, length = network->extent[axis];
        here.coordinates[axis] = (here.coordinates[axis] + (link % 2 ? 1 : length - 1)) % length;
        here.place = pycoll_network_place(network, here.coordinates);
    }
}

static void sent(void *context);

static void send_first(queue *line) {
    const sim_transfer *transfer = line->first;
    const sim_rank *from = transfer->from, *to = transfer->to;
    bool is_limited = !transfer->is_put || !sim_job.network->axes;
    line->flow = (sim_flow){.most_per_s = sim_job.costs.link_bytes_per_s,
                            .path = line->flow.path,
                            .done = sent,
                            .context = line};
    append(line, &from->domain->memory);
    if (is_limited)
        append(line, &adapter_of(from)->out);
    append_links(line, from->node, to->node);
    if (is_limited)
        append(line, &adapter_of(to)->in);
    if (transfer->to_interface != SIM_ANY_INTERFACE)
        append(line, &adapter_of(to)->interface_in[transfer->to_interface]);
    append(line, &to->domain->memory);
    sim_flow_start(&line->flow, (double)transfer->bytes);
}

static void sent(void *context) {
    queue *line = context;
    sim_transfer *transfer = line->first;
    line->first = transfer->next;
    if (line->first)
        send_first(line);
    sim_after(&transfer->arrival, transfer->latency_s);
    if (transfer->sent)
        transfer->sent(transfer->arrival.context);
}

static queue *queue_of(const sim_transfer *transfer) {
    adapter *own = adapter_of(transfer->from);
    const sim_node *from = transfer->from->node, *to = transfer->to->node;
    if (transfer->from_interface != SIM_ANY_INTERFACE)
        return &own->by_interface[transfer->from_interface];
    int link = sim_job.network->axes ? next_link(from->coordinates, to->coordinates)
                                     : to->place % PYCOLL_MAX_LINKS;
    return &own->by_link[link][transfer->bytes <= PACKET_BYTES];
}

void sim_transfer_start(sim_transfer *transfer) {
    if (!adapters)
        open_network();
    queue *line = queue_of(transfer);
    bool busy = line->first != NULL;
    transfer->next = NULL;
    *(busy ? &line->last->next : &line->first) = transfer;
    line->last = transfer;
    if (!busy)
        send_first(line);
}
