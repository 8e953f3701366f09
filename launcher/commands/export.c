#include <strings.h>

#include "common/log.h"
#include "launcher/cli/command.h"
#include "launcher/cli/flags.h"
#include "launcher/job/stored_model.h"
#include "trainer/checkpoint/export.h"
#include "trainer/models/portable.h"

static const char usage[] =
    "Usage: dptrain export MODEL FOLDER [--dtype fp32|bf16|fp16] [--library FILE]\n"
    "\n"
    "Writes a model into a new or empty FOLDER that Transformers loads: its weights, config,\n"
    "tokenizer, chat template and generation config.\n"
    "\n" DP_STORED_MODEL_HELP "\n"
    "  --dtype TYPE    of the weights (fp32); the other two take half the space\n"
    "  --library FILE  the plugin that the model was trained with, if any\n";

typedef struct {
    const char *name, *torch_name;
    dp_dtype dtype;
} weight_type;

static dp_status find_type(const char *name, const weight_type **type, dp_error *err) {
    static const weight_type types[] = {
        {"fp32", "float32", DP_F32}, {"bf16", "bfloat16", DP_BF16}, {"fp16", "float16", DP_F16}};
    for (*type = types; *type < types + DP_COUNT(types); ++*type) {
        if (strcasecmp(name, (*type)->name) == 0 || strcasecmp(name, (*type)->torch_name) == 0 ||
            strcasecmp(name, dp_safetensors_dtype((*type)->dtype)) == 0)
            return DP_OK;
    }
    return dp_fail(err, DP_BAD_INPUT, "--dtype takes fp32, bf16 or fp16, not '%.200s'", name);
}

/* Transformers 4 reads torch_dtype, and 5 prefers dtype. */
static dp_status note_type(dp_model_files *files, const weight_type *type, dp_error *err) {
    json_t *config = NULL;
    DP_TRY(dp_model_files_parse(files, DP_FILE_CONFIG, &config, err));
    json_object_del(config, "dtype");
    json_object_set_new(config, "torch_dtype", json_string(type->torch_name));
    dp_model_files_set_json(files, DP_FILE_CONFIG, config);
    return DP_OK;
}

static dp_status write_copy(dp_stored_model *model, const char *folder, const weight_type *type,
                            dp_ticker ticker, dp_error *err) {
    dp_graph graph = {0};
    dp_weights weights = {0};
    DP_TRY(note_type(&model->pretrained.files, type, err));
    dp_model_files files = dp_model_files_for_export(&model->pretrained.files);
    dp_status status = dp_model_build(&graph, &model->options, err);
    if (status == DP_OK)
        status = dp_pretrained_weights(&model->pretrained, &graph, ticker, &weights, err);
    if (status == DP_OK)
        status =
            dp_export_copy(folder, &files, dp_weights_source(&weights), type->dtype, ticker, err);
    if (status == DP_OK)
        dp_log_info("the model is in %s, in %s", folder, type->name);
    dp_weights_close(&weights);
    dp_graph_free(&graph);
    dp_model_files_free(&files);
    return status;
}

static dp_status export(dp_group *group, const dp_strings *words, const char *type_name,
                        const char *library, dp_error *err) {
    const weight_type *type = NULL;
    DP_TRY(dp_flags_refuse_rest(words, "export", err));
    DP_TRY(find_type(type_name, &type, err));
    if (words->count != 2 || !words->items[1][0])
        return dp_fail(err, DP_BAD_INPUT, "usage: dptrain export MODEL FOLDER [--dtype TYPE]");
    dp_stored_model model = {0};
    dp_status status = dp_stored_model_open(&model, group, words->items[0], library, err);
    if (status == DP_OK)
        status = write_copy(&model, words->items[1], type, dp_group_ticker(group), err);
    dp_pretrained_close(&model.pretrained);
    return status;
}

static dp_status run(dp_group *group, int count, char *const *arguments, dp_error *err) {
    const char *type_name = "fp32", *library = NULL;
    dp_strings words = {0};
    const dp_flag flags[] = {{"--dtype", .text = &type_name}, {"--library", .text = &library}, {0}};
    dp_status status = dp_flags_parse(flags, count, arguments, &words, err);
    if (status == DP_OK)
        status = export(group, &words, type_name, library, err);
    dp_strings_free(&words);
    if (status == DP_STOPPED || status == DP_PREEMPTED)
        dp_error_set(err, "stopped; nothing was written");
    return status;
}

const dp_command dp_export_command = {"export", usage, .together = run};
