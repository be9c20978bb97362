#include "plan/machine.h"

#include "support/hash.h"
#include "topology/network.h"

#include <glob.h>
#include <string.h>

/* Message costs follow RIKEN's published ping-pong times. What Sendrecv takes beyond a ping-pong is
 * the part that cannot overlap, and is charged to the cores. docs/testbeds.md gives the source of
 * each figure. */
void pycoll_machine_fugaku(pycoll_machine *machine) {
    *machine = (pycoll_machine){.latency_s = 1.05e-6,
                                .message_s = 0.55e-6,
                                .hop_s = 0.08e-6,
                                .rendezvous_s = 5.75e-6,
                                .rendezvous_core_s = 0.95e-6,
                                .eager_bytes_per_s = 5.3e9,
                                .link_bytes_per_s = 6.35e9,
                                .links_at_once = 6,
                                .add_bytes_per_s = 20e9,
                                .node_latency_s = 0.4e-6,
                                .node_bytes_per_s = 20e9,
                                .copy_bytes_per_s = 28e9,
                                .domains = 4,
                                .domain_bytes_per_s = 145e9,
                                .wake_s = 5e-6,
                                .put_latency_s = 1.23e-6,
                                .put_s = 0.46e-6,
                                .register_s = 10e-6,
                                .eager_bytes = 38896};
}

/* Over TCP, the reply to a handshake queues behind the other direction's data, and the directions
 * end up taking turns. So messages stay under Open MPI's eager limit of 64 KiB, headers included.
 */
void pycoll_machine_ethernet(pycoll_machine *machine) {
    pycoll_machine_fugaku(machine);
    machine->latency_s = 25e-6;
    machine->message_s = 5e-6;
    machine->hop_s = 5e-6;
    machine->rendezvous_s = 50e-6;
    machine->rendezvous_core_s = 10e-6;
    machine->eager_bytes_per_s = 5e9;
    machine->link_bytes_per_s = 1.25e9;
    machine->eager_bytes = machine->chunk_bytes = 63 << 10;
}

/* A chunk and the range that it is added to stay in a core's cache together. */
void pycoll_machine_one_host(pycoll_machine *machine, size_t eager_bytes) {
    pycoll_machine_fugaku(machine);
    machine->latency_s = 0.6e-6;
    machine->message_s = 0.3e-6;
    machine->hop_s = 0;
    machine->rendezvous_s = machine->rendezvous_core_s = 2e-6;
    machine->eager_bytes_per_s = 8e9;
    machine->link_bytes_per_s = 10e9;
    machine->links_at_once = 1;
    machine->add_bytes_per_s = 8e9; /* the nodes share the cores that workers would have */
    machine->cores_copy = 1;
    machine->eager_bytes = eager_bytes;
    machine->chunk_bytes = 512 << 10;
}

/* A short message is one Put, and is copied at both ends. A long one first waits for a grant, which
 * is another Put. What was tuned with MPI's messages says nothing of these. */
void pycoll_machine_over_utofu(pycoll_machine *machine) {
    machine->over_utofu = 1;
    machine->latency_s = machine->rendezvous_s = machine->put_latency_s;
    /* The sender also reads the Put's completion, which takes 0.06 us beside those 0.46. */
    machine->message_s = machine->rendezvous_core_s = machine->put_s * 1.13;
    machine->links_at_once = PYCOLL_TOFU_INTERFACES;
    machine->eager_bytes = 16 << 10;
    machine->eager_bytes_per_s = machine->copy_bytes_per_s / 2;
    machine->cores_copy = machine->chunk_bytes = machine->tuned_ranks = 0;
}

bool pycoll_only_has_tcp(void) {
    /* Tofu; InfiniBand, RoCE, Omni-Path and EFA; Slingshot; Aries. */
    static const char *const devices[] = {"/proc/tofu", "/sys/class/infiniband/*",
                                          "/sys/class/cxi/*", "/dev/kgni0"};
    bool found = false;
    for (size_t at = 0; at < sizeof devices / sizeof *devices && !found; at++) {
        glob_t matches = {0};
        found = glob(devices[at], GLOB_NOSORT, NULL, &matches) == 0;
        globfree(&matches);
    }
    return !found;
}

uint64_t pycoll_machine_hash(const pycoll_machine *machine) {
    /* Every field takes eight bytes, so there is no padding to skip. */
    uint64_t words[sizeof *machine / sizeof(uint64_t)], hash = 0;
    memcpy(words, machine, sizeof words);
    for (size_t at = 0; at < sizeof words / sizeof *words; at++)
        hash = pycoll_mix(hash, words[at]);
    return hash;
}
