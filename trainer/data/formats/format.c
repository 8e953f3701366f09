#include "trainer/data/formats/format.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

static bool ends_in(const char *name, size_t length, const char *ending) {
    size_t count = strlen(ending);
    return length >= count && strncasecmp(name + length - count, ending, count) == 0;
}

bool dp_has_extension(const char *name, const char *extension) {
    size_t length = strlen(name);
    return ends_in(name, length - (ends_in(name, length, ".gz") ? 3 : 0), extension);
}

dp_status dp_blame_line(const dp_data_file *file, int64_t line, dp_status status, dp_error *err) {
    if (status != DP_OK)
        dp_error_prefix(err, "%s:%" PRId64, file->name, line);
    return status;
}
