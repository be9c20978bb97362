#include "group/variables.h"

#include "support/report.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NAME_BYTES = 24 };

static const char PREFIX[] = "PYCOLL_";
static const char known[][NAME_BYTES] = {"TOPOLOGY", "ALGORITHM", "TIMEOUT",
                                         "THREADS",  "TRANSPORT", "SUMS",
                                         "PROFILE",  "LOG",       "PRELOAD_MIN_BYTES"};

const char *pycoll_variable(const char *name) {
    const char *value = getenv(name);
    return value && strspn(value, " \t") < strlen(value) ? value : NULL;
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* The edits, in any case, between `name` and the first `length` characters of `text`. */
static size_t edit_distance(const char *name, const char *text, size_t length) {
    size_t row[NAME_BYTES], size = strlen(name);
    for (size_t column = 0; column < NAME_BYTES; column++)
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

static pycoll_status check_name(const char *entry, bool *warned) {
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
    if (!*warned) {
        pycoll_text names = {0};
        for (size_t at = 0; at < count; at++)
            pycoll_append(&names, "%s%s%s", at ? ", " : "", PREFIX, known[at]);
        pycoll_log("the variable %.*s is unknown, and has no effect. The known ones are %s.", shown,
                   entry, names.chars);
    }
    *warned = true;
    return PYCOLL_OK;
}

pycoll_status pycoll_check_variables(bool *warned) {
    pycoll_status status = PYCOLL_OK;
    for (char **entry = environ; *entry && status == PYCOLL_OK; entry++)
        if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) == 0)
            status = check_name(*entry, warned);
    return status;
}
