/* The variables that a config sets: NCCL's own, and those of its env section. */
#pragma once

#include "common/error.h"
#include "common/text.h"

typedef struct {
    char *name, *value;
    char *origin; /* "file:line", "command line" and so on. */
    bool secret;  /* It is neither shown nor stored. */
} dp_nccl_setting;

/* Starts zeroed. */
typedef struct {
    dp_nccl_setting *items;
    int count;
    /* Sums of floats must give the same bits each time, so NVLS is off unless a setting names it.
     */
    bool must_repeat;
} dp_nccl_settings;

#define DP_NO_NVLS_ORIGIN "the default, so that sums repeat"

/* "debug" and "nccl_debug" become "NCCL_DEBUG". The caller frees it. */
char *dp_nccl_full_name(const char *name);
/* Whether ${NAME} and a leading ~ expand in this variable's value. */
bool dp_nccl_expands(const char *name);

/* NULL if there is none. */
dp_nccl_setting *dp_nccl_settings_find(const dp_nccl_settings *settings, const char *name);
/* Adds or replaces a setting, just as it is given. */
dp_nccl_setting *dp_nccl_settings_put(dp_nccl_settings *settings, const char *name,
                                      const char *value, const char *origin);
/* Adds what a user typed. It checks the name, and expands and converts the value. */
dp_status dp_nccl_settings_set(dp_nccl_settings *settings, const char *name, const char *typed,
                               const char *origin, dp_error *err);
void dp_nccl_settings_remove(dp_nccl_settings *settings, const char *name);
/* Sets each NAME=value line of a file in nccl.conf's format, or a shell's. */
dp_status dp_nccl_settings_read(dp_nccl_settings *settings, const char *path, dp_error *err);
void dp_nccl_settings_free(dp_nccl_settings *settings);

/* The rest is in environment.c. From the weakest: /etc/nccl.conf, then NCCL_CONF_FILE or else
 * ~/.nccl.conf, then the config, then this process's environment, except for the network plugin
 * that an image has preset. */

/* Merges those four sources, and sorts by name. `system_root` is "" outside tests. */
dp_nccl_settings dp_nccl_settings_in_force(const dp_nccl_settings *configured,
                                           const char *system_root);
/* The same as "NAME=value (origin)" lines, with secrets hidden. The caller frees them. */
dp_strings dp_nccl_settings_lines(const dp_nccl_settings *configured);
/* A sentence for each name that NCCL does not read and each value that it misreads. */
dp_strings dp_nccl_settings_doubts(const dp_nccl_settings *configured, const char *system_root);
/* Prints those sentences as warnings. */
void dp_nccl_settings_warn(const dp_nccl_settings *configured);

/* Puts what is in force into the environment. Call it before any NCCL function. */
void dp_nccl_settings_export(const dp_nccl_settings *configured);
/* The lines of the last export. */
const dp_strings *dp_nccl_exported_lines(void);
/* Whether the variable is read as a process starts, or else by MPI as it starts. */
bool dp_is_read_at_start(const char *name);
bool dp_is_read_by_mpi(const char *name);
