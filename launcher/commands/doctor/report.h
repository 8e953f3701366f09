/* All ranks' findings as one report. */
#pragma once

#include "comm/group.h"
#include "launcher/commands/doctor/exam.h"

/* Adds a rank's findings to `merged`, where a check's stand together, and where those that several
 * ranks share stand once, with their "hosts". */
void dp_findings_merge(json_t *merged, const json_t *findings, const char *host);
/* Collective. Rank 0 prints the report. All fail if it has an error. */
dp_status dp_exam_report(const dp_exam *exam, dp_group *group, bool as_json, dp_error *err);
