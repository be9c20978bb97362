/* The one grammar of numbers, sizes and times, for flags, variables and files alike.
 *
 * Each pycoll_read_*() reads all `length` characters, ignores case and surrounding blanks, and
 * returns NaN for anything else. The locale has no effect. */
#ifndef PYCOLL_UNITS_H
#define PYCOLL_UNITS_H

#include <stdbool.h>
#include <stddef.h>

/* "12", "-0.5" or "2.5e-6". */
double pycoll_read_number(const char *text, size_t length);

/* "1048576", "1e6", "4k" or "1.6 GiB". `k` and `KiB` are 1,024 bytes, and `kB` is 1,000; likewise
 * M, G and T. A fraction needs such a prefix, and is rounded to whole bytes. Below 2^60. */
double pycoll_read_bytes(const char *text, size_t length);

/* "90s", "1.5h", "1h30m", "2 days", "1:30:00" or "2-12:00:00". A number alone is seconds. "1:30" is
 * refused, because schedulers disagree on it. */
double pycoll_read_seconds(const char *text, size_t length);

/* Whether `text` is `word`, in any case and with any blanks around it. */
bool pycoll_is_word(const char *text, const char *word);

#endif
