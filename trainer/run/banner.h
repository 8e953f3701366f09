/* What a run says before its first step and after its last. */
#pragma once

#include "trainer/run/run.h"

void dp_banner_print(const dp_run *run);
void dp_banner_print_summary(const dp_run *run);
/* Gives the banner's facts for the start's line in the metrics. The caller releases them. */
json_t *dp_banner_facts(const dp_run *run);
