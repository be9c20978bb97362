/* A SimGrid platform of any product of rings and lines, routed along one axis after another.
 *
 * SimGrid's own torus has no open axes and no limit on a node's interfaces, and a table of routes
 * grows with the square of the nodes, so this zone computes each route when it is asked for.
 * pycoll/_tools/simulate/network.py writes the file that it reads. */
#include <simgrid/kernel/routing/NetPoint.hpp>
#include <simgrid/kernel/routing/NetZoneImpl.hpp>
#include <simgrid/s4u.hpp>

#include <fstream>
#include <string>
#include <vector>

namespace {

namespace routing = simgrid::kernel::routing;
using simgrid::s4u::Link;

struct Axis {
    long length;
    bool wraps;
};

struct Node {
    long cell; /* the first axis varies fastest */
    Link *out, *in, *memory;
};

class GridZone : public routing::NetZoneImpl {
  public:
    explicit GridZone(std::istream &file) : NetZoneImpl("grid") {
        double interfaces = 0;
        double memory_bytes_per_s = 0;
        double latency_s = 0;
        size_t count = 0;
        file >> link_bytes_per_s >> interfaces >> memory_bytes_per_s >> latency_s >> hop_s;

        file >> count;
        axes.resize(count);
        size_t cells = 1;
        for (Axis &axis : axes) {
            file >> axis.length >> axis.wraps;
            cells *= axis.length;
        }
        limited = interfaces > 0;
        entry_s = axes.empty() ? latency_s : latency_s - hop_s;
        links.resize(cells * 2 * axes.size());

        file >> count;
        nodes.resize(count);
        for (size_t i = 0; i < count; i++) {
            file >> nodes[i].cell;
            get_iface()->create_host("node" + std::to_string(i), 1.0)->seal();
            if (limited) {
                nodes[i].out = new_link(interfaces * link_bytes_per_s, 0);
                nodes[i].in = new_link(interfaces * link_bytes_per_s, 0);
            }
            nodes[i].memory = new_link(memory_bytes_per_s, hop_s);
        }
        xbt_assert(file, "the description of the network is incomplete");

        /* A job may fill a small part of the machine: make only the links that it can reach. */
        for (const Node &from : nodes) {
            for (const Node &to : nodes) {
                walk(from.cell, to.cell, [this](Link *&link) {
                    link = link ? link : new_link(link_bytes_per_s, hop_s);
                });
            }
        }
    }

  private:
    double link_bytes_per_s = 0;
    double hop_s = 0;
    double entry_s = 0; /* the latency of a route besides that of its links */
    bool limited = false;
    long links_made = 0;
    std::vector<Axis> axes;
    std::vector<Node> nodes;   /* by netpoint id */
    std::vector<Link *> links; /* by cell, axis and direction */

    Link *new_link(double bytes_per_s, double latency_s) {
        Link *link = get_iface()->create_link("link" + std::to_string(links_made++), bytes_per_s);
        return link->set_latency(latency_s)->seal();
    }

    template <typename Visit> void walk(long cell, long target, Visit visit) {
        long stride = 1;
        for (size_t a = 0; a < axes.size(); stride *= axes[a++].length) {
            long length = axes[a].length;
            long here = cell / stride % length;
            long there = target / stride % length;
            long ahead = (there - here + length) % length;
            bool forward = there > here;
            if (axes[a].wraps && length > 2) {
                /* Halfway round a ring, odd and even senders go opposite ways. */
                forward = 2 * ahead == length ? here % 2 == 0 : 2 * ahead < length;
            }
            while (here != there) {
                visit(links[(cell * axes.size() + a) * 2 + (forward ? 1 : 0)]);
                long next = (here + (forward ? 1 : length - 1)) % length;
                cell += (next - here) * stride;
                here = next;
            }
        }
    }

    void get_local_route(const routing::NetPoint *source, const routing::NetPoint *target,
                         routing::Route *route, double *latency_s) override {
        auto add = [&](const Link *link) {
            route->link_list_.push_back(link->get_impl());
            if (latency_s) {
                *latency_s += link->get_latency();
            }
        };
        const Node &from = nodes[source->id()];
        const Node &to = nodes[target->id()];
        if (source == target) {
            add(from.memory);
            return;
        }
        walk(from.cell, to.cell, add);
        if (limited) {
            add(from.out);
            add(to.in);
        }
        if (latency_s) {
            *latency_s += entry_s;
        }
    }
};

} // namespace

extern "C" __attribute__((visibility("default"))) void load_platform(const simgrid::s4u::Engine &) {
    std::ifstream file("network.txt");
    (new GridZone(file))->get_iface()->seal(); /* the engine owns its zones */
}
