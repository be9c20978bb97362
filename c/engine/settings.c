#include "engine/settings.h"

#include "engine/state.h"
#include "topology/fields.h"

#include <ctype.h>
#include <locale.h>
#include <unistd.h>

static const double DEFAULT_TIMEOUT_S = 30 * 60;
static const char PREFIX[] = "PYCOLL_";
static const char *const known[] = {"TOPOLOGY", "ALGORITHM", "TIMEOUT",
                                    "PROFILE",  "LOG",       "PRELOAD_MIN_BYTES"};

enum { LONGEST_NAME = 16 };

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* The edits, in any case, between `name` and the first `length` characters of `text`. */
static size_t edit_distance(const char *name, const char *text, size_t length) {
    size_t row[LONGEST_NAME + 1], size = strlen(name);
    for (size_t column = 0; column <= LONGEST_NAME; column++)
        row[column] = column;
    for (size_t line = 0; line < length; line++) {
        size_t diagonal = row[0]++;
        for (size_t column = 1; column <= size; column++) {
            size_t replaced = diagonal + (name[column - 1] != toupper((unsigned char)text[line]));
            diagonal = row[column];
            row[column] = least(replaced, least(row[column], row[column - 1]) + 1);
        }
    }
    return row[size];
}

/* A near miss is an error. Anything else may belong to the user's own scripts, so it only warns. */
static pycoll_status check_name(const char *entry) {
    static bool warned;
    const char *name = entry + strlen(PREFIX);
    size_t length = strcspn(name, "="), count = sizeof known / sizeof *known;
    int shown = (int)(strlen(PREFIX) + length);

    for (size_t at = 0; at < count; at++)
        if (length == strlen(known[at]) && strncmp(name, known[at], length) == 0 &&
            strncmp(entry, PREFIX, strlen(PREFIX)) == 0)
            return PYCOLL_OK;
    for (size_t at = 0; at < count; at++) {
        size_t size = strlen(known[at]);
        bool shortened_or_extended = length >= 3 && length <= size + 8 &&
                                     strncasecmp(name, known[at], least(length, size)) == 0;
        if (shortened_or_extended || edit_distance(known[at], name, length) <= size / 3)
            return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                               "the variable %.*s is unknown. Did you mean %s%s?", shown, entry,
                               PREFIX, known[at]);
    }
    if (!warned && pycoll_abi.world_rank == 0) {
        pycoll_text names = {0};
        for (size_t at = 0; at < count; at++)
            pycoll_append(&names, "%s%s%s", at ? ", " : "", PREFIX, known[at]);
        pycoll_log("the variable %.*s is unknown, and has no effect. The known ones are %s.", shown,
                   entry, names.chars);
    }
    warned = true;
    return PYCOLL_OK;
}

static pycoll_status check_names(void) {
    pycoll_status status = PYCOLL_OK;
    for (char **entry = environ; *entry && status == PYCOLL_OK; entry++)
        if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) == 0)
            status = check_name(*entry);
    return status;
}

/* An empty variable counts as unset. */
static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && strspn(value, " \t") < strlen(value) ? value : NULL;
}

static pycoll_status blame_variable(const char *name, pycoll_status status) {
    return status == PYCOLL_OK ? status : pycoll_fail(status, "%s: %s", name, pycoll_last_error());
}

static pycoll_status read_timeout(double *timeout_s) {
    const char *text = variable("PYCOLL_TIMEOUT");
    if (!text)
        return PYCOLL_OK;
    char *end;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    double seconds = plain ? strtod_l(text, &end, plain) : strtod(text, &end);
    if (plain)
        freelocale(plain);
    if (end[strspn(end, " \t\r")] || !(seconds > 0))
        return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                           "PYCOLL_TIMEOUT is '%s'. Give a positive number of seconds with no "
                           "unit, such as 600 or 2.5.",
                           text);
    *timeout_s = seconds;
    return PYCOLL_OK;
}

static pycoll_status read_algorithm(pycoll_algorithm *algorithm) {
    const char *text = variable("PYCOLL_ALGORITHM");
    if (!text)
        return PYCOLL_OK;
    for (pycoll_algorithm each = PYCOLL_AUTO; each <= PYCOLL_MPI; each++) {
        if (pycoll_span_is(pycoll_span_trim(pycoll_span_of(text)), pycoll_algorithm_name(each))) {
            *algorithm = each;
            return PYCOLL_OK;
        }
    }
    return pycoll_fail(PYCOLL_ERR_ARGUMENT,
                       "PYCOLL_ALGORITHM is '%s'. Use auto, ring, torus, swing or mpi.", text);
}

/* Only the variables that no argument overrides. */
static pycoll_status read_variables(const pycoll_blueprint *blueprint, pycoll_settings *settings) {
    const pycoll_options *options = &blueprint->options;
    const char *profile = variable("PYCOLL_PROFILE"), *topology = variable("PYCOLL_TOPOLOGY");
    pycoll_status status = options->timeout_s > 0 ? PYCOLL_OK : read_timeout(&settings->timeout_s);
    if (status == PYCOLL_OK)
        status = check_names();
    if (status == PYCOLL_OK)
        status = pycoll_configure_log(variable("PYCOLL_LOG"));
    if (status == PYCOLL_OK && options->algorithm == PYCOLL_AUTO)
        status = read_algorithm(&settings->algorithm);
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

pycoll_status pycoll_read_settings(const pycoll_blueprint *blueprint, pycoll_settings *settings) {
    const pycoll_options *options = &blueprint->options;
    const pycoll_group *parent = blueprint->parent;
    pycoll_status status = PYCOLL_OK;

    *settings = (pycoll_settings){.timeout_s = DEFAULT_TIMEOUT_S};
    if (parent) {
        *settings = (pycoll_settings){.topology = parent->topology,
                                      .machine = parent->setup.machine,
                                      .timeout_s = parent->timeout_s,
                                      .chunk_bytes = parent->setup.chunk_bytes,
                                      .algorithm = parent->algorithm,
                                      .strict = parent->setup.strict};
    } else {
        pycoll_machine_fugaku(&settings->machine);
        status = read_variables(blueprint, settings);
    }
    if (options->timeout_s > 0)
        settings->timeout_s = options->timeout_s;
    if (options->chunk_bytes > 0)
        settings->chunk_bytes = options->chunk_bytes;
    if (options->algorithm != PYCOLL_AUTO)
        settings->algorithm = options->algorithm;
    settings->strict |= options->strict;

    if (status == PYCOLL_OK && (!(options->timeout_s >= 0) || options->algorithm > PYCOLL_MPI))
        status =
            pycoll_fail(PYCOLL_ERR_ARGUMENT,
                        "timeout_s is %g and algorithm is %d. Pass a timeout of 0 or more, and "
                        "one of the algorithms of pycoll.h.",
                        options->timeout_s, options->algorithm);
    if (status == PYCOLL_OK && options->profile)
        status = pycoll_machine_load(options->profile, &settings->machine);
    if (status == PYCOLL_OK && options->topology && !blueprint->topology)
        status = pycoll_topology_parse(options->topology, &settings->parsed);
    if (blueprint->topology || settings->parsed)
        settings->topology = blueprint->topology ? blueprint->topology : settings->parsed;
    return status;
}
