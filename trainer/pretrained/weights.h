/* The weights in a Hugging Face folder or a checkpoint, matched with a graph's tensors. */
#pragma once

#include "trainer/formats/safetensors.h"
#include "trainer/graph/graph.h"

/* Starts zeroed, and borrows the graph. */
typedef struct {
    const dp_graph *graph;
    dp_tensor_list tensors; /* These are the graph's tensors, without data. */
    dp_safetensors *files;
    int file_count;
    struct dp_weight_place *places; /* They say where each of the graph's tensors is stored. */
} dp_weights;

/* Refuses a tensor that is missing, has another shape or type, or has no place in the graph. The
 * caller closes them, also on failure. */
dp_status dp_weights_open(dp_weights *weights, const char *folder, const dp_graph *graph,
                          dp_error *err);
void dp_weights_close(dp_weights *weights);
/* It reads from `weights`, which must stay open. */
dp_tensor_source dp_weights_source(const dp_weights *weights);
