#include "launcher/launch/options.h"

#include <limits.h>
#include <string.h>

#include "common/alloc.h"
#include "common/units.h"

const char dp_launch_usage[] =
    "Usage: dptrain launch [OPTION ...] CONFIG [key=value ...]\n"
    "       dptrain launch [OPTION ...] CONFIG [key=value ...] -- COMMAND ...\n"
    "\n"
    "Starts the job under mpirun, and restarts it after a fault. SIGTERM, SIGUSR1 and Ctrl-C\n"
    "save a checkpoint and stop; SIGUSR2 saves one and goes on.\n"
    "\n"
    "With a COMMAND, such as python train.py, each rank runs that with torchrun's variables and\n"
    "the config's NCCL settings, and gets SIGTERM to stop. CONFIG then needs no model or data.\n"
    "\n"
    "  -n N               the number of ranks (the hostfile's slots, else one a GPU, else one)\n"
    "  --hostfile FILE    lines of 'HOST slots=N', read again at each start\n"
    "  -x NAME[=VALUE]    a variable for the ranks on every host; may be repeated\n"
    "  --no-bind          let each rank use all cores, not its share near its GPU\n"
    "  --max-restarts N   restarts in a row without a new checkpoint (3)\n"
    "  --on-exit COMMAND  a shell command to run last, with DPTRAIN_EXIT_STATUS set\n"
    "  --tune             find faster settings; see dptrain launch --tune --help\n"
    "  -h, --help         show this text\n"
    "\n"
    "Exit status: 0 finished; 1 a fault; 2 bad usage, config or input; 3 training diverged;\n"
    "4 stopped by the user; 75 preempted. After 4 and 75 the same command resumes.\n";

typedef struct {
    const char *name;
    const char **text;
    int *number;
    int least, most;
} option;

static dp_status set_option(const option *o, const char *value, dp_error *err) {
    int64_t number = 0;
    if (!value || !value[0])
        return dp_fail(err, DP_BAD_INPUT, "%s needs a value", o->name);
    if (o->text)
        *o->text = value;
    else if (dp_parse_integer(value, &number) && number >= o->least && number <= o->most)
        *o->number = (int)number;
    else
        return dp_fail(err, DP_BAD_INPUT, "%s takes a whole number from %d to %d, not '%.200s'",
                       o->name, o->least, o->most, value);
    return DP_OK;
}

/* Takes "NAME VALUE" or "NAME=VALUE", and moves `next` past it. */
static dp_status parse_option(int count, char *const *arguments, int *next, dp_launch_options *out,
                              dp_error *err) {
    const option options[] = {
        {"-n", NULL, &out->ranks, 1, DP_MOST_RANKS},
        {"-np", NULL, &out->ranks, 1, DP_MOST_RANKS}, /* As mpirun's users type it. */
        {"--max-restarts", NULL, &out->max_restarts, 0, INT_MAX},
        {"--hostfile", &out->hostfile},
        {"--on-exit", &out->on_exit},
        {"-x", &out->variables[out->variable_count]},
    };
    const char *word = arguments[(*next)++];
    size_t length = strcspn(word, "=");
    if (strcmp(word, "--no-bind") == 0) {
        out->leaves_unbound = true;
        return DP_OK;
    }
    if (out->variable_count == DP_MOST_VARIABLES)
        return dp_fail(err, DP_BAD_INPUT, "too many -x; put them in the config's env section");
    for (const option *o = options; o < options + DP_COUNT(options); o++) {
        if (strlen(o->name) != length || strncmp(word, o->name, length) != 0)
            continue;
        const char *value = word + length + 1;
        if (word[length] != '=')
            value = *next < count ? arguments[(*next)++] : NULL;
        DP_TRY(set_option(o, value, err));
        out->variable_count += out->variables[out->variable_count] != NULL;
        return DP_OK;
    }
    return dp_fail(err, DP_BAD_INPUT, "unknown option '%.200s'; see dptrain launch --help", word);
}

dp_status dp_launch_options_parse(int count, char *const *arguments, dp_launch_options *out,
                                  dp_error *err) {
    *out = (dp_launch_options){.max_restarts = 3, .job_words = DP_NEW_ARRAY(char *, count + 1)};
    dp_status status = DP_OK;
    for (int next = 0; next < count && !out->command;) {
        dp_error later_mistake;
        if (strcmp(arguments[next], "--help") == 0 || strcmp(arguments[next], "-h") == 0) {
            out->wants_help = true;
            return DP_OK;
        }
        if (strcmp(arguments[next], "--") == 0) {
            out->command = arguments + next + 1;
            out->command_word_count = count - next - 1;
        } else if (arguments[next][0] != '-') {
            out->job_words[out->job_word_count++] = arguments[next++];
        } else if (parse_option(count, arguments, &next, out,
                                status == DP_OK ? err : &later_mistake) != DP_OK) {
            status = DP_BAD_INPUT;
        }
    }
    if (status == DP_OK && out->job_word_count == 0)
        return dp_fail(err, DP_BAD_INPUT, "no config file was given; see dptrain launch --help");
    if (status == DP_OK && out->command && out->command_word_count == 0)
        return dp_fail(err, DP_BAD_INPUT, "no command follows --; see dptrain launch --help");
    return status;
}
