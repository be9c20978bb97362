#include "topology/fields.h"

#include <limits.h>
#include <string.h>

enum { SHOWN_BYTES = 80, NO_BREAK_SPACE = 0xa0, BYTE_ORDER_MARK = 0xfeff };

static bool is_blank(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

pycoll_span pycoll_span_of(const char *string) {
    return (pycoll_span){string, strlen(string)};
}

pycoll_span pycoll_span_trim(pycoll_span span) {
    while (span.length && is_blank(span.chars[0]))
        span = (pycoll_span){span.chars + 1, span.length - 1};
    while (span.length && is_blank(span.chars[span.length - 1]))
        span.length--;
    return span;
}

bool pycoll_span_is(pycoll_span span, const char *word) {
    if (span.length != strlen(word))
        return false;
    for (size_t i = 0; i < span.length; i++) {
        char c = span.chars[i];
        if ((c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != word[i])
            return false;
    }
    return true;
}

bool pycoll_span_cut(pycoll_span *rest, const char *marks, pycoll_span *head) {
    pycoll_span whole = *rest;
    for (size_t i = 0; i < whole.length; i++)
        if (strchr(marks, whole.chars[i])) {
            *rest = (pycoll_span){whole.chars + i + 1, whole.length - i - 1};
            *head = (pycoll_span){whole.chars, i};
            return true;
        }
    return false;
}

static int append_digit(int number, int digit) {
    return number >= INT_MAX / 10 ? INT_MAX : 10 * number + digit;
}

static bool read_digits(pycoll_span span, int *value) {
    *value = 0;
    for (size_t i = 0; i < span.length; i++) {
        if (!is_digit(span.chars[i]))
            return false;
        *value = append_digit(*value, span.chars[i] - '0');
    }
    return span.length > 0;
}

static pycoll_span without(pycoll_span span, char first) {
    bool found = span.length && span.chars[0] == first;
    return found ? (pycoll_span){span.chars + 1, span.length - 1} : span;
}

bool pycoll_span_integer(pycoll_span span, int *value) {
    const int most_digits = 10;
    bool negative = span.length && span.chars[0] == '-';
    pycoll_span rest = without(span, negative ? '-' : '+');
    pycoll_span whole = rest;
    int shift = 0;
    if (pycoll_span_cut(&rest, "eE", &whole) && !read_digits(without(rest, '+'), &shift))
        return false;
    pycoll_span fraction = whole;
    if (!pycoll_span_cut(&fraction, ".", &whole))
        fraction.length = 0;
    if (!read_digits(whole, value) || shift > most_digits)
        return false;
    for (size_t i = 0; i < fraction.length || i < (size_t)shift; i++) {
        int digit = i < fraction.length ? fraction.chars[i] - '0' : 0;
        if (digit < 0 || digit > (i < (size_t)shift ? 9 : 0))
            return false;
        if (i < (size_t)shift)
            *value = append_digit(*value, digit);
    }
    *value = negative ? -*value : *value;
    return true;
}

bool pycoll_span_is_error(pycoll_span span) {
    if (span.length < 3 || span.chars[0] != '#' || is_digit(span.chars[1]))
        return false;
    bool marked = pycoll_span_is(span, "#nv"), only_hashes = true;
    for (size_t i = 1; i < span.length; i++) {
        char c = span.chars[i];
        if (is_blank(c) || (c >= 'a' && c <= 'z'))
            return false;
        marked |= c == '!' || c == '?' || c == '/';
        only_hashes &= c == '#';
    }
    return marked || only_hashes;
}

int pycoll_span_shown(pycoll_span span) {
    return span.length < SHOWN_BYTES ? (int)span.length : SHOWN_BYTES;
}

pycoll_span pycoll_span_unquote(pycoll_span span) {
    span = pycoll_span_trim(span);
    if (span.length >= 2 && (span.chars[0] == '"' || span.chars[0] == '\'') &&
        span.chars[span.length - 1] == span.chars[0])
        return pycoll_span_trim((pycoll_span){span.chars + 1, span.length - 2});
    return span;
}

/* Whether the "#" at `at` starts a comment, and not a spreadsheet's error. */
static bool starts_comment(const char *at, const char *end, char separator) {
    const char *after = at;
    while (after < end && *after != separator && !(separator == ' ' && is_blank(*after)))
        after++;
    return !pycoll_span_is_error(pycoll_span_trim((pycoll_span){at, (size_t)(after - at)}));
}

void pycoll_split(pycoll_span line, char separator, int columns, pycoll_fields *fields) {
    const char *at = line.chars;
    const char *end = at + line.length;
    bool by_blanks = separator == ' ';
    for (fields->count = 0; fields->count < PYCOLL_MAX_FIELDS; at++) {
        while (at < end && is_blank(*at) && (by_blanks || *at != separator))
            at++;
        if (at < end && *at == '#' &&
            (fields->count >= columns || starts_comment(at, end, separator)))
            return;
        const char *start = at;
        for (bool quoted = false; at < end; at++) {
            quoted ^= *at == '"';
            if (!quoted && at > start && *at == '#' && is_blank(at[-1]))
                end = at;
            if (at == end || (!quoted && (by_blanks ? is_blank(*at) : *at == separator)))
                break;
        }
        fields->field[fields->count++] =
            pycoll_span_unquote((pycoll_span){start, (size_t)(at - start)});
        if (at == end)
            return;
    }
}

/* The next byte, or UTF-16 unit. Only ASCII has a meaning, so other units need not survive. */
static int next_char(pycoll_lines *lines) {
    int first = getc(lines->file);
    if (!lines->wide || first == EOF)
        return first;
    int second = getc(lines->file);
    if (second == EOF)
        return EOF;
    int unit = lines->wide == 0xff ? second << 8 | first : first << 8 | second;
    if (unit == NO_BREAK_SPACE || unit == BYTE_ORDER_MARK)
        return ' ';
    return unit < 0x80 ? unit : '?';
}

/* Turn a UTF-8 byte-order mark, no-break space or ideographic space that ends `chars` into a
 * space, and return the new length. */
static size_t fold_blank(char *chars, size_t length) {
    static const char *const blanks[] = {"\xef\xbb\xbf", "\xc2\xa0", "\xe3\x80\x80"};
    for (size_t i = 0; i < sizeof blanks / sizeof *blanks; i++) {
        size_t bytes = strlen(blanks[i]);
        if (length >= bytes && !memcmp(chars + length - bytes, blanks[i], bytes)) {
            chars[length - bytes] = ' ';
            return length - bytes + 1;
        }
    }
    return length;
}

bool pycoll_next_line(pycoll_lines *lines, pycoll_span *line) {
    int c = next_char(lines);
    if (lines->number == 0 && (c == 0xff || c == 0xfe) && getc(lines->file) == (c ^ 1)) {
        lines->wide = c;
        c = next_char(lines);
    }
    if (lines->after_cr && c == '\n')
        c = next_char(lines);
    if (c == EOF)
        return false;
    lines->number += lines->number < INT_MAX;
    size_t length = 0;
    for (; c != EOF && c != '\n' && c != '\r'; c = next_char(lines)) {
        if (c == 0 || length == sizeof lines->chars) {
            lines->malformed = true;
            return false;
        }
        lines->chars[length++] = (char)c;
        if (c >= 0x80)
            length = fold_blank(lines->chars, length);
    }
    lines->after_cr = c == '\r';
    *line = pycoll_span_trim((pycoll_span){lines->chars, length});
    return true;
}
