/* The checks of the driver, the GPUs and NCCL's version. */
#pragma once

#include "common/units.h"
#include "launcher/commands/doctor/exam.h"
#include "launcher/commands/doctor/probe.h"

/* For any one of a node's probes. */
void dp_examine_node_gpus(dp_exam *exam, const dp_probe *probe);
/* For each probe. */
void dp_examine_device(dp_exam *exam, const dp_probe *probe);
/* What the probes' self-checks have found. */
void dp_examine_proofs(dp_exam *exam, const dp_probes *probes);
