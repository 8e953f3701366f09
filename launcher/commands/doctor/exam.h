/* One rank's look at its machine: what the checks go by, and what they have found. */
#pragma once

#include <jansson.h>

#include "launcher/config/config.h"

typedef enum {
    DP_FINE,
    DP_WARNING, /* Training would be slower, or at risk. */
    DP_ERROR,   /* It could not start. */
} dp_level;

typedef struct {
    const char *root; /* Where /dev, /proc and /sys are; "" but in tests. */
    const dp_config *config;
    dp_nccl_settings settings; /* The settings in force. */
    /* The job: this one under mpirun, and else the one that dptrain launch would start. */
    int local_ranks;
    bool spans_nodes, has_gpus, uses_nccl;
    json_t *findings; /* Objects with "check", "level", "message" and "fix". */
} dp_exam;

const char *dp_level_name(dp_level level);

/* `fix` is NULL for DP_FINE, and only then. */
void dp_exam_add(dp_exam *exam, const char *check, dp_level level, const char *fix,
                 const char *format, ...) DP_PRINTF(5);
/* Adds a message that may end with its own advice, after a semicolon or a full stop. */
void dp_exam_add_advised(dp_exam *exam, const char *check, dp_level level, const char *otherwise,
                         const char *message);

bool dp_exam_has_error(const dp_exam *exam);

/* The value in force, or NULL if it is unset or empty. */
const char *dp_exam_setting(const dp_exam *exam, const char *name);
/* Whether NCCL reads it as a number other than 0. */
bool dp_exam_is_on(const dp_exam *exam, const char *name);
/* Whether one of NCCL's lists, such as "^docker,lo" or "=mlx5_0:1", lets a name through. `port` is
 * 0 for an interface. */
bool dp_filter_admits(const char *filter, const char *name, int port);
