/* Time collectives on a simulated machine: the real engine's, or a peer's.
 *
 *     simulator TOPOLOGY PROFILE < SCRIPT
 *
 * All groups start a round at the same instant. The output has a line for each round, with each
 * group's time in seconds, that of its slowest rank. The engine reads its settings from the
 * PYCOLL_* variables. */
#include "api/engine.h"
#include "sim/memory.h"
#include "sim/messages.h"
#include "sim/peers/classic.h"
#include "sim/script.h"

#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* A group, with what its ranks share. */
typedef struct {
    const sim_group *group;
    pycoll_topology *placed;
    pycoll_wire **wires[SIM_BINE_PORTS];
    double seconds;
} team;

/* A rank of a team. */
typedef struct {
    team *team;
    int rank;
    pycoll_group *engine_group;
    sim_call *calls;
    char *work; /* two more vectors, for a peer */
} player;

static sim_script script;
static int round_number;
static int unfinished;
static double start_s;

static void check(pycoll_status status) {
    if (status != PYCOLL_OK)
        sim_fail("%s", pycoll_last_error());
}

static const sim_turn *turn_of(const team *of) {
    return &of->group->turns[round_number];
}

static bool runs(const team *of, const char *prefix) {
    return strncmp(turn_of(of)->method, prefix, strlen(prefix)) == 0;
}

static size_t longer_bytes(const sim_group *group, size_t count) {
    sim_call call = {.call = {.collective = group->collective, .count = count},
                     .size = group->size};
    size_t in = sim_in_count(&call), out = sim_out_count(&call);
    return ((in > out ? in : out) * pycoll_dtype_bytes(group->dtype) / 256 + 1) * 256;
}

static size_t buffer_bytes(const sim_group *group, size_t count) {
    return (2 * (size_t)group->copies + 2) * longer_bytes(group, count);
}

static void join_group(player *self) {
    pycoll_host host = {.world_rank = sim_own_rank()->number, .world_size = sim_job.rank_count};
    pycoll_blueprint blueprint = {.options.strict = script.strict, .topology = self->team->placed};
    pycoll_engine *engine = pycoll_engine_create(&host);
    check(engine ? PYCOLL_OK : pycoll_out_of_memory("an engine"));
    check(pycoll_group_build_on(engine, self->team->wires[0][self->rank], &blueprint,
                                &self->engine_group));
}

static char *prepare_calls(player *self) {
    const sim_group *group = self->team->group;
    size_t count = turn_of(self->team)->count, each = longer_bytes(group, count);
    char *buffer = sim_buffer(buffer_bytes(group, count));
    self->work = buffer;
    for (int at = 0; at < group->copies; at++) {
        self->calls[at] = (sim_call){
            .call = {group->collective, group->dtype, .root = -group->uneven, .count = count},
            .rank = self->rank,
            .size = group->size,
            .number = at,
            .may_be_narrow =
                self->engine_group && pycoll_group_setup(self->engine_group)->sums == PYCOLL_NARROW,
            .in = buffer + (2 * (size_t)at + 2) * each,
            .out = buffer + (2 * (size_t)at + 3) * each};
        if (group->uneven)
            sim_split(&self->calls[at]);
        if (sim_holds_data())
            sim_fill(&self->calls[at]);
    }
    return buffer;
}

static void run_engine(const player *self) {
    int copies = self->team->group->copies;
    pycoll_request **requests = sim_new((size_t)copies, sizeof(pycoll_request *));
    for (int at = 0; at < copies; at++) {
        const sim_call *call = &self->calls[at];
        bool has_in = call->call.collective != PYCOLL_BROADCAST;
        pycoll_arguments arguments = {.call = call->call,
                                      .in = has_in ? call->in : NULL,
                                      .out = call->out,
                                      .in_offsets = call->in_offsets,
                                      .out_offsets = call->out_offsets};
        if (call->in_offsets)
            arguments.call.count = 0;
        check(copies == 1 ? pycoll_run(self->engine_group, &arguments)
                          : pycoll_start(self->engine_group, &arguments, &requests[at]));
    }
    for (int at = 0; copies > 1 && at < copies; at++)
        check(pycoll_wait(requests[at]));
    free((void *)requests);
}

static void run_peer(const player *self, const sim_call *call) {
    const team *own = self->team;
    const sim_turn *turn = turn_of(own);
    pycoll_collective collective = call->call.collective;
    bool scatters = collective == PYCOLL_REDUCE_SCATTER || collective == PYCOLL_ALLTOALL;
    sim_peer peer = {.call = *call,
                     .wire = own->wires[0][self->rank],
                     .segment_bytes = turn->segment_bytes,
                     .own = call->in,
                     .sums = scatters ? self->work : call->out,
                     .spare = self->work + longer_bytes(own->group, turn->count)};
    if (call->size == 1) {
        if (collective != PYCOLL_BROADCAST)
            sim_copy_range(&peer, call->out, 0, call->in, (sim_range){0, call->call.count});
    } else if (runs(own, "bine")) {
        pycoll_wire *wires[SIM_BINE_PORTS];
        for (int port = 0; port < SIM_BINE_PORTS; port++)
            wires[port] = own->wires[port][self->rank];
        sim_bine_allreduce(&peer, &turn->shape, wires);
    } else if (turn->by_node) {
        sim_by_node(&peer, sim_classic(collective, turn->method), own->group->members);
    } else {
        sim_classic(collective, turn->method)(&peer);
    }
}

/* Wait until main() has seen the whole machine fall still. */
static void rest(void) {
    unfinished--;
    sim_suspend();
}

static void play(void *context) {
    player *self = context;
    const sim_group *group = self->team->group;
    self->calls = sim_new((size_t)group->copies, sizeof *self->calls);
    if (runs(self->team, "pycoll"))
        join_group(self);
    for (;;) {
        rest();
        char *buffer = prepare_calls(self);
        if (self->engine_group)
            run_engine(self);
        for (int at = 0; !self->engine_group && at < group->copies; at++)
            run_peer(self, &self->calls[at]);
        self->team->seconds = fmax(self->team->seconds, sim_now() - start_s);
        for (int at = 0; sim_holds_data() && at < group->copies; at++)
            sim_check(&self->calls[at]);
        for (int at = 0; at < group->copies; at++)
            free(self->calls[at].in_offsets);
        sim_free(buffer);
    }
}

static void form_team(team *own, const sim_group *group, const pycoll_topology *whole) {
    own->group = group;
    check(pycoll_topology_select(whole, sim_job.rank_count, group->members, group->size,
                                 &own->placed));
    for (int port = 0; port < (runs(own, "bine") ? SIM_BINE_PORTS : 1); port++)
        own->wires[port] =
            sim_wires_open(group->members, group->size,
                           runs(own, "bine") ? port : SIM_ANY_INTERFACE, runs(own, "bine_utofu"));
    player *players = sim_new((size_t)group->size, sizeof *players);
    for (int rank = 0; rank < group->size; rank++) {
        sim_rank *where = &sim_job.ranks[group->members[rank]];
        players[rank] = (player){.team = own, .rank = rank};
        where->main = sim_spawn(where, play, &players[rank]);
        unfinished++;
    }
}

static void run_all(void) {
    sim_run();
    if (unfinished > 0)
        sim_fail("%d ranks wait for something that never comes.", unfinished);
}

static void play_round(team *teams, int count) {
    start_s = sim_now();
    for (int rank = 0; rank < sim_job.rank_count; rank++) {
        if (sim_job.ranks[rank].main) {
            sim_resume(sim_job.ranks[rank].main);
            unfinished++;
        }
    }
    run_all();
    for (team *each = teams; each < teams + count; each++) {
        printf("%.9e%c", each->seconds, each + 1 < teams + count ? ' ' : '\n');
        each->seconds = 0;
    }
}

static size_t longest_buffer_bytes(void) {
    size_t longest = 0;
    for (const sim_group *group = script.groups; group < script.groups + script.group_count;
         group++) {
        for (int round = 0; round < script.rounds; round++) {
            size_t bytes = buffer_bytes(group, group->turns[round].count);
            longest = bytes > longest ? bytes : longest;
        }
    }
    return longest;
}

int main(int argc, char **argv) {
    if (argc != 3)
        sim_fail("run this program through `pycoll simulate`.");
    /* Thousands of stacks and mailboxes are touched sparsely, and huge pages would fill them. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);

    script = sim_script_read(stdin);
    pycoll_topology *whole = NULL, *placed = NULL;
    pycoll_machine costs;
    check(pycoll_topology_parse(argv[1], &whole));
    check(pycoll_topology_select(whole, script.ranks, NULL, script.ranks, &placed));
    check(pycoll_machine_load(argv[2], &costs));
    sim_job_place(placed, script.ranks, &costs);
    if (!script.holds_data)
        sim_make_hollow(longest_buffer_bytes());

    team *teams = sim_new((size_t)script.group_count, sizeof *teams);
    for (int group = 0; group < script.group_count; group++)
        form_team(&teams[group], &script.groups[group], whole);
    run_all();
    sim_set_timing(true);
    for (round_number = 0; round_number < script.rounds; round_number++)
        play_round(teams, script.group_count);
    return fflush(stdout) == 0 ? 0 : 1;
}
