#include "common/log.h"

#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/outlet.h"
#include "common/pin.h"
#include "common/terminal.h"
#include "common/text.h"

#define YELLOW "\033[33m"
#define RED "\033[31m"
#define CYAN "\033[36m"
#define PLAIN "\033[0m"
#define CLEAR_LINE "\r\033[K"
/* Up, and down again: the cursor stays on the line, though mpirun may pass on only whole ones. */
#define STAY_ON_LINE "\033[A\n"

enum { LONGEST_LINE = 4096, NARROWEST_BAR = 5, WIDEST_BAR = 40, EARLY_BYTES = 1 << 16 };

static bool is_quiet;

static pthread_mutex_t file_lock = PTHREAD_MUTEX_INITIALIZER; /* It guards the next two. */
static FILE *file;
static char early[EARLY_BYTES]; /* What came before the file. */

void dp_log_set_quiet(bool quiet) {
    is_quiet = quiet;
}

bool dp_log_is_terminal(void) {
    return dp_terminal_columns() > 0;
}

bool dp_log_open_file(const char *path) {
    FILE *opened = fopen(dp_pinned(path).path, "ae");
    if (!opened)
        return false;
    pthread_mutex_lock(&file_lock);
    file = opened;
    fputs(early, file);
    fflush(file);
    pthread_mutex_unlock(&file_lock);
    return true;
}

static void keep(const char *prefix, const char *line) {
    char stamp[32];
    struct tm parts;
    time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &parts));
    pthread_mutex_lock(&file_lock);
    size_t used = strlen(early);
    if (file && fprintf(file, "%s %s%s\n", stamp, prefix, line) > 0)
        fflush(file);
    if (!file && used + sizeof stamp + LONGEST_LINE + strlen(prefix) < sizeof early)
        snprintf(early + used, sizeof early - used, "%s %s%s\n", stamp, prefix, line);
    pthread_mutex_unlock(&file_lock);
}

static void send_out(dp_text *text) {
    dp_outlet_write(DP_OUTLET_STDERR, text->data, text->length);
    free(text->data);
}

/* Any rank's message may land on the first one's status line. */
static void show(const char *colour, const char *prefix, const char *line) {
    bool is_coloured = *colour && dp_terminal_has_colour();
    dp_text out = {0};
    dp_text_add(&out, "%s%s%s%s%s\n", dp_log_is_terminal() ? CLEAR_LINE : "",
                is_coloured ? colour : "", prefix, is_coloured ? PLAIN : "", line);
    send_out(&out);
}

static void add_bar(dp_text *out, double share, int cells) {
    bool has_blocks = dp_terminal_has_utf8(), has_colour = dp_terminal_has_colour();
    int full = (int)(fmin(fmax(share, 0), 1) * cells);
    dp_text_add(out, "%s", has_colour ? CYAN : "");
    for (int i = 0; i < cells; i++)
        dp_text_add(out, "%s",
                    i < full ? (has_blocks ? "\u2588" : "#") : (has_blocks ? "\u2591" : "-"));
    dp_text_add(out, "%s ", has_colour ? PLAIN : "");
}

/* Without the fields that do not fit, which two spaces part. */
static int length_within(const char *line, int room) {
    int length = room;
    if ((int)strlen(line) <= room)
        return room;
    while (length > 0 && !dp_starts_with(line + length, "  "))
        length--;
    return length > room / 2 ? length : room;
}

/* A line that wrapped could not be replaced. */
static void show_status(double share, const char *line) {
    int room = dp_terminal_columns() - 1,
        cells = (int)dp_min(room - 1 - (int)strlen(line), WIDEST_BAR);
    dp_text out = {0};
    dp_text_add(&out, CLEAR_LINE);
    if (!isnan(share) && cells >= NARROWEST_BAR)
        add_bar(&out, share, cells);
    dp_text_add(&out, "%.*s" STAY_ON_LINE, length_within(line, room), line);
    send_out(&out);
}

static void emit(bool is_shown, const char *colour, const char *prefix, const char *line) {
    keep(prefix, line);
    if (is_shown)
        show(colour, prefix, line);
}

static void emit_status(double share, const char *line) {
    if (!dp_log_is_terminal())
        emit(!is_quiet, "", "", line);
    else if (!is_quiet)
        show_status(share, line);
}

#define FORMAT_INTO(line, format)                                                                  \
    char line[LONGEST_LINE];                                                                       \
    va_list args;                                                                                  \
    va_start(args, format);                                                                        \
    vsnprintf(line, sizeof(line), format, args);                                                   \
    va_end(args);                                                                                  \
    dp_make_printable(line)

void dp_log_info(const char *format, ...) {
    FORMAT_INTO(line, format);
    emit(!is_quiet, "", "", line);
}

void dp_log_warning(const char *format, ...) {
    FORMAT_INTO(line, format);
    emit(true, YELLOW, "dptrain: warning: ", line);
}

void dp_log_error(const char *format, ...) {
    FORMAT_INTO(line, format);
    emit(true, RED, "dptrain: error: ", line);
}

void dp_log_detail(const char *format, ...) {
    FORMAT_INTO(line, format);
    emit(false, "", "", line);
}

void dp_log_status(const char *format, ...) {
    FORMAT_INTO(line, format);
    emit_status(NAN, line);
}

void dp_log_bar(double share, const char *format, ...) {
    FORMAT_INTO(line, format);
    emit_status(share, line);
}
