/* One line of JSON Lines, as people's tools write them. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* Gives an object, which the caller releases, or NULL for a blank line. It may change `line`. */
dp_status dp_json_line_parse(char *line, size_t length, json_t **out, dp_error *err);
/* Refuses a line, or the start of one, that is longer than a record may be. */
dp_status dp_json_line_check_length(const char *line, size_t length, dp_error *err);
