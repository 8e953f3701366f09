/* dptrain launch --tune. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/reducer.h"
#include "common/alloc.h"
#include "common/files.h"
#include "common/log.h"
#include "launcher/cli/command.h"
#include "launcher/cli/flags.h"
#include "launcher/commands/tune/search.h"
#include "launcher/config/load.h"
#include "launcher/job/stop_requests.h"
#include "launcher/launch/options.h"

static const char usage[] =
    "Usage: dptrain launch --tune [OPTION ...] CONFIG [key=value ...]\n"
    "\n"
    "Times short runs of CONFIG under other bucket sizes and NCCL settings, each in a new job. If\n"
    "one is faster by more than the noise, it is written as a file to include. The run's own\n"
    "folder and mirror are left alone. Options such as -n and --hostfile are those of launch.\n"
    "\n"
    "  --output FILE         where to write (NAME.tuned.yaml beside CONFIG); it must not exist\n"
    "  --try 'key=value ...' a candidate instead of the usual ones; may be repeated\n"
    "  --steps N             timed steps a trial (20)\n"
    "  --rounds N            trials of each finalist (5)\n"
    "  --trial-timeout TIME  when to give up on a trial (a minute and four times the first's)\n"
    "\n"
    "Exit status: 0 done, with a winner or without; 1 a fault; 2 bad usage, config or input;\n"
    "3 the config's own steps are not finite; 4 stopped by the user; 75 preempted.\n";

typedef struct {
    dp_strings launch_words, tries;
    dp_launch_options launch;
    int64_t rounds;
    char *output, *scratch;
    dp_config config;
    dp_trial_plan plan;
    dp_candidate *candidates, winner;
    int count;
} tuning;

static dp_status refuse_supervision(const dp_strings *words, dp_error *err) {
    for (int i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        if (strcmp(word, "--") == 0)
            return dp_fail(err, DP_BAD_INPUT, "--tune times dptrain's own steps, not a command's");
        if (dp_starts_with(word, "--on-exit") || dp_starts_with(word, "--max-restarts"))
            return dp_fail(err, DP_BAD_INPUT, "%.*s does not go with --tune",
                           (int)strcspn(word, "="), word);
    }
    return DP_OK;
}

static char *default_output(const char *config) {
    char *stem = dp_path_stem(config), *name = dp_format("%s.tuned.yaml", stem);
    char *path = dp_path_beside(config, name);
    free(stem);
    free(name);
    return path;
}

static dp_status parse(tuning *t, int count, char *const *arguments, dp_error *err) {
    bool tunes = false;
    const char *output = NULL;
    const dp_flag flags[] = {
        {"--tune", .is_given = &tunes},
        {"--output", .text = &output},
        {"--try", .texts = &t->tries},
        {"--steps", .number = &t->plan.steps, .least = 1, .most = 10000},
        {"--rounds", .number = &t->rounds, .least = 2, .most = DP_TUNE_MOST_ROUNDS},
        {"--trial-timeout", .seconds = &t->plan.timeout},
        {0},
    };
    DP_TRY(dp_flags_parse(flags, count, arguments, &t->launch_words, err));
    DP_TRY(refuse_supervision(&t->launch_words, err));
    DP_TRY(dp_launch_options_parse(t->launch_words.count, t->launch_words.items, &t->launch, err));
    if (!t->launch.wants_help)
        t->output = output ? dp_copy(output) : default_output(t->launch.job_words[0]);
    return DP_OK;
}

static dp_status list_usual_candidates(tuning *t, dp_error *err) {
    dp_device_request request = {.choice = t->config.run.device, .system_root = ""};
    int gpus = 0;
    DP_TRY(dp_device_count_gpus(&request, &gpus, err));
    const char *allocated = getenv("SLURM_JOB_NUM_NODES");
    bool spans_nodes = t->launch.hostfile || (allocated && strcmp(allocated, "1") != 0);
    if (t->launch.ranks == 1 || (!t->launch.ranks && !spans_nodes && gpus < 2))
        return dp_fail(err, DP_BAD_INPUT,
                       "one rank sums no gradients, so there is nothing to tune; give -n or "
                       "--hostfile, or name candidates with --try");
    t->tries =
        dp_candidates_usual(gpus > 0 && t->config.comm.backend != DP_BACKEND_MPI, spans_nodes);
    return DP_OK;
}

static dp_status add_candidate(tuning *t, const char *overrides, bool is_users, dp_error *err) {
    dp_candidate candidate = {0};
    dp_status status = dp_candidate_make(&t->config, t->launch.job_words, t->launch.job_word_count,
                                         overrides, &candidate, err);
    const char *variable = dp_candidate_overridden(&candidate);
    if (status != DP_OK) {
        dp_error_prefix(err, "--try");
    } else if (variable) {
        dp_log_info("dptrain: skipping %s: the environment sets %s, and wins", overrides, variable);
    } else if (candidate.count > 0) {
        DP_APPEND(t->candidates, t->count, candidate);
        return DP_OK;
    } else if (is_users) {
        dp_log_info("dptrain: skipping %s: the config has that already", overrides);
    }
    dp_candidate_free(&candidate);
    return status;
}

static dp_status make_candidates(tuning *t, dp_error *err) {
    bool are_users = t->tries.count > 0;
    if (!are_users)
        DP_TRY(list_usual_candidates(t, err));
    for (int i = 0; i < t->tries.count; i++)
        DP_TRY(add_candidate(t, t->tries.items[i], are_users, err));
    return t->count ? DP_OK : dp_fail(err, DP_BAD_INPUT, "no candidate is left to try");
}

/* The trials' folder lies beside the output. Making it shows early that the output can be written.
 */
static dp_status make_scratch(tuning *t, dp_error *err) {
    if (dp_path_exists(t->output))
        return dp_fail(err, DP_BAD_INPUT, "%s exists; remove it, or name another with --output",
                       t->output);
    char *output = dp_path_absolute(t->output);
    char *folder = dp_path_beside(output, ".dptrain-tune-XXXXXX");
    free(output);
    if (!mkdtemp(folder)) {
        dp_error_set(err, "cannot write beside %s: %s; name another place with --output", t->output,
                     strerror(errno));
        free(folder);
        return DP_BAD_INPUT;
    }
    t->scratch = folder;
    t->plan.run_dir = dp_format("%s/run", folder);
    return DP_OK;
}

/* The file that includes another wins over it. */
static void advise(const tuning *t) {
    const char *config = t->launch.job_words[0];
    char *in_config = dp_format("%s:", config), *path = dp_path_absolute(t->output);
    char *usual = default_output(config), *slash = strrchr(path, '/');
    printf("Wrote %s. To use it, add it to the end of the includes in %s:\n  include: %s\n",
           t->output, config, strcmp(usual, t->output) == 0 && slash ? slash + 1 : path);
    for (const dp_change *c = t->winner.changes; c < t->winner.changes + t->winner.count; c++) {
        if (c->replaces &&
            (dp_starts_with(c->replaces, in_config) || strcmp(c->replaces, "command line") == 0))
            printf("and remove %s (%s), which would win over it.\n", c->key, c->replaces);
    }
    free(in_config);
    free(usual);
    free(path);
}

static dp_status write_winner(const tuning *t, dp_tune_gain result, dp_error *err) {
    char *yaml = dp_candidate_yaml(&t->winner);
    FILE *file = fopen(t->output, "wxe");
    bool written =
        file && fprintf(file,
                        "# Found by dptrain launch --tune: a step takes %.1f%% +/- %.1f%% "
                        "less time.\n# That holds for the model, batch, ranks and "
                        "machines that it was measured on.\n%s",
                        100 * result.gain, 100 * result.noise, yaml) > 0;
    written &= file && fclose(file) == 0;
    if (!written)
        dp_error_set(err, "cannot write %s: %s; the winner is above", t->output, strerror(errno));
    printf("The winner:\n%s", yaml);
    free(yaml);
    if (written)
        advise(t);
    return written ? DP_OK : DP_FAULT;
}

static dp_status tune(tuning *t, int count, char *const *arguments, dp_error *err) {
    DP_TRY(parse(t, count, arguments, err));
    if (t->launch.wants_help)
        return fputs(usage, stdout) >= 0 ? DP_OK : dp_fail(err, DP_FAULT, "cannot print the help");
    char *const *job_words = t->launch.job_words;
    DP_TRY(
        dp_config_load(&t->config, job_words[0], t->launch.job_word_count - 1, job_words + 1, err));
    dp_nccl_settings_warn(&t->config.nccl);
    DP_TRY(make_candidates(t, err));
    dp_handle_signals();
    DP_TRY(make_scratch(t, err));
    dp_tune_gain result = {0};
    DP_TRY(dp_tune_search(&t->plan, t->candidates, t->count, (int)t->rounds, &t->winner, &result,
                          err));
    if (t->winner.count > 0)
        return write_winner(t, result, err);
    printf(
        "No winner: nothing is faster than the config as it is by more than the noise and by 1%% "
        "or more.\n");
    return DP_OK;
}

dp_status dp_tune_command(int count, char *const *arguments, dp_error *err) {
    tuning t = {.rounds = 5, .plan = {&t.launch_words, .steps = 20, .timeout = INFINITY}};
    dp_status status = tune(&t, count, arguments, err);
    if (t.scratch)
        dp_path_remove(t.scratch);
    for (int i = 0; i < t.count; i++)
        dp_candidate_free(&t.candidates[i]);
    dp_candidate_free(&t.winner);
    dp_config_free(&t.config);
    dp_strings_free(&t.launch_words);
    dp_strings_free(&t.tries);
    dp_launch_options_free(&t.launch);
    free(t.candidates);
    free(t.plan.run_dir);
    free(t.scratch);
    free(t.output);
    return status;
}
