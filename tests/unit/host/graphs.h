/* The models that the planning tests share. */
#pragma once

#include "tests/unit/harness.h"
#include "trainer/graph/graph.h"
#include "trainer/models/model.h"

#define ODD_GPT2 ((dp_model_options){3, 3, 21, .context = 13, .vocab_size = 101})
#define GPT2_124M ((dp_model_options){12, 12, 768, .context = 1024, .vocab_size = 50257})
#define GPT2_7B ((dp_model_options){32, 32, 4096, .context = 2048, .vocab_size = 50257})

/* The caller frees it. */
static inline dp_graph gpt2_graph(dp_model_options options) {
    dp_graph graph = {0};
    dp_error err;
    REQUIRE_OK(dp_model_build(&graph, &options, &err), &err);
    return graph;
}
