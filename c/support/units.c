#include "support/units.h"

#include <locale.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_TEXT = 63, MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR, WEEK = 7 * DAY };

static const char DIGITS[] = "0123456789", BLANKS[] = " \t\r\n";

typedef struct {
    const char *names; /* each between blanks */
    double scale;
} unit;

static const unit size_units[] = {{" b byte bytes ", 1},  {" k ki kib ", 0x1p10},
                                  {" m mi mib ", 0x1p20}, {" g gi gib ", 0x1p30},
                                  {" t ti tib ", 0x1p40}, {" kb ", 1e3},
                                  {" mb ", 1e6},          {" gb ", 1e9},
                                  {" tb ", 1e12},         {NULL, NAN}};

/* From the longest to the shortest, which is the order in which a time lists them. */
static const unit time_units[] = {{" w week weeks ", WEEK},
                                  {" d day days ", DAY},
                                  {" h hr hrs hour hours ", HOUR},
                                  {" m min mins minute minutes ", MINUTE},
                                  {" s sec secs second seconds ", 1},
                                  {" ms ", 1e-3},
                                  {NULL, NAN}};

/* A terminated copy in lower case. It is empty, and so unreadable, if the text does not fit. */
static const char *lower_case(char copy[LONGEST_TEXT + 1], const char *text, size_t length) {
    if (length > LONGEST_TEXT || memchr(text, 0, length))
        length = 0;
    for (size_t at = 0; at < length; at++)
        copy[at] = (char)(text[at] >= 'A' && text[at] <= 'Z' ? text[at] - 'A' + 'a' : text[at]);
    copy[length] = 0;
    return copy + strspn(copy, BLANKS);
}

/* Each take_* reads one item, and moves `*rest` past it and the blanks that follow. */
static double take_number(const char **rest) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return NAN;
    char *end;
    double value = strtod_l(*rest, &end, plain);
    freelocale(plain);
    size_t length = (size_t)(end - *rest);
    /* strtod also reads "inf", "nan" and hexadecimal. */
    if (length == 0 || strspn(*rest, "0123456789.e+-") < length || isinf(value))
        return NAN;
    *rest = end + strspn(end, BLANKS);
    return value;
}

/* The first of `units` that has this name, or else their last entry, whose scale is NaN. */
static const unit *take_unit(const char **rest, const unit *units) {
    char word[LONGEST_TEXT + 3] = " ";
    size_t length = strspn(*rest, "abcdefghijklmnopqrstuvwxyz");
    memcpy(word + 1, *rest, length);
    word[length + 1] = ' ';
    *rest += length + strspn(*rest + length, BLANKS);
    while (units->names && !strstr(units->names, word))
        units++;
    return units;
}

/* A field of a clock, and the character that ends it. */
static double take_field(const char **rest, double limit, char end) {
    size_t length = strspn(*rest, DIGITS);
    double value = 0;
    for (size_t at = 0; at < length; at++)
        value = value * 10 + ((*rest)[at] - '0');
    *rest += length;
    if (length == 0 || value >= limit || (end && **rest != end))
        return NAN;
    *rest += end ? 1 : strspn(*rest, BLANKS);
    return value;
}

static double read_clock(const char *rest) {
    double seconds = strchr(rest, '-') ? take_field(&rest, INFINITY, '-') * DAY : 0;
    seconds += take_field(&rest, INFINITY, ':') * HOUR;
    seconds += take_field(&rest, 60, ':') * MINUTE;
    seconds += take_field(&rest, 60, 0);
    return *rest ? NAN : seconds;
}

double pycoll_read_number(const char *text, size_t length) {
    char copy[LONGEST_TEXT + 1];
    const char *rest = lower_case(copy, text, length);
    double value = take_number(&rest);
    return *rest ? NAN : value;
}

double pycoll_read_bytes(const char *text, size_t length) {
    char copy[LONGEST_TEXT + 1];
    const char *rest = lower_case(copy, text, length);
    double number = take_number(&rest);
    double scale = *rest ? take_unit(&rest, size_units)->scale : 1;
    double bytes = scale > 1 ? round(number * scale) : number * scale;
    return !*rest && number >= 0 && bytes < 0x1p60 && bytes == floor(bytes) ? bytes : NAN;
}

double pycoll_read_seconds(const char *text, size_t length) {
    char copy[LONGEST_TEXT + 1];
    const char *rest = lower_case(copy, text, length);
    if (strchr(rest, ':'))
        return read_clock(rest);
    double seconds = 0;
    const unit *units = time_units;
    do {
        double number = take_number(&rest);
        if (!(number >= 0))
            return NAN;
        if (!*rest && units == time_units)
            return number;
        units = take_unit(&rest, units);
        if (!units->names)
            return NAN;
        seconds += number * units++->scale;
    } while (*rest);
    return isinf(seconds) ? NAN : seconds;
}

bool pycoll_is_word(const char *text, const char *word) {
    size_t length = strlen(word);
    text += strspn(text, BLANKS);
    return strncasecmp(text, word, length) == 0 && !text[length + strspn(text + length, BLANKS)];
}
