/* Reading metrics.jsonl, from which all other reports are made. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "common/error.h"

/* Starts zeroed. */
typedef struct {
    FILE *file;
    int64_t offset, next_offset; /* Of the line at hand, and of what follows it. */
    char *text;
    size_t capacity;
    json_t *event;
    int64_t passed_over;
} dp_lines;

/* False, with errno set, on failure. */
bool dp_lines_open(dp_lines *lines, const char *run_dir);
void dp_lines_close(dp_lines *lines);
void dp_lines_seek(dp_lines *lines, int64_t offset);
/* To the start of the line that ends there. */
void dp_lines_seek_line_before(dp_lines *lines, int64_t offset);
/* Passes over what is not JSON. False if no further line is whole yet. */
bool dp_lines_next(dp_lines *lines);

bool dp_event_is(const json_t *event, const char *kind);
/* NaN if there is none. */
double dp_field(const json_t *event, const char *name);
/* 0 if there is none. */
double dp_amount(const json_t *event, const char *name);
/* "" if there is none. */
const char *dp_word(const json_t *event, const char *name);
