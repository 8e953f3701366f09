#include "launcher/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

static FILE *reserved;

void dp_output_reserve(void) {
    fflush(stdout);
    int copy = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    reserved = copy < 0 ? NULL : fdopen(copy, "w");
    if (reserved)
        dup2(STDERR_FILENO, STDOUT_FILENO);
}

FILE *dp_output(void) {
    return reserved ? reserved : stdout;
}

json_t *dp_json_text(const char *text) {
    json_t *string = text ? json_string(text) : json_null();
    if (string)
        return string;
    char *ascii = dp_copy(text);
    for (char *c = ascii; *c; c++)
        *c = (char)((unsigned char)*c < 0x80 ? *c : '?');
    string = json_string(ascii);
    free(ascii);
    return string;
}

json_t *dp_json_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

void dp_print_json(json_t *value) {
    json_dumpf(value, dp_output(), JSON_COMPACT | JSON_REAL_PRECISION(9));
    fputc('\n', dp_output());
    json_decref(value);
}

dp_status dp_output_flush(dp_error *err) {
    if (fflush(dp_output()) == 0 && !ferror(dp_output()))
        return DP_OK;
    return dp_fail(err, DP_FAULT, "cannot write the output: %s", strerror(errno));
}
