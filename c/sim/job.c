#include "sim/job.h"

sim_machine sim_job;

static sim_node *node_of(const pycoll_topology *placed, int rank) {
    sim_node found = {0};
    pycoll_topology_coordinates(placed, rank, 1, found.coordinates);
    found.place = sim_job.network->axes ? pycoll_network_place(sim_job.network, found.coordinates)
                                        : found.coordinates[0];
    for (int at = sim_job.node_count - 1; at >= 0; at--)
        if (sim_job.nodes[at].place == found.place)
            return &sim_job.nodes[at];
    sim_job.nodes[sim_job.node_count] = found;
    return &sim_job.nodes[sim_job.node_count++];
}

static void share_domains(sim_node *node) {
    int domains = sim_job.costs.domains < node->ranks ? (int)sim_job.costs.domains : node->ranks;
    int local = 0;
    node->domains = sim_new((size_t)domains, sizeof *node->domains);
    for (sim_rank *rank = node->first_rank; rank; rank = rank->next_on_node) {
        rank->domain = &node->domains[local++ * domains / node->ranks];
        rank->domain->memory.bytes_per_s = sim_job.costs.domain_bytes_per_s;
    }
}

void sim_job_place(const pycoll_topology *placed, int ranks, const pycoll_machine *costs) {
    sim_job = (sim_machine){.costs = *costs,
                            .network = pycoll_topology_network(placed),
                            .rank_count = ranks,
                            .ranks = sim_new((size_t)ranks, sizeof(sim_rank)),
                            .nodes = sim_new((size_t)ranks, sizeof(sim_node))};
    for (int number = ranks - 1; number >= 0; number--) {
        sim_node *node = node_of(placed, number);
        sim_job.ranks[number] =
            (sim_rank){.number = number, .node = node, .next_on_node = node->first_rank};
        node->first_rank = &sim_job.ranks[number];
        node->ranks++;
    }
    for (int at = 0; at < sim_job.node_count; at++)
        share_domains(&sim_job.nodes[at]);
}
