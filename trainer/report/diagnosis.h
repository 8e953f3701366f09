/* What holds a run back, in words, each with the setting to change. docs/monitoring.md has the
 * rules. */
#pragma once

#include "trainer/report/evidence.h"

enum { DP_AILMENTS = 9 };

typedef struct {
    const char *name; /* For programs. */
    char text[512];   /* Empty if the run does not have it. */
} dp_ailment;

typedef struct {
    dp_ailment at[DP_AILMENTS];
    int count;        /* Of those that it has. */
    bool knows_times; /* There were enough steps to judge their times. */
} dp_diagnosis;

/* `sums` are the evidence's whole or recent ones. */
dp_diagnosis dp_diagnose(const dp_evidence *evidence, const dp_time_sums *sums);
