/* The simulator's flows, which settle their rates locally, against a solver that starts afresh at
 * every event. */
#include "sim/flows.h"
#include "support/hash.h"

#include <math.h>
#include <stdio.h>

enum { TRIALS = 200, RESOURCES = 12, FLOWS = 40, LONGEST_PATH = 4 };

typedef struct {
    sim_flow flow;
    sim_resource *path[LONGEST_PATH];
    sim_event start;
    double start_s, bytes, end_s;
    double left, rate, exact_end_s;
} subject;

static sim_resource resources[RESOURCES];
static subject subjects[FLOWS];

static int below(int limit) {
    static uint64_t draws;
    return (int)(pycoll_mix(1, draws++) % (uint64_t)limit);
}

static void start(void *context) {
    subject *each = context;
    sim_flow_start(&each->flow, each->bytes);
}

static void finish(void *context) {
    ((subject *)context)->end_s = sim_now();
}

/* Few distinct values, so that ties are common. */
static void make_trial(void) {
    for (int at = 0; at < RESOURCES; at++)
        resources[at].bytes_per_s = 1 + below(4);
    for (subject *each = subjects; each < subjects + FLOWS; each++) {
        int first = below(RESOURCES), stride = 1 + below(3);
        *each = (subject){.flow = {.most_per_s = 0.5 * (1 + below(4)),
                                   .twins = below(3),
                                   .path = each->path,
                                   .length = 1 + below(LONGEST_PATH),
                                   .done = finish,
                                   .context = each},
                          .start = {.fire = start, .context = each},
                          .start_s = below(20),
                          .bytes = 1 + below(8)};
        each->left = each->bytes;
        for (int at = 0; at < LONGEST_PATH; at++)
            each->path[at] = &resources[(first + at * stride) % RESOURCES];
        sim_after(&each->start, each->start_s);
    }
}

/* Raise all rates together, and freeze the flow that first meets a limit, until all are frozen. */
static void solve(double now_s) {
    double spare[RESOURCES], users[RESOURCES] = {0};
    for (int at = 0; at < RESOURCES; at++)
        spare[at] = resources[at].bytes_per_s;
    for (subject *each = subjects; each < subjects + FLOWS; each++) {
        each->rate = each->start_s <= now_s && each->left > 0 ? -1 : 0;
        for (int at = 0; each->rate < 0 && at < each->flow.length; at++)
            users[each->path[at] - resources] += 1 + each->flow.twins;
    }
    for (;;) {
        subject *slowest = NULL;
        double least = INFINITY;
        for (subject *each = subjects; each < subjects + FLOWS; each++) {
            double rate = each->rate < 0 ? each->flow.most_per_s : INFINITY;
            for (int at = 0; each->rate < 0 && at < each->flow.length; at++)
                rate = fmin(rate,
                            spare[each->path[at] - resources] / users[each->path[at] - resources]);
            slowest = rate < least ? each : slowest;
            least = fmin(least, rate);
        }
        if (!slowest)
            return;
        slowest->rate = least;
        for (int at = 0; at < slowest->flow.length; at++) {
            spare[slowest->path[at] - resources] -= least * (1 + slowest->flow.twins);
            users[slowest->path[at] - resources] -= 1 + slowest->flow.twins;
        }
    }
}

static void run_exactly(void) {
    for (double now_s = 0; isfinite(now_s);) {
        solve(now_s);
        double next_s = INFINITY;
        for (const subject *each = subjects; each < subjects + FLOWS; each++) {
            if (each->start_s > now_s)
                next_s = fmin(next_s, each->start_s);
            else if (each->rate > 0)
                next_s = fmin(next_s, now_s + each->left / each->rate);
        }
        for (subject *each = subjects; each < subjects + FLOWS; each++) {
            if (each->rate > 0) {
                each->left -= each->rate * (next_s - now_s) + 1e-12;
                each->exact_end_s = next_s;
            }
        }
        now_s = next_s;
    }
}

int main(void) {
    for (int trial = 0; trial < TRIALS; trial++) {
        double origin_s = sim_now();
        make_trial();
        sim_run();
        run_exactly();
        for (const subject *each = subjects; each < subjects + FLOWS; each++) {
            double end_s = each->end_s - origin_s;
            if (!(fabs(end_s / each->exact_end_s - 1) < 0.005)) {
                printf("trial %d: a flow ends at %g, not %g\n", trial, end_s, each->exact_end_s);
                return 1;
            }
        }
    }
    return 0;
}
