/* Each group's history and totals, and what PYCOLL_LOG makes of them. */
#include "engine/state.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

enum { RANK_BITS = 25 };

static bool summarises;
static FILE *trace;

static pycoll_status open_trace(const char *prefix, size_t length) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s.%d.json", (int)length, prefix, pycoll_abi.world_rank);
    if (trace)
        return PYCOLL_OK;
    trace = fopen(path, "we");
    if (!trace)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "PYCOLL_LOG: cannot write %s (%s). Name a place that every rank can "
                           "write to, as in trace=results/run.",
                           path, strerror(errno));
    (void)fprintf(trace,
                  "[{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%d,"
                  "\"args\":{\"name\":\"rank %d\"}}",
                  pycoll_abi.world_rank, pycoll_abi.world_rank);
    return PYCOLL_OK;
}

pycoll_status pycoll_configure_log(const char *setting) {
    static const char named_trace[] = "trace=", default_prefix[] = "pycoll-trace";
    pycoll_status status = PYCOLL_OK;
    summarises = false;
    while (status == PYCOLL_OK && setting && *(setting += strspn(setting, ", "))) {
        size_t length = strcspn(setting, ","), skip = strlen(named_trace);
        if (length == strlen("summary") && strncasecmp(setting, "summary", length) == 0)
            summarises = true;
        else if (length == strlen("trace") && strncasecmp(setting, "trace", length) == 0)
            status = open_trace(default_prefix, strlen(default_prefix));
        else if (length > skip && strncasecmp(setting, named_trace, skip) == 0)
            status = open_trace(setting + skip, length - skip);
        else
            status = pycoll_fail(PYCOLL_ERR_ARGUMENT,
                                 "PYCOLL_LOG: '%.*s' is unknown. Use summary, trace or "
                                 "trace=PREFIX, separated by commas.",
                                 (int)length, setting);
        setting += length;
    }
    return status;
}

static void write_json_string(const char *text) {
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
    static unsigned long long events;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double end_us = 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
    events++;
    for (int ends = 0; ends < 2; ends++) {
        (void)fprintf(trace,
                      ",\n{\"name\":\"%s\",\"cat\":\"pycoll\",\"ph\":\"%c\",\"pid\":%d,\"tid\":0,"
                      "\"id2\":{\"local\":\"%llu\"},\"ts\":%.1f,\"args\":{\"sequence\":%lld,"
                      "\"bytes\":%zu,\"algorithm\":\"%s\",\"group\":",
                      pycoll_collective_name(request->call.collective), ends ? 'e' : 'b',
                      pycoll_abi.world_rank, events, ends ? end_us : end_us - 1e6 * seconds,
                      (long long)request->sequence, bytes,
                      method_name(request->call.collective, method));
        write_json_string(request->group->name);
        (void)fputs("}}", trace);
    }
}

void pycoll_end_trace(void) {
    if (!trace)
        return;
    if (fputs("]\n", trace) < 0 || fclose(trace) != 0)
        pycoll_log("the trace of rank %d is incomplete: %s", pycoll_abi.world_rank,
                   strerror(errno));
    trace = NULL;
}

/* The size of the call's largest buffer. */
static size_t bytes_of(const pycoll_request *request) {
    const pycoll_call *call = &request->call;
    size_t ranks = (size_t)request->group->embedding->ranks;
    if (request->in_offsets)
        return request->in_offsets[ranks];
    size_t bytes = pycoll_call_bytes(call);
    switch (call->collective) {
    case PYCOLL_REDUCE_SCATTER:
    case PYCOLL_ALLGATHER:
    case PYCOLL_GATHER:
    case PYCOLL_SCATTER:
    case PYCOLL_ALLTOALL:
        return ranks * bytes;
    case PYCOLL_EMPTY:
        return 0;
    default:
        return bytes;
    }
}

static void add(pycoll_totals *totals, size_t bytes, double seconds) {
    totals->calls++;
    totals->bytes += bytes;
    totals->seconds += seconds;
}

void pycoll_remember(const pycoll_request *request) {
    if (request->sequence > 0) {
        request->group->history[request->sequence % PYCOLL_HISTORY].sequence = request->sequence;
        request->group->history[request->sequence % PYCOLL_HISTORY].call = request->call;
    }
}

void pycoll_record(const pycoll_request *request, pycoll_method method) {
    pycoll_group *group = request->group;
    pycoll_collective collective = request->call.collective;
    pycoll_remember(request);
    if (collective == PYCOLL_EMPTY || collective == PYCOLL_REJECTED)
        return;
    size_t bytes = bytes_of(request);
    double seconds = pycoll_now() - request->started_s;
    add(&group->total, bytes, seconds);
    add(&group->totals[collective][method], bytes, seconds);
    if (trace)
        write_trace(request, method, bytes, seconds);
}

pycoll_totals pycoll_group_totals(const pycoll_group *group) {
    pycoll_lock();
    pycoll_totals total = group->total;
    pycoll_unlock();
    return total;
}

/* This rank's time in calls, in units of 10 microseconds, above its rank. */
uint64_t pycoll_time_stamp(const pycoll_group *group) {
    return (uint64_t)(group->total.seconds * 1e5) << RANK_BITS | (uint64_t)group->rank;
}

static void describe_stamp(uint64_t stamp, pycoll_text *text) {
    pycoll_append(text, "rank %d, %.3f s", (int)(stamp % (1U << RANK_BITS)),
                  1e-5 * (double)(stamp >> RANK_BITS));
}

void pycoll_summarise(const pycoll_group *group) {
    if (!summarises || group->rank != 0 || group->total.calls == 0)
        return;
    pycoll_text text = {0};
    pycoll_append(&text, "group \"%s\" of %d ranks, as its rank 0 saw it:\n", group->name,
                  group->size);
    pycoll_append(&text, "  %-15s %-18s %9s %15s %10s", "call", "algorithm", "calls", "bytes",
                  "seconds");
    for (pycoll_collective collective = 0; collective <= PYCOLL_RECV; collective++) {
        for (pycoll_method method = 0; method <= PYCOLL_BY_MPI; method++) {
            const pycoll_totals *totals = &group->totals[collective][method];
            if (totals->calls > 0)
                pycoll_append(&text, "\n  %-15s %-18s %9zu %15zu %10.4f",
                              pycoll_collective_name(collective), method_name(collective, method),
                              totals->calls, totals->bytes, totals->seconds);
        }
    }
    /* Whoever arrives last spends the least time in a call. */
    if (group->closed && group->size > 1) {
        pycoll_append(&text, "\n  Kept the others waiting (least time in calls): ");
        describe_stamp(~group->run.agreement.inverse_least_time, &text);
        pycoll_append(&text, "\n  Waited longest: ");
        describe_stamp(group->run.agreement.most_time, &text);
    }
    pycoll_log("%s", text.chars);
}
