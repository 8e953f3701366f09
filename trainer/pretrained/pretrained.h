/* A model that exists already: the one that a run starts from, or one to use. Rank 0 alone fetches
 * and reads it. */
#pragma once

#include "trainer/models/files.h"
#include "trainer/pretrained/location.h"
#include "trainer/pretrained/weights.h"
#include "trainer/replica/replica.h"

/* Starts zeroed. */
typedef struct {
    dp_model_files files;
    dp_model_location location;
    /* It names a location that is opened only if its weights are needed, and is borrowed. */
    const char *name;
} dp_pretrained;

/* Reads the small files of a folder or a hub id. The caller closes it, also on failure. */
dp_status dp_pretrained_open(dp_pretrained *pretrained, const char *name, dp_ticker ticker,
                             dp_error *err);
/* Fetches the weights if they are on the hub, and opens them as dp_weights_open does. */
dp_status dp_pretrained_weights(dp_pretrained *pretrained, const dp_graph *graph, dp_ticker ticker,
                                dp_weights *weights, dp_error *err);
/* Collective. Sets every rank's replica to rank 0's pretrained weights. */
dp_status dp_pretrained_import(dp_pretrained *pretrained, dp_group *group, dp_replica *replica,
                               dp_error *err);
void dp_pretrained_close(dp_pretrained *pretrained);
