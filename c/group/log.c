#include "group/log.h"

#include "group/request.h"
#include "support/platform.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>

enum { RANK_BITS = 25, MOST_RANKED = 16 };

typedef struct {
    char name[PYCOLL_NAME_BYTES];
    int size;
    size_t calls;
    double busy_s, link_share;
} ranked_group;

struct pycoll_log {
    bool summarises;
    double began_s;
    int groups;
    ranked_group busiest[MOST_RANKED]; /* in descending order */
    FILE *trace;
    unsigned long long events;
};

/* ---- The setting ---- */

static pycoll_status open_trace(const pycoll_engine *engine, const char *prefix, size_t length) {
    char path[PATH_MAX];
    int rank = engine->host.world_rank;
    (void)snprintf(path, sizeof path, "%.*s.%d.json", (int)length, prefix, rank);
    if (engine->log->trace)
        return PYCOLL_OK;
    engine->log->trace = fopen(path, "we");
    if (!engine->log->trace)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "PYCOLL_LOG: cannot write %s (%s). Name a place that every rank can "
                           "write to, as in trace=results/run.",
                           path, strerror(errno));
    (void)fprintf(engine->log->trace,
                  "[{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,"
                  "\"args\":{\"name\":\"rank %d\"}}",
                  rank, rank);
    return PYCOLL_OK;
}

pycoll_status pycoll_configure_log(pycoll_engine *engine, const char *setting) {
    static const char named_trace[] = "trace=", default_prefix[] = "pycoll-trace";
    if (setting && !engine->log) {
        engine->log = calloc(1, sizeof *engine->log);
        if (!engine->log)
            return pycoll_out_of_memory("the log");
        engine->log->began_s = pycoll_now();
    }
    if (engine->log)
        engine->log->summarises = false;
    pycoll_status status = PYCOLL_OK;
    while (status == PYCOLL_OK && setting && *(setting += strspn(setting, ", "))) {
        size_t length = strcspn(setting, ","), skip = strlen(named_trace);
        if (length == strlen("summary") && strncasecmp(setting, "summary", length) == 0)
            engine->log->summarises = true;
        else if (length == strlen("trace") && strncasecmp(setting, "trace", length) == 0)
            status = open_trace(engine, default_prefix, strlen(default_prefix));
        else if (length > skip && strncasecmp(setting, named_trace, skip) == 0)
            status = open_trace(engine, setting + skip, length - skip);
        else
            status = pycoll_fail(PYCOLL_ERR_ARGUMENT,
                                 "PYCOLL_LOG: '%.*s' is unknown. Use summary, trace or "
                                 "trace=PREFIX, separated by commas.",
                                 (int)length, setting);
        setting += length;
    }
    return status;
}

/* ---- Each call ---- */

static void write_json_string(FILE *trace, const char *text) {
    (void)fputc('"', trace);
    for (; *text; text++)
        (void)fprintf(trace, (unsigned char)*text < ' ' || strchr("\"\\", *text) ? "\\u%04x" : "%c",
                      *text);
    (void)fputc('"', trace);
}

static const char *method_name(pycoll_collective collective, pycoll_method method) {
    return collective >= PYCOLL_BARRIER ? "-" : pycoll_method_name(method);
}

/* As a pair of asynchronous events, because calls overlap. The wall clock lines hosts up. */
static void write_trace(const pycoll_request *request, pycoll_method method, size_t bytes,
                        double seconds) {
    struct pycoll_log *log = request->engine->log;
    pycoll_collective collective = request->identity.call.collective;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double end_us = 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
    log->events++;
    for (int ends = 0; ends < 2; ends++) {
        (void)fprintf(log->trace,
                      ",\n{\"name\":\"%s\",\"cat\":\"pycoll\",\"ph\":\"%c\",\"pid\":%d,\"tid\":0,"
                      "\"id2\":{\"local\":\"%llu\"},\"ts\":%.1f,\"args\":{\"sequence\":%lld,"
                      "\"bytes\":%zu,\"algorithm\":\"%s\",\"group\":",
                      pycoll_collective_name(collective), ends ? 'e' : 'b',
                      request->engine->host.world_rank, log->events,
                      ends ? end_us : end_us - 1e6 * seconds, (long long)request->sequence, bytes,
                      method_name(collective, method));
        write_json_string(log->trace, request->group->roster.name);
        (void)fputs("}}", log->trace);
    }
}

static void add(pycoll_totals *totals, size_t bytes, double seconds) {
    totals->calls++;
    totals->bytes += bytes;
    totals->seconds += seconds;
}

/* Every node but one must get a whole vector's worth, or give it, and for an allreduce both. */
static void add_link_time(pycoll_group *group, const pycoll_request *request, size_t bytes,
                          double now_s) {
    pycoll_records *records = &group->records;
    pycoll_collective collective = request->identity.call.collective;
    if (collective >= PYCOLL_SEND)
        return;
    records->busy_s += now_s - fmax(request->started_s, records->busy_until_s);
    records->busy_until_s = now_s;
    if (collective <= PYCOLL_REDUCE)
        records->link_bytes += (collective == PYCOLL_ALLREDUCE ? 2 : 1) * (double)bytes *
                               (group->embedding->nodes - 1);
}

void pycoll_record(const pycoll_request *request, pycoll_method method) {
    pycoll_group *group = request->group;
    pycoll_collective collective = request->identity.call.collective;
    if (collective == PYCOLL_EMPTY || collective == PYCOLL_REJECTED)
        return;
    /* The size of the call's largest buffer. */
    bool gathers = collective == PYCOLL_ALLGATHER || collective == PYCOLL_GATHER;
    size_t bytes = pycoll_request_bytes(request, gathers ? PYCOLL_OUT : PYCOLL_IN);
    double now_s = pycoll_now(), seconds = now_s - request->started_s;
    add(&group->records.total, bytes, seconds);
    if (!request->engine->log)
        return;
    add(&group->records.totals[collective][method], bytes, seconds);
    add_link_time(group, request, bytes, now_s);
    if (request->engine->log->trace)
        write_trace(request, method, bytes, seconds);
}

pycoll_totals pycoll_group_sum_up(const pycoll_group *group) {
    return group->records.total;
}

/* ---- Summaries ---- */

/* A stamp is `time << RANK_BITS | rank`, with the time in units of 10 microseconds. */
pycoll_time_stamps pycoll_stamp_time(const pycoll_group *group) {
    uint64_t stamp =
        (uint64_t)(group->records.total.seconds * 1e5) << RANK_BITS | (uint64_t)group->roster.rank;
    return (pycoll_time_stamps){stamp, ~stamp};
}

static void describe_stamp(uint64_t stamp, pycoll_text *text) {
    pycoll_append(text, "rank %d, %.3f s", (int)(stamp % (1U << RANK_BITS)),
                  1e-5 * (double)(stamp >> RANK_BITS));
}

/* The least time that the group's links allow, over the time that it took. 0 without links. */
static double link_share(const pycoll_group *group) {
    double bytes_per_s = group->embedding->links * group->facts.setup.machine.link_bytes_per_s;
    return group->records.link_bytes > 0 && bytes_per_s > 0
               ? group->records.link_bytes / bytes_per_s / group->records.busy_s
               : 0;
}

static void rank_group(struct pycoll_log *log, const pycoll_group *group) {
    ranked_group entry = {"", group->roster.size, group->records.total.calls, group->records.busy_s,
                          link_share(group)};
    memcpy(entry.name, group->roster.name, sizeof entry.name);
    for (int at = 0; at < MOST_RANKED && at <= log->groups; at++) {
        if (at == log->groups || entry.busy_s > log->busiest[at].busy_s) {
            ranked_group displaced = log->busiest[at];
            log->busiest[at] = entry;
            entry = displaced;
        }
    }
    log->groups++;
}

void pycoll_summarise(const pycoll_group *group) {
    struct pycoll_log *log = group->facts.engine->log;
    const pycoll_records *records = &group->records;
    if (!log || !log->summarises || records->total.calls == 0)
        return;
    rank_group(log, group);
    if (group->roster.rank != 0)
        return;
    pycoll_text text = {0};
    pycoll_append(&text, "group \"%s\" of %d ranks, as its rank 0 saw it:\n", group->roster.name,
                  group->roster.size);
    pycoll_append(&text, "  %-15s %-18s %9s %15s %10s", "call", "algorithm", "calls", "bytes",
                  "seconds");
    for (pycoll_collective collective = 0; collective <= PYCOLL_RECV; collective++) {
        for (pycoll_method method = 0; method <= PYCOLL_BY_MPI; method++) {
            const pycoll_totals *totals = &records->totals[collective][method];
            if (totals->calls > 0)
                pycoll_append(&text, "\n  %-15s %-18s %9zu %15zu %10.4f",
                              pycoll_collective_name(collective), method_name(collective, method),
                              totals->calls, totals->bytes, totals->seconds);
        }
    }
    if (link_share(group) > 0)
        pycoll_append(&text,
                      "\n  Its collectives ran at %.1f%% of its links' rate, taken as %.3g GB/s.",
                      100 * link_share(group), group->facts.setup.machine.link_bytes_per_s / 1e9);
    /* Whoever arrives last spends the least time in a call. */
    if (group->closed && group->roster.size > 1) {
        pycoll_append(&text, "\n  Kept the others waiting (least time in calls): ");
        describe_stamp(~records->stamps.inverse_least, &text);
        pycoll_append(&text, "\n  Waited longest: ");
        describe_stamp(records->stamps.most, &text);
    }
    pycoll_log("%s", text.chars);
}

static void compare_groups(const struct pycoll_log *log) {
    double lifetime_s = pycoll_now() - log->began_s;
    pycoll_text text = {0};
    pycoll_append(&text,
                  "the groups of world rank 0, by their time in collectives, of %.1f s in all:\n",
                  lifetime_s);
    pycoll_append(&text, "  %-32s %7s %9s %10s %8s %10s", "group", "ranks", "calls", "seconds",
                  "of time", "of links");
    for (int at = 0; at < MOST_RANKED && at < log->groups; at++) {
        const ranked_group *group = &log->busiest[at];
        pycoll_append(&text, "\n  %-32.32s %7d %9zu %10.4f %7.1f%%", group->name, group->size,
                      group->calls, group->busy_s, 100 * group->busy_s / lifetime_s);
        if (group->link_share > 0)
            pycoll_append(&text, " %9.1f%%", 100 * group->link_share);
        else
            pycoll_append(&text, " %10s", "-");
    }
    pycoll_log("%s", text.chars);
}

void pycoll_end_log(pycoll_engine *engine) {
    struct pycoll_log *log = engine->log;
    if (!log)
        return;
    if (log->groups > 1 && engine->host.world_rank == 0)
        compare_groups(log);
    if (log->trace && (fputs("]\n", log->trace) < 0 || fclose(log->trace) != 0))
        pycoll_log("the trace of rank %d is incomplete: %s", engine->host.world_rank,
                   strerror(errno));
    free(log);
    engine->log = NULL;
}
