#include "launcher/commands/doctor/processes.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "comm/mpi_library.h"
#include "common/child.h"
#include "launcher/placement/cores.h"

static const double time_to_answer = 20;

char *dp_ask_version(dp_group *group, const char *program) {
    char *const command[] = {(char *)program, "--version", NULL};
    dp_child child;
    dp_text said = {0};
    if (dp_child_start(&child, command, environ) == 0) {
        dp_error ignored; /* What it has printed so far counts even if it hangs. */
        dp_child_await(&child, time_to_answer, dp_group_ticker(group), &ignored);
        dp_child_read(child.output, &said);
        dp_child_read(child.errors, &said);
        said.data[strcspn(said.data, "\n")] = '\0';
    }
    dp_child_close(&child);
    return said.data;
}

/* Whether the first versions in the two texts agree in their first `parts` numbers. */
static bool same_version(const char *a, const char *b, int parts) {
    for (int part = 0; part < parts; part++) {
        char *after_a = NULL, *after_b = NULL;
        a += strcspn(a, "0123456789");
        b += strcspn(b, "0123456789");
        if (!*a || !*b || strtol(a, &after_a, 10) != strtol(b, &after_b, 10))
            return false;
        a = after_a;
        b = after_b;
    }
    return true;
}

static void examine_mpirun(dp_exam *exam, const char *library, const char *mpirun) {
    static const char fix[] =
        "put the mpirun of the Open MPI that dptrain was built with first on PATH";
    dp_level failure = exam->local_ranks > 1 ? DP_ERROR : DP_WARNING;
    if (!mpirun)
        dp_exam_add(exam, "mpi", failure, fix,
                    "dptrain uses %s, but there is no mpirun to start several ranks", library);
    else if (!strstr(mpirun, "(Open") || !same_version(library, mpirun, 2))
        dp_exam_add(exam, "mpi", same_version(library, mpirun, 1) ? DP_WARNING : failure, fix,
                    "dptrain uses %s, but mpirun --version says '%.200s'", library, mpirun);
    else
        dp_exam_add(exam, "mpi", DP_FINE, NULL, "%s, with its own mpirun on PATH", library);
}

void dp_examine_mpi(dp_exam *exam, dp_group *group) {
    char *library = dp_mpi_version(), *mpirun = NULL;
    if (group->uses_mpi) {
        dp_exam_add(exam, "mpi", DP_FINE, NULL, "%s has joined %d rank%s", library, group->size,
                    group->size == 1 ? "" : "s");
    } else {
        mpirun = dp_ask_version(group, "mpirun");
        examine_mpirun(exam, library, mpirun);
    }
    free(library);
    free(mpirun);
}

void dp_examine_cores(dp_exam *exam, const dp_group *group) {
    const dp_config *config = exam->config;
    const char *cost =
        dp_binding_cost(group, (dp_device_choice)config->run.device, (int)config->run.threads);
    if (cost)
        dp_exam_add(exam, "cores", DP_WARNING, "give mpirun --bind-to none, or use dptrain launch",
                    "mpirun has bound a rank %s", cost);
    if (group->node_rank != 0)
        return;
    /* Beside a GPU a rank has its step loop, a loader and NCCL's own thread to run. */
    int each = exam->has_gpus ? 2 : (int)dp_max(config->run.threads, 1);
    const char *plural = exam->local_ranks == 1 ? "" : "s";
    if (group->node_cpus < each * exam->local_ranks && !cost)
        dp_exam_add(exam, "cores", DP_WARNING,
                    "ask for more CPUs (Docker's --cpus, Slurm's --cpus-per-task), or start fewer "
                    "ranks or threads",
                    "%d rank%s would keep %d CPUs busy, but may use only %g", exam->local_ranks,
                    plural, each * exam->local_ranks, group->node_cpus);
    else if (!cost)
        dp_exam_add(exam, "cores", DP_FINE, NULL, "%g CPU%s for %d rank%s", group->node_cpus,
                    group->node_cpus == 1 ? "" : "s", exam->local_ranks, plural);
}
