/* Opens the data that a config names, in the way that the run's earlier starts read it. */
#pragma once

#include "launcher/job/earlier_start.h"
#include "launcher/job/open_model.h"

/* Collective. Sets `reading` to how the files were read; it must last as long as the dataset. The
 * caller closes the dataset, also on failure. */
dp_status dp_open_data(dp_group *group, const dp_config *config, bool only_look,
                       const dp_opened_model *model, dp_dataset *dataset, dp_data_reading *reading,
                       dp_error *err);
/* Collective. Sets `options` to the config's model with what depends on the data: the sizes of a
 * model of rows, and the fingerprint of a library's graph. */
dp_status dp_fit_model_to_data(dp_group *group, const dp_config *config,
                               const dp_opened_model *model, const dp_dataset *dataset,
                               dp_model_options *options, dp_error *err);
