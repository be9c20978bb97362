/* The syntax of coordinate files: a table under a header, or a rank map of "(x,y,z)" lines. */
#include "topology/table.h"

#include "support/report.h"
#include "support/units.h"
#include "topology/fields.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RANK, X, Y, Z, A, B, C, LX, LY, LZ, COLUMNS };
enum { ABSENT = -1 };

static const char *const column_names[COLUMNS] = {"rank", "x", "y",  "z",  "a",
                                                  "b",    "c", "lx", "ly", "lz"};

#define SEPARATORS ",;|\t "
#define HEADERS "rank,x,y,z,a,b,c for Tofu coordinates, or rank,x,y,z for logical ones"

typedef struct {
    int line; /* 0 if there is no header */
    bool commented;
    char separator;
    int fields;
    int field_of[COLUMNS];
    int repeated;                 /* a column that is named twice, or ABSENT */
    char stray[sizeof "rank_id"]; /* an unknown name that may be a misspelt one */
} header;

typedef struct {
    pycoll_lines lines;
    header header;
    bool rank_map;
    struct {
        int line, fields;
    } numbers;        /* the last line of nothing but numbers that was taken for a title */
    int bad_map_line; /* the first comment or title that a rank map cannot skip, or 0 */
    int capacity;
    pycoll_table *table;
} reader;

#define fail_at(line, format, ...)                                                                 \
    pycoll_fail(PYCOLL_ERR_TOPOLOGY, "line %d: " format, line, __VA_ARGS__)

static int column_named(pycoll_span name) {
    for (int column = 0; column < COLUMNS; column++)
        if (pycoll_span_is(name, column_names[column]))
            return column;
    return ABSENT;
}

static int count_integers(const pycoll_fields *fields) {
    int count = 0, unused;
    for (int i = 0; i < fields->count; i++)
        count += pycoll_span_integer(fields->field[i], &unused);
    return count;
}

/* Whether a field stands where a whole number should: another number, or what programs write for a
 * value that they lack. A line with one is a faulty row, and must not pass for a title. */
static bool has_faulty_value(const pycoll_fields *fields) {
    static const char *const lacking[] = {"na", "n/a", "<na>", "nan", "null", "none"};
    for (const pycoll_span *field = fields->field; field < fields->field + fields->count; field++) {
        pycoll_span rest = *field, word = rest;
        bool faulty = pycoll_span_is_error(word) ||
                      !isnan(pycoll_read_number(word.chars, word.length)) ||
                      (pycoll_span_cut(&rest, ":", &word) && pycoll_span_is(word, "err"));
        for (size_t i = 0; i < sizeof lacking / sizeof *lacking; i++)
            faulty |= pycoll_span_is(*field, lacking[i]);
        if (faulty)
            return true;
    }
    return false;
}

/* Returns how many columns `line` names when split at `separator`. */
static int name_columns(pycoll_span line, char separator, header *found) {
    pycoll_fields fields;
    pycoll_split(line, separator, 0, &fields);
    *found = (header){.separator = separator, .fields = fields.count, .repeated = ABSENT};
    for (int column = 0; column < COLUMNS; column++)
        found->field_of[column] = ABSENT;
    int named = 0;
    pycoll_span unknown = {"", 0};
    pycoll_span axis_like = unknown;
    for (int i = 0; i < fields.count; i++) {
        pycoll_span name = fields.field[i];
        int column = column_named(name);
        if (column != ABSENT) {
            if (found->field_of[column] != ABSENT)
                found->repeated = column;
            found->field_of[column] = i;
            named++;
        } else if (name.length > 0) {
            unknown = name;
            if (name.length <= 2 && !pycoll_span_is(name, "id") && !pycoll_span_is(name, "ip"))
                axis_like = name;
        }
    }
    /* Ignoring a misspelt axis would merge nodes, and ignoring a misspelt rank would move them. */
    pycoll_span stray = found->field_of[RANK] == ABSENT ? unknown : axis_like;
    (void)snprintf(found->stray, sizeof found->stray, "%.*s", (int)stray.length, stray.chars);
    return count_integers(&fields) ? 0 : named;
}

static bool read_header(pycoll_span line, header *best) {
    int most = 0;
    for (const char *separator = SEPARATORS; *separator; separator++) {
        header found;
        int named = name_columns(line, *separator, &found);
        if (named > most && (named > 1 || found.fields == 1)) {
            most = named;
            *best = found;
        }
    }
    return most > 0;
}

/* How many of the three columns from `first` on are in use. */
static int axes_from(const header *h, int first) {
    int axes = PYCOLL_LOGICAL_AXES;
    while (axes > 0 && h->field_of[first + axes - 1] == ABSENT)
        axes--;
    return axes;
}

static int first_logical(const header *h) {
    return axes_from(h, A) || axes_from(h, LX) ? LX : X;
}

static pycoll_status adopt_header(const header *h, pycoll_table *table) {
    if (h->repeated != ABSENT)
        return fail_at(h->line, "column \"%s\" is named twice. Keep one.",
                       column_names[h->repeated]);
    if (h->stray[0])
        return fail_at(h->line, "column \"%s\" is unknown. Name the columns " HEADERS ".",
                       h->stray);
    int logical = first_logical(h);
    table->tofu = axes_from(h, A) || (logical == LX && axes_from(h, X));
    table->logical_axes = axes_from(h, logical);
    int needed = table->tofu || table->logical_axes ? table->logical_axes : 1;
    for (int column = X; column < COLUMNS; column++)
        if (h->field_of[column] == ABSENT &&
            ((table->tofu && column <= C) || (column >= logical && column < logical + needed)))
            return fail_at(h->line, "column \"%s\" is missing. Name the columns " HEADERS ".",
                           column_names[column]);
    return PYCOLL_OK;
}

static pycoll_status read_value(int line, pycoll_span field, int column, int limit, int *value) {
    if (!pycoll_span_integer(field, value))
        return fail_at(line, "%s is \"%.*s\". Write a whole number.", column_names[column],
                       pycoll_span_shown(field), field.chars);
    if (*value < 0 || *value >= limit)
        return fail_at(line, "%s is %.*s, which is out of range. The limit is 0 to %d.",
                       column_names[column], pycoll_span_shown(field), field.chars, limit - 1);
    return PYCOLL_OK;
}

static pycoll_status append(reader *r, pycoll_row row) {
    pycoll_table *table = r->table;
    if (table->count == PYCOLL_MAX_RANKS)
        return fail_at(row.line, "there are more ranks than the limit of %d. Use a smaller job.",
                       PYCOLL_MAX_RANKS);
    if (table->count == r->capacity) {
        r->capacity = r->capacity ? 2 * r->capacity : 256;
        pycoll_row *rows = realloc(table->rows, (size_t)r->capacity * sizeof *rows);
        if (!rows)
            return pycoll_out_of_memory("a coordinate file");
        table->rows = rows;
    }
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the count is never negative
    table->rows[table->count++] = row;
    return PYCOLL_OK;
}

static pycoll_status read_table_row(reader *r, pycoll_span line, pycoll_fields *fields) {
    const header *h = &r->header;
    pycoll_table *table = r->table;
    if (r->numbers.fields == h->fields)
        return fail_at(r->numbers.line, "this row is above the header on line %d. Move it below.",
                       h->line);
    pycoll_status status = table->count ? PYCOLL_OK : adopt_header(h, table);
    if (status != PYCOLL_OK)
        return status;
    pycoll_row row = {.line = r->lines.number, .rank = table->count};
    if (h->separator == '\t' && fields->count > h->fields) /* tabs that only align columns */
        pycoll_split(line, ' ', h->fields, fields);
    while (fields->count > h->fields && fields->count > 0 &&
           fields->field[fields->count - 1].length == 0)
        fields->count--;

    int value[COLUMNS] = {[RANK] = row.rank};
    for (int column = 0; column < COLUMNS && status == PYCOLL_OK; column++) {
        int field = h->field_of[column];
        if (field >= fields->count || fields->count > h->fields)
            return fail_at(row.line,
                           "\"%.*s\" has %d values, but the header on line %d has %d columns. "
                           "Give one value for each.",
                           pycoll_span_shown(line), line.chars, fields->count, h->line, h->fields);
        bool physical = table->tofu && column >= X && column <= C;
        int limit = physical ? pycoll_fugaku.extent[column - X] : PYCOLL_MAX_RANKS;
        if (field != ABSENT)
            status = read_value(row.line, fields->field[field], column, limit, &value[column]);
    }
    if (status != PYCOLL_OK)
        return status;
    row.rank = value[RANK];
    row.tofu_place = table->tofu ? pycoll_network_place(&pycoll_fugaku, &value[X]) : 0;
    memcpy(row.logical, &value[first_logical(h)], sizeof row.logical);
    return append(r, row);
}

static bool starts_rank_map(pycoll_span line) {
    pycoll_span rest = pycoll_span_trim((pycoll_span){line.chars + 1, line.length - 1});
    pycoll_fields first = {.count = 1, .field = {rest}};
    pycoll_span_cut(&rest, ",; \t)", &first.field[0]);
    return line.chars[0] == '(' && (count_integers(&first) || has_faulty_value(&first));
}

/* "(x)", "(x,y)" or "(x,y,z)", then perhaps a comment or launcher options such as "core=12". */
static pycoll_status read_rank_map_row(reader *r, pycoll_span line) {
    pycoll_table *table = r->table;
    pycoll_row row = {.line = r->lines.number, .rank = table->count};
    pycoll_span rest = {line.chars + 1, line.length - 1};
    pycoll_span inside;
    pycoll_fields fields = {0};
    if (line.chars[0] == '(' && pycoll_span_cut(&rest, ")", &inside)) {
        pycoll_span_cut(&rest, "#", &rest);
        for (const char *separator = ",; "; *separator && fields.count < 2; separator++)
            if (!memchr(rest.chars, '(', rest.length))
                pycoll_split(pycoll_span_trim(inside), *separator, PYCOLL_LOGICAL_AXES, &fields);
    }
    if (fields.count < 1 || fields.count > PYCOLL_LOGICAL_AXES)
        return fail_at(row.line,
                       "\"%.*s\" is not a line of a rank map. Write one (x), (x,y) or (x,y,z).",
                       pycoll_span_shown(line), line.chars);
    if (table->count && fields.count != table->logical_axes)
        return fail_at(row.line, "there are %d coordinates, but %d on line %d. Give equally many.",
                       fields.count, table->logical_axes, table->rows[0].line);
    table->logical_axes = fields.count;
    for (int axis = 0; axis < fields.count; axis++) {
        pycoll_status status = read_value(row.line, fields.field[axis], X + axis, PYCOLL_MAX_RANKS,
                                          &row.logical[axis]);
        if (status != PYCOLL_OK)
            return status;
    }
    return append(r, row);
}

/* Empty rows of a spreadsheet, rules under a header, and fences around pasted text. */
static bool is_filler(pycoll_span line) {
    for (size_t i = 0; i < line.length; i++)
        if (!strchr(",;|\t \"-=+:`", line.chars[i]))
            return false;
    return true;
}

/* Before the first row, the last line that looks like a header is the header; those above it are
 * titles. One in a comment counts only if there is no other. */
static bool take_header(reader *r, pycoll_span line, bool commented) {
    header found;
    while (commented && line.length && line.chars[0] == '#')
        line = (pycoll_span){line.chars + 1, line.length - 1};
    if (!read_header(line, &found))
        return false;
    if (r->table->count) /* as when each rank's output was concatenated */
        return !r->rank_map && !memcmp(found.field_of, r->header.field_of, sizeof found.field_of);
    if (!commented || !r->header.line || r->header.commented) {
        r->header = found;
        r->header.line = r->lines.number;
        r->header.commented = commented;
    }
    return true;
}

/* Coordinates with a slip in them, such as "0,1)", "[0,1]" or full-width brackets, have no letters
 * and some of a rank map's marks. */
static bool resembles_coordinates(pycoll_span line) {
    static const char wide_bracket[] = "\xef\xbc\x89";
    bool digit = false, bracket = memmem(line.chars, line.length, wide_bracket, 3), comma = false;
    for (const char *at = line.chars; at < line.chars + line.length; at++) {
        if ((*at >= 'a' && *at <= 'z') || (*at >= 'A' && *at <= 'Z'))
            return false;
        digit |= *at >= '0' && *at <= '9';
        bracket |= *at == ')' || *at == ']';
        comma |= *at == ',';
    }
    return digit + bracket + comma >= 2;
}

static void skip_title(reader *r, pycoll_span line) {
    if (!r->bad_map_line && resembles_coordinates(line))
        r->bad_map_line = r->lines.number;
    for (const char *separator = SEPARATORS; *separator; separator++) {
        pycoll_fields fields;
        pycoll_split(line, *separator, 0, &fields);
        if (fields.count > 1 && count_integers(&fields) == fields.count) {
            r->numbers.line = r->lines.number;
            r->numbers.fields = fields.count;
        }
    }
}

/* A line that starts with "#" is a comment, unless it is a row whose first cell is an error. A line
 * of nothing but "#" is a rule. */
static bool is_comment(const reader *r, pycoll_span line) {
    if (line.chars[0] != '#')
        return false;
    if (!r->header.line || r->rank_map)
        return true;
    pycoll_fields fields;
    pycoll_split(line, r->header.separator, r->header.fields, &fields);
    if (fields.count < r->header.fields)
        return true;
    return fields.field[0].chars[1] == '#' && !count_integers(&fields); /* as in "### Nodes" */
}

static pycoll_status read_line(reader *r, pycoll_span line) {
    if (is_filler(line))
        return PYCOLL_OK;
    bool commented = is_comment(r, line);
    if (commented && !r->bad_map_line && pycoll_span_is_error(line) && line.chars[1] != '#')
        r->bad_map_line = r->lines.number;
    if (commented) {
        take_header(r, line, true);
        return PYCOLL_OK;
    }
    bool started = r->table->count > 0;
    pycoll_span cell = pycoll_span_unquote(line); /* as a spreadsheet saves a rank map */
    if (r->rank_map || (!started && cell.length && starts_rank_map(cell))) {
        r->rank_map = true;
        return read_rank_map_row(r, cell.length ? cell : line);
    }
    if (!started && take_header(r, line, false))
        return PYCOLL_OK;
    if (!r->header.line) {
        skip_title(r, line);
        return PYCOLL_OK;
    }
    pycoll_fields fields;
    pycoll_split(line, r->header.separator, r->header.fields, &fields);
    bool is_row =
        count_integers(&fields) || (fields.count == r->header.fields && has_faulty_value(&fields));
    if (!is_row && (!started || take_header(r, line, false)))
        return PYCOLL_OK;
    return read_table_row(r, line, &fields);
}

static pycoll_status read_lines(reader *r) {
    pycoll_span line;
    while (pycoll_next_line(&r->lines, &line)) {
        pycoll_status status = read_line(r, line);
        if (status != PYCOLL_OK)
            return status;
    }
    if (ferror(r->lines.file))
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY, "%s. Give the path of a readable file.",
                           strerror(errno));
    if (r->lines.malformed)
        return fail_at(r->lines.number,
                       "this is not a line of text of at most %d bytes. Save the file as CSV.",
                       PYCOLL_LINE_BYTES);
    if (r->rank_map && r->bad_map_line)
        return fail_at(r->bad_map_line, "this is a spreadsheet's error, or mistyped. Write %s.",
                       "(x), (x,y) or (x,y,z), in plain digits and round brackets");
    if (r->table->count)
        return PYCOLL_OK;
    if (r->header.line)
        return fail_at(r->header.line, "no ranks follow the header. %s", "Add a row for each.");
    return pycoll_fail(PYCOLL_ERR_TOPOLOGY,
                       "%s. Start with the header " HEADERS ", or write one (x,y,z) for each rank.",
                       r->lines.number ? "no line is a header" : "the file is empty");
}

pycoll_status pycoll_table_read(const char *path, pycoll_table *table) {
    *table = (pycoll_table){0};
    reader r = {.lines.file = fopen(path, "rb"), .table = table};
    if (!r.lines.file)
        return pycoll_fail(PYCOLL_ERR_TOPOLOGY, "%s. Give the path of a readable file.",
                           strerror(errno));
    pycoll_status status = read_lines(&r);
    (void)fclose(r.lines.file);
    return status;
}
