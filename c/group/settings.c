#include "group/settings.h"

#include "group/log.h"
#include "group/variables.h"
#include "support/cores.h"
#include "support/hash.h"
#include "support/units.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static const double DEFAULT_TIMEOUT_S = 30 * 60;

enum { MOST_DEFAULT_THREADS = 4 }; /* which keep up with six links */

/* ---- Settings that are given as text ---- */

static bool read_timeout(const char *text, pycoll_settings *settings) {
    double seconds = pycoll_is_word(text, "inf") || pycoll_is_word(text, "infinity")
                         ? INFINITY
                         : pycoll_read_seconds(text, strlen(text));
    if (seconds > 0)
        settings->timeout_s = seconds;
    return seconds > 0;
}

static bool read_algorithm(const char *text, pycoll_settings *settings) {
    for (pycoll_algorithm each = PYCOLL_AUTO; each <= PYCOLL_MPI; each++) {
        if (pycoll_is_word(text, pycoll_algorithm_name(each))) {
            settings->algorithm = each;
            return true;
        }
    }
    return false;
}

static bool read_sums(const char *text, pycoll_settings *settings) {
    for (pycoll_sums each = PYCOLL_ACCURATE; each <= PYCOLL_REPRODUCIBLE; each++) {
        if (pycoll_is_word(text, pycoll_sums_name(each))) {
            settings->sums = each;
            return true;
        }
    }
    return false;
}

static bool read_threads(const char *text, pycoll_settings *settings) {
    char *end;
    long threads = strtol(text, &end, 10);
    settings->threads = threads > 0 && threads <= PYCOLL_MOST_THREADS ? (int)threads : 0;
    return settings->threads > 0 ? pycoll_is_word(end, "") : pycoll_is_word(text, "auto");
}

static const char *const transports[] = {"auto", "mpi", "utofu"};

static bool read_transport(const char *text, pycoll_settings *settings) {
    for (pycoll_transport_setting each = PYCOLL_OVER_EITHER; each <= PYCOLL_OVER_UTOFU; each++) {
        if (pycoll_is_word(text, transports[each])) {
            settings->transport = each;
            return true;
        }
    }
    return false;
}

typedef struct {
    const char *name, *variable;
    bool (*read)(const char *text, pycoll_settings *settings);
    const char *remedy;
} text_setting;

enum { TIMEOUT, ALGORITHM };

static const text_setting text_settings[] = {
    [TIMEOUT] = {"timeout", "PYCOLL_TIMEOUT", read_timeout,
                 "Give a positive number of seconds, or a time such as 10min or 1:30:00."},
    [ALGORITHM] = {"algorithm", "PYCOLL_ALGORITHM", read_algorithm,
                   "Use auto, ring, torus, swing or mpi."},
    {"sums", "PYCOLL_SUMS", read_sums, "Use accurate, narrow or reproducible."},
    {"threads", "PYCOLL_THREADS", read_threads, "Give a whole number from 1 to 64, or auto."},
    {"transport", "PYCOLL_TRANSPORT", read_transport, "Use auto, mpi or utofu."},
};

enum { TEXT_SETTINGS = sizeof text_settings / sizeof *text_settings };

/* Put the value of each of a blueprint's further settings in its place in `given`. */
static pycoll_status sort_given(const pycoll_blueprint *blueprint,
                                const char *given[TEXT_SETTINGS]) {
    for (size_t index = 0; index < blueprint->setting_count; index++) {
        const pycoll_setting *setting = &blueprint->settings[index];
        pycoll_text names = {0};
        int at = 0;
        for (; at < TEXT_SETTINGS && strcmp(setting->name, text_settings[at].name) != 0; at++)
            pycoll_append(&names, "%s%s", at ? ", " : "", text_settings[at].name);
        if (at == TEXT_SETTINGS)
            return pycoll_fail(PYCOLL_ERR_ARGUMENT, "the setting '%s' is unknown. Use one of %s.",
                               setting->name, names.chars);
        given[at] = setting->value;
    }
    return PYCOLL_OK;
}

/* A variable is only read if no argument overrides it, and no parent. */
static pycoll_status read_texts(const pycoll_blueprint *blueprint, pycoll_settings *settings) {
    const char *given[TEXT_SETTINGS] = {NULL};
    bool is_set[TEXT_SETTINGS] = {[TIMEOUT] = blueprint->options.timeout_s > 0,
                                  [ALGORITHM] = blueprint->options.algorithm != PYCOLL_AUTO};
    pycoll_status status = sort_given(blueprint, given);
    for (int at = 0; at < TEXT_SETTINGS && status == PYCOLL_OK; at++) {
        const text_setting *setting = &text_settings[at];
        const char *text = given[at];
        if (!text && !is_set[at] && !blueprint->parent)
            text = pycoll_variable(setting->variable);
        if (text && !setting->read(text, settings))
            status =
                pycoll_fail(PYCOLL_ERR_ARGUMENT, "%s is '%s'. %s",
                            given[at] ? setting->name : setting->variable, text, setting->remedy);
    }
    return status;
}

/* ---- The others ---- */

static pycoll_status blame_variable(const char *name, pycoll_status status) {
    return status == PYCOLL_OK ? status : pycoll_fail(status, "%s: %s", name, pycoll_last_error());
}

static pycoll_status read_variables(pycoll_engine *engine, const pycoll_blueprint *blueprint,
                                    pycoll_settings *settings) {
    const pycoll_options *options = &blueprint->options;
    const char *profile = pycoll_variable("PYCOLL_PROFILE");
    const char *topology = pycoll_variable("PYCOLL_TOPOLOGY");
    engine->warned_of_variable |= engine->host.world_rank != 0;
    pycoll_status status = pycoll_check_variables(&engine->warned_of_variable);
    if (status == PYCOLL_OK)
        status = pycoll_configure_log(engine, pycoll_variable("PYCOLL_LOG"));
    if (status == PYCOLL_OK && profile && !options->profile)
        status = blame_variable("PYCOLL_PROFILE", pycoll_machine_load(profile, &settings->machine));
    settings->guesses_machine = !profile && !options->profile;
    if (status == PYCOLL_OK && topology && !options->topology && !blueprint->topology) {
        status =
            blame_variable("PYCOLL_TOPOLOGY", pycoll_topology_parse(topology, &settings->parsed));
        settings->describes_world = true;
    }
    return status;
}

static void inherit(const pycoll_group *parent, pycoll_settings *settings) {
    settings->topology = parent->facts.topology;
    settings->machine = parent->facts.profile;
    settings->transport = parent->facts.transport;
    settings->timeout_s = parent->roster.timeout_s;
    settings->chunk_bytes = parent->facts.setup.chunk_bytes;
    settings->algorithm = parent->facts.algorithm;
    settings->sums = parent->facts.setup.sums;
    settings->threads = parent->workers.threads;
    settings->strict = parent->facts.setup.strict;
}

static pycoll_status read_options(const pycoll_options *options, pycoll_settings *settings) {
    if (!(options->timeout_s >= 0) || options->algorithm > PYCOLL_MPI)
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "timeout_s is %g and algorithm is %d. Pass a timeout of 0 or more, and "
                           "one of the algorithms of pycoll.h.",
                           options->timeout_s, options->algorithm);
    if (options->timeout_s > 0)
        settings->timeout_s = options->timeout_s;
    if (options->chunk_bytes > 0)
        settings->chunk_bytes = options->chunk_bytes;
    if (options->algorithm != PYCOLL_AUTO)
        settings->algorithm = options->algorithm;
    settings->strict |= options->strict;
    return PYCOLL_OK;
}

/* More threads than cores would only take turns. */
static int settle_threads(int wanted, int world_size) {
    int cores = wanted > 0 ? pycoll_allowed_cores() : pycoll_own_cores(world_size);
    int most = wanted > 0 ? wanted : MOST_DEFAULT_THREADS;
    return cores < most ? cores : most;
}

pycoll_status pycoll_read_settings(pycoll_engine *engine, const pycoll_blueprint *blueprint,
                                   pycoll_settings *settings) {
    const pycoll_options *options = &blueprint->options;
    *settings =
        (pycoll_settings){.timeout_s = DEFAULT_TIMEOUT_S, .aggregators = blueprint->aggregators};
    if (blueprint->parent)
        inherit(blueprint->parent, settings);
    else
        pycoll_machine_fugaku(&settings->machine);

    pycoll_status status = read_options(options, settings);
    if (status == PYCOLL_OK)
        status = read_texts(blueprint, settings);
    if (status == PYCOLL_OK && !blueprint->parent)
        status = read_variables(engine, blueprint, settings);
    if (status == PYCOLL_OK && options->profile)
        status = pycoll_machine_load(options->profile, &settings->machine);
    if (status == PYCOLL_OK && options->topology && !blueprint->topology)
        status = pycoll_topology_parse(options->topology, &settings->parsed);
    settings->threads = settle_threads(settings->threads, engine->host.world_size);
    if (blueprint->topology || settings->parsed)
        settings->topology = blueprint->topology ? blueprint->topology : settings->parsed;
    settings->topology_hash =
        blueprint->parent    ? blueprint->parent->id
        : settings->topology ? pycoll_topology_hash(settings->topology) + settings->describes_world
                             : 0;
    return status;
}

/* ---- Comparing them ---- */

PYCOLL_PRINTF(3, 4)
static void list(pycoll_setting_line *line, uint64_t hidden, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line->text, sizeof line->text, format, arguments);
    va_end(arguments);
    line->fingerprint = hidden ? hidden : pycoll_mix_text(0, line->text);
}

void pycoll_list_settings(const pycoll_settings *settings,
                          pycoll_setting_line lines[PYCOLL_COMPARED_SETTINGS]) {
    uint64_t machine = pycoll_machine_hash(&settings->machine);
    list(lines++, settings->topology_hash, "topology %.40s (fingerprint %08x)",
         settings->topology ? pycoll_topology_name(settings->topology) : "none",
         (unsigned)settings->topology_hash);
    list(lines++, machine, "a profile with fingerprint %08x", (unsigned)machine);
    list(lines++, 0, "algorithm=%s", pycoll_algorithm_name(settings->algorithm));
    list(lines++, 0, "transport=%s", transports[settings->transport]);
    list(lines++, 0, "sums=%s", pycoll_sums_name(settings->sums));
    list(lines++, 0, "timeout_s=%g", settings->timeout_s);
    list(lines++, 0, "chunk_bytes=%zu", settings->chunk_bytes);
    list(lines++, 0, "strict=%s", settings->strict ? "True" : "False");
    list(lines, 0, "%d aggregators", settings->aggregators);
}
