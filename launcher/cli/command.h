/* A subcommand, as main.c's table holds it. */
#pragma once

#include "comm/group.h"

/* One of the two functions is set. Each gets the words after the name; main.c answers --help and
 * prints the error. */
typedef struct {
    const char *name; /* One word, or two as in "bench comm". */
    const char *usage;
    dp_status (*alone)(int count, char *const *arguments, dp_error *err);
    /* Collective: it runs on every rank of a job, or as a group of one. */
    dp_status (*together)(dp_group *group, int count, char *const *arguments, dp_error *err);
} dp_command;

extern const dp_command dp_inspect_command, dp_check_command, dp_doctor_command, dp_eval_command,
    dp_generate_command, dp_predict_command, dp_report_command, dp_export_command,
    dp_tokenize_command, dp_bench_comm_command, dp_bench_precision_command, dp_bench_ops_command,
    dp_bench_train_command;

/* dptrain launch --tune. It gets all the words after "launch". */
dp_status dp_tune_command(int count, char *const *arguments, dp_error *err);
