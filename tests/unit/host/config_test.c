/* What a wrong config is told. tests/system/test_config.py shows that the message reaches the user
 * once, with exit 2. */
#include <stdlib.h>
#include <string.h>

#include "launcher/config/config.h"
#include "tests/unit/host/sandbox.h"
#include "tests/unit/host/suites.h"

static const char plain[] = "model:\n"
                            "  family: gpt2\n"
                            "  layers: 1\n"
                            "  heads: 2\n"
                            "  width: 16\n"
                            "  context: 8\n"
                            "data:\n"
                            "  train: text.txt\n"
                            "train:\n"
                            "  steps: 2\n"
                            "  global_batch: 4\n"
                            "optimizer:\n"
                            "  lr: 0.001\n";

static dp_status load(const char *text, int count, char *const *overrides, dp_error *err) {
    dp_config config = {0};
    write_file("config.yaml", text);
    dp_status status = dp_config_load(&config, "config.yaml", count, overrides, err);
    dp_config_free(&config);
    return status;
}

/* Each replaces the first `old` in the plain config. */
static const struct {
    const char *old, *new, *phrases[4];
} mistakes[] = {
    {"layers", "layres", {"config.yaml:3", "'model.layres'", "did you mean 'model.layers'"}},
    {"lr", "learning_rate", {"config.yaml:13", "did you mean 'optimizer.lr'"}},
    {"steps: 2", "lr: 2", {"config.yaml:10", "did you mean 'optimizer.lr'"}},
    {"optimizer:", "optimiser:", {"config.yaml:12", "did you mean 'optimizer'"}},
    {"train:\n", "training:\n", {"config.yaml:9", "did you mean 'train'"}},
    {"layers", "zzzzzz", {"config.yaml:3", "--help-config"}},
    {"heads: 2", "layers: 2", {"config.yaml:4", "duplicate key 'layers'", "line 3"}},
    {"optimizer:", "train.steps: 3\noptimizer:", {"config.yaml:12", "duplicate", ":10"}},
    {"steps: 2", "steps: many", {"config.yaml:10", "train.steps", "'many'"}},
    {"steps: 2", "steps: 2.5", {"config.yaml:10", "whole number"}},
    {"steps: 2", "steps: 0", {"config.yaml:10", "from 1 to"}},
    {"steps: 2", "steps: [2]", {"config.yaml:10", "found a list"}},
    {"steps: 2", "steps: 1,000", {"config.yaml:10", "10_000"}},
    {"0.001", "nan", {"config.yaml:13", "optimizer.lr"}},
    {"0.001", "-1", {"config.yaml:13", "optimizer.lr"}},
    {"gpt2", "bert", {"config.yaml:2", "expected gpt2"}},
    {"  width: 16\n", "", {"config.yaml", "model.width", "missing"}},
    {"  steps: 2\n", "", {"train.steps", "missing", "train.epochs"}},
    {"heads: 2", "heads: 3", {"config.yaml:4", "do not divide", "config.yaml:5"}},
    {"steps: 2", "steps: 2\n  epochs: 1", {"config.yaml:11", "contradicts train.steps"}},
    {"global_batch", "accumulation_steps", {"config.yaml:11", "train.micro_batch"}},
    {"  heads", "\theads", {"config.yaml:4", "not tabs"}},
    {"layers: ", "layers:\xc2\xa0", {"config.yaml:4", "no-break spaces"}},
    {"model:", "```yaml\nmodel:", {"config.yaml:1", "Markdown fence"}},
    {"text.txt", "*.txt", {"config.yaml:8", "in quotes"}},
    {"text.txt", "${NO_SUCH_NAME}/a", {"config.yaml:8", "NO_SUCH_NAME is not set"}},
    {"optimizer:\n  lr: 0.001", "optimizer: adamw", {"config.yaml:12", "'key: value'"}},
    {"optimizer:", "---\noptimizer:", {"config.yaml:13", "second document"}},
    {"model:", "include: gone.yaml\nmodel:", {"config.yaml:1", "no file gone.yaml"}},
    {"model:", "nccl: {file: gone.conf}\nmodel:", {"config.yaml:1", "nccl.file", "gone.conf"}},
    {"model:", "nccl: {debug: A, NCCL_DEBUG: B}\nmodel:", {"duplicate key 'nccl.NCCL_DEBUG'"}},
    {plain, "# nothing\n", {"config.yaml is empty"}},
};

static void mistakes_are_named_with_file_line_and_key(void) {
    enter_sandbox();
    dp_error err;
    REQUIRE(load(plain, 0, NULL, &err) == DP_OK);
    for (int i = 0; i < DP_COUNT(mistakes); i++) {
        set_context("%s", mistakes[i].new);
        const char *at = strstr(plain, mistakes[i].old);
        char *text = dp_format("%.*s%s%s", (int)(at - plain), plain, mistakes[i].new,
                               at + strlen(mistakes[i].old));
        CHECK(load(text, 0, NULL, &err) == DP_BAD_INPUT);
        for (const char *const *phrase = mistakes[i].phrases; *phrase; phrase++)
            CHECK_CONTAINS(err.message, *phrase);
        free(text);
    }
}

static const struct {
    char *words[2];
    const char *phrase;
} bad_overrides[] = {
    {{"train.stpes=3"}, "command line: unknown key 'train.stpes'; did you mean 'train.steps'"},
    {{"train.steps"}, "expected key=value"},
    {{"train.loss_scale=1e30"}, "to 1.8446744073709552e+19"},
    {{"train.steps="}, "the value is empty"},
    {{"comm.bucket_size=25"}, "such as 25MiB"},
    {{"model.dropout=1"}, "to below 1"},
    {{"optimizer.betas=[0.9]"}, "a list of two numbers"},
    {{"data.sequence_length=9"}, "longer than model.context"},
    {{"optimizer.min_lr=1"}, "above optimizer.lr"},
    {{"data.validation=text.txt", "data.validation_fraction=0.1"}, "contradicts"},
    {{"comm.backend=nccl", "run.device=cpu"}, "nccl needs GPUs"},
};

static void bad_overrides_are_named(void) {
    enter_sandbox();
    for (int i = 0; i < DP_COUNT(bad_overrides); i++) {
        char *const *words = bad_overrides[i].words;
        dp_error err;
        set_context("%s", words[0]);
        CHECK(load(plain, words[1] ? 2 : 1, words, &err) == DP_BAD_INPUT);
        CHECK_CONTAINS(err.message, bad_overrides[i].phrase);
    }
}

HOST_SUITE("config", TEST(mistakes_are_named_with_file_line_and_key),
           TEST(bad_overrides_are_named));
