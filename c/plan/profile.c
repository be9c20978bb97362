/* Reading a machine profile: lines of `key = value`, and comments from `#` on. */
#include "plan/machine.h"
#include "support/report.h"
#include "support/units.h"
#include "topology/fields.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum { VERSION, REAL, WHOLE, SIZES } kind;

typedef struct {
    const char *name;
    size_t offset;
    kind kind;
    double least, most;
} key;

#define FIELD(name) #name, offsetof(pycoll_machine, name)

static const key keys[] = {
    {"version", 0, VERSION, 0, 0},
    {FIELD(latency_s), REAL, 0, 10},
    {FIELD(message_s), REAL, 0, 10},
    {FIELD(hop_s), REAL, 0, 10},
    {FIELD(rendezvous_s), REAL, 0, 10},
    {FIELD(rendezvous_core_s), REAL, 0, 10},
    {FIELD(eager_bytes_per_s), REAL, 1e3, 1e18},
    {FIELD(link_bytes_per_s), REAL, 1e3, 1e18},
    {FIELD(links_at_once), REAL, 1, 12},
    {FIELD(add_bytes_per_s), REAL, 1e3, 1e18},
    {FIELD(node_latency_s), REAL, 0, 10},
    {FIELD(node_bytes_per_s), REAL, 1e3, 1e18},
    {FIELD(copy_bytes_per_s), REAL, 1e3, 1e18},
    {FIELD(domains), REAL, 1, 1024},
    {FIELD(domain_bytes_per_s), REAL, 1e3, 1e19},
    {FIELD(wake_s), REAL, 0, 10},
    {FIELD(put_latency_s), REAL, 0, 10},
    {FIELD(put_s), REAL, 0, 10},
    {FIELD(register_s), REAL, 0, 10},
    {FIELD(utofu_speedup), REAL, 0, 1e6},
    {FIELD(background_share), REAL, 0, 0.9},
    {FIELD(eager_bytes), WHOLE, 0, 1 << 30},
    {FIELD(chunk_bytes), WHOLE, 0, 1 << 30},
    {FIELD(tuned_ranks), WHOLE, 0, 1 << 24},
    {FIELD(tuned_nodes), WHOLE, 0, 1 << 24},
    {FIELD(ring_sizes), SIZES, 1, 0x1p60},
    {FIELD(torus_sizes), SIZES, 1, 0x1p60},
    {FIELD(swing_sizes), SIZES, 1, 0x1p60},
    {FIELD(mpi_sizes), SIZES, 1, 0x1p60},
};

enum { KEYS = sizeof keys / sizeof *keys };

#define refuse(...) pycoll_fail(PYCOLL_ERR_ARGUMENT, __VA_ARGS__)
#define SHOWN(span) pycoll_span_shown(span), (span).chars

static pycoll_status read_number(const key *of, pycoll_span text, double *value) {
    *value = (of->kind == REAL ? pycoll_read_number : pycoll_read_bytes)(text.chars, text.length);
    if (!(*value >= of->least && *value <= of->most) ||
        (of->kind != REAL && *value != floor(*value)))
        return refuse("%s is '%.*s'. Write a %s from %.10g to %.10g, without separators.", of->name,
                      SHOWN(text), of->kind == REAL ? "number, such as 2.5e-6," : "whole number",
                      of->least, of->most);
    return PYCOLL_OK;
}

static pycoll_status read_sizes(const key *of, pycoll_span rest, uint64_t *sizes) {
    while (rest.length > 0) {
        pycoll_span item = rest;
        if (!pycoll_span_cut(&rest, ",;", &item))
            rest.length = 0;
        item = pycoll_span_trim(item);
        double bytes = 0;
        int exponent = 0;
        if (read_number(of, item, &bytes) || frexp(bytes, &exponent) != 0.5)
            return refuse("%s holds '%.*s'. List powers of two, such as 8, 16, 64KiB.", of->name,
                          SHOWN(item));
        *sizes |= (uint64_t)bytes;
    }
    return PYCOLL_OK;
}

static pycoll_status read_value(const key *of, pycoll_span text, pycoll_machine *machine) {
    void *field = (char *)machine + of->offset;
    if (of->kind == SIZES)
        return read_sizes(of, text, field);
    if (of->kind == VERSION)
        return pycoll_read_number(text.chars, text.length) == PYCOLL_PROFILE_VERSION
                   ? PYCOLL_OK
                   : refuse("the version is '%.*s', and this pycoll reads version %d. Upgrade "
                            "pycoll, or run `pycoll tune` again.",
                            SHOWN(text), PYCOLL_PROFILE_VERSION);
    double value = 0;
    pycoll_status status = read_number(of, text, &value);
    if (status == PYCOLL_OK && of->kind == WHOLE)
        *(size_t *)field = (size_t)value;
    else if (status == PYCOLL_OK)
        *(double *)field = value;
    return status;
}

static pycoll_status read_line(pycoll_span line, bool seen[KEYS], pycoll_machine *machine) {
    pycoll_span name, content = line;
    pycoll_span_cut(&line, "#", &content);
    content = pycoll_span_trim(content);
    if (content.length == 0)
        return PYCOLL_OK;
    if (!pycoll_span_cut(&content, "=:", &name))
        return refuse("'%.*s' is no setting. Write `key = value`, or start a comment with #.",
                      SHOWN(content));
    name = pycoll_span_unquote(name);

    for (int at = 0; at < KEYS; at++) {
        if (!pycoll_span_is(name, keys[at].name))
            continue;
        if (seen[at])
            return refuse("%s is set twice. Remove one of the lines.", keys[at].name);
        seen[at] = true;
        return read_value(&keys[at], pycoll_span_unquote(content), machine);
    }
    pycoll_text known = {0};
    for (int at = 0; at < KEYS; at++)
        pycoll_append(&known, "%s%s", at ? ", " : "", keys[at].name);
    return refuse("'%.*s' is not a key. The keys are %s.", SHOWN(name), known.chars);
}

static pycoll_status read_file(FILE *file, const char *path, pycoll_machine *machine) {
    pycoll_lines lines = {.file = file};
    bool seen[KEYS] = {false};
    for (pycoll_span line; pycoll_next_line(&lines, &line);)
        if (read_line(line, seen, machine))
            return refuse("profile '%s', line %d: %s", path, lines.number, pycoll_last_error());

    if (ferror(file))
        return refuse("cannot read the profile '%s': %s. Name a file that `pycoll tune` wrote.",
                      path, strerror(errno));
    if (lines.malformed)
        return refuse("profile '%s' is not text. Name a file that `pycoll tune` wrote.", path);
    if (!seen[0])
        return refuse("profile '%s' has no version. Add the line `version = %d`.", path,
                      PYCOLL_PROFILE_VERSION);
    /* A profile may lower a latency and leave the cores' part of it at Fugaku's figure. */
    machine->message_s = fmin(machine->message_s, machine->latency_s);
    machine->put_s = fmin(machine->put_s, machine->put_latency_s);
    machine->rendezvous_core_s = fmin(machine->rendezvous_core_s, machine->rendezvous_s);
    return PYCOLL_OK;
}

pycoll_status pycoll_machine_load(const char *path, pycoll_machine *machine) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return refuse("cannot open the profile '%s': %s. Name a file that `pycoll tune` wrote.",
                      path, strerror(errno));
    pycoll_machine loaded;
    pycoll_machine_fugaku(&loaded);
    pycoll_status status = read_file(file, path, &loaded);
    (void)fclose(file);
    if (status == PYCOLL_OK)
        *machine = loaded;
    return status;
}
