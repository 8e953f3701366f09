/* Results on stdout. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "common/error.h"

/* NCCL logs on stdout. After this, what is printed there goes to stderr, and only dp_output and the
 * functions below reach the real one. */
void dp_output_reserve(void);
FILE *dp_output(void);

/* JSON takes only UTF-8, which a path or a variable need not be. NULL gives null. */
json_t *dp_json_text(const char *text);
/* A number that is not finite gives null. */
json_t *dp_json_number(double value);
/* Prints the value on one line, and releases it. */
void dp_print_json(json_t *value);
/* Fails if anything that was printed could not be written. */
dp_status dp_output_flush(dp_error *err);
