#include "support/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local pycoll_text last_error;
static _Thread_local pycoll_culprits last_culprits;

static void append(pycoll_text *text, const char *format, va_list arguments) {
    size_t room = sizeof text->chars - text->length;
    int wanted = vsnprintf(text->chars + text->length, room, format, arguments);
    if (wanted > 0)
        text->length += (size_t)wanted < room ? (size_t)wanted : room - 1;
}

void pycoll_append(pycoll_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(text, format, arguments);
    va_end(arguments);
}

void pycoll_set_error(const char *format, ...) {
    pycoll_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    append(&text, format, arguments);
    va_end(arguments);
    last_error = text;
    last_culprits.count = 0;
}

pycoll_culprits pycoll_blame(int rank, int other) {
    return (pycoll_culprits){1 + (rank != other),
                             {rank < other ? rank : other, rank < other ? other : rank}};
}

void pycoll_set_culprits(const pycoll_culprits *culprits) {
    last_culprits = *culprits;
}

size_t pycoll_last_ranks(const int **ranks) {
    *ranks = last_culprits.rank;
    return (size_t)last_culprits.count;
}

const char *pycoll_last_error(void) {
    return last_error.chars;
}

void pycoll_log(const char *format, ...) {
    pycoll_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    append(&text, format, arguments);
    va_end(arguments);
    /* One write, so that the lines of different ranks do not mix. */
    (void)fprintf(stderr, "pycoll: %s\n", text.chars);
}
