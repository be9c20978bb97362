/* Cutting text that people wrote into lines, fields and numbers. Independent of the locale. */
#ifndef PYCOLL_FIELDS_H
#define PYCOLL_FIELDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* Part of a string. */
typedef struct {
    const char *chars;
    size_t length;
} pycoll_span;

pycoll_span pycoll_span_of(const char *string);

/* Without the blanks at both ends. */
pycoll_span pycoll_span_trim(pycoll_span span);

/* Without those blanks, and without a pair of quotes round it. */
pycoll_span pycoll_span_unquote(pycoll_span span);

/* Whether `span` is the lower-case `word`, in either case. */
bool pycoll_span_is(pycoll_span span, const char *word);

/* Move what precedes the first of `marks` from `*rest` to `*head`, and drop that mark. If there is
 * none, return false and change nothing. */
bool pycoll_span_cut(pycoll_span *rest, const char *marks, pycoll_span *head);

/* Read a whole number, also as NumPy writes one: "12", "-12", "12.0" or "1.20e+01". One too large
 * becomes INT_MAX or -INT_MAX. */
bool pycoll_span_integer(pycoll_span span, int *value);

/* Whether `span` is what a spreadsheet shows for a failed formula, in any language, as "#N/A",
 * "#REF!" and "#WERT!" are, or for a number that is too wide for its column. */
bool pycoll_span_is_error(pycoll_span span);

/* How much of `span` a message quotes, for "%.*s". */
int pycoll_span_shown(pycoll_span span);

enum { PYCOLL_MAX_FIELDS = 64, PYCOLL_LINE_BYTES = 4096 };

typedef struct {
    int count; /* those beyond PYCOLL_MAX_FIELDS are dropped */
    pycoll_span field[PYCOLL_MAX_FIELDS];
} pycoll_fields;

/* Split at each `separator` outside quotes, or at runs of blanks if that is a space. Fields lose
 * their quotes and outer blanks. A "#" that starts a field starts a comment, unless that field
 * is a spreadsheet's error in one of the first `columns`. */
void pycoll_split(pycoll_span line, char separator, int columns, pycoll_fields *fields);

/* Reads UTF-8 or, after its byte-order mark, UTF-16, with any line ending. */
typedef struct {
    FILE *file;
    int number;     /* of the line last read, from 1 */
    int wide;       /* 0, or the first byte of a UTF-16 byte-order mark */
    bool after_cr;  /* the last line ended in a carriage return */
    bool malformed; /* reading stopped at a zero byte or an overlong line */
    char chars[PYCOLL_LINE_BYTES];
} pycoll_lines;

/* Read the next line, without outer blanks. It lasts until the next call. */
bool pycoll_next_line(pycoll_lines *lines, pycoll_span *line);

#endif
