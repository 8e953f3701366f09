/* A text file for node_exporter's textfile collector. */
#pragma once

#include "common/error.h"
#include "trainer/report/diagnosis.h"

/* `latest` has the newest line of each kind of event. The file is replaced atomically. */
dp_status dp_prometheus_write(const char *path, const char *run_dir, const json_t *latest,
                              const dp_goodput *goodput, const dp_diagnosis *diagnosis,
                              dp_error *err);
