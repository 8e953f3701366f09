#include "launcher/commands/doctor/gpus.h"

#include <stdlib.h>
#include <string.h>

#include "comm/reducer.h"

enum { OLDEST_NCCL = 21900 };

/* A driver runs any runtime of its own major version. */
static bool driver_is_too_old(const dp_survey *s) {
    return s->driver / 1000 < s->runtime / 1000;
}

static void examine_driver(dp_exam *exam, const dp_survey *s) {
    dp_label driver = dp_cuda_version_label(s->driver), runtime = dp_cuda_version_label(s->runtime);
    if (s->driver == 0)
        dp_exam_add(exam, "driver", DP_ERROR,
                    "install NVIDIA's driver, or start the container with --gpus all",
                    "there is no driver library, libcuda.so.1");
    else if (driver_is_too_old(s))
        dp_exam_add(
            exam, "driver", DP_ERROR, "update the driver, or build with an older toolkit or image",
            "the driver supports CUDA %s, and dptrain's runtime is %s", driver.text, runtime.text);
    else
        dp_exam_add(exam, "driver", DP_FINE, NULL,
                    "the driver supports CUDA %s, and dptrain's runtime is %s%s", driver.text,
                    runtime.text, s->driver < s->runtime ? ", which is compatible" : "");
}

static bool are_alike(const dp_gpu_facts *a, const dp_gpu_facts *b) {
    return strcmp(a->name, b->name) == 0 && a->bytes / DP_GIB == b->bytes / DP_GIB;
}

static void list_gpus(dp_exam *exam, const dp_survey *s) {
    dp_text list = {0};
    int runs = 0;
    for (int first = 0, end = 0; first < s->count; first = end) {
        const dp_gpu_facts *gpu = &s->gpus[first];
        while (end < s->count && are_alike(gpu, &s->gpus[end]))
            end++;
        dp_text_add(&list, "%s%d x %s (sm_%d, %s)", runs++ ? ", " : "", end - first, gpu->name,
                    gpu->capability, dp_size_label(gpu->bytes).text);
    }
    if (runs == 1)
        dp_exam_add(exam, "gpus", DP_FINE, NULL, "%s", list.data);
    else
        dp_exam_add(exam, "gpus", DP_WARNING, "choose equal ones with CUDA_VISIBLE_DEVICES",
                    "the GPUs differ, and each step waits for the slowest: %s", list.data);
    free(list.data);
    if (exam->local_ranks < s->count)
        dp_exam_add(exam, "gpus", DP_WARNING, "start one rank a GPU, as dptrain launch does",
                    "only %d of the %d GPUs get a rank", exam->local_ranks, s->count);
}

static void examine_peers(dp_exam *exam, const dp_survey *s) {
    int pairs = s->count * (s->count - 1) / 2, direct = 0;
    for (int a = 0; a < s->count; a++) {
        for (int b = 0; b < a; b++)
            direct += (int)(s->gpus[a].peers >> b & s->gpus[b].peers >> a & 1);
    }
    bool is_off = dp_exam_is_on(exam, "NCCL_P2P_DISABLE");
    if (direct == pairs && is_off)
        dp_exam_add(exam, "peers", DP_WARNING,
                    "remove it, unless dptrain bench comm then hangs or is slower",
                    "all GPUs can reach each other's memory, but NCCL_P2P_DISABLE is set");
    else if (direct == pairs)
        dp_exam_add(exam, "peers", DP_FINE, NULL, "all GPUs can reach each other's memory");
    else if (is_off)
        dp_exam_add(exam, "peers", DP_FINE, NULL,
                    "sums go through host memory, as NCCL_P2P_DISABLE asks");
    else
        dp_exam_add(
            exam, "peers", DP_WARNING,
            "that is usual for GeForce cards: use the profile pcie.conf. On others, look at "
            "nvidia-smi topo -m, and on NVSwitch machines at nvidia-fabricmanager",
            "%d of %d pairs of GPUs cannot reach each other's memory, and go through the "
            "host's",
            pairs - direct, pairs);
}

static void examine_nccl(dp_exam *exam, const dp_survey *s) {
    dp_label loaded = dp_library_version_label(s->nccl);
    if (s->nccl < OLDEST_NCCL)
        dp_exam_add(exam, "nccl", DP_WARNING, "update NCCL",
                    "NCCL %s is older than 2.19, the oldest that dptrain supports", loaded.text);
    else if (s->nccl / 100 < s->nccl_when_built / 100)
        dp_exam_add(exam, "nccl", DP_WARNING,
                    "take the older libnccl.so.2 off LD_LIBRARY_PATH, or rebuild against it",
                    "NCCL %s is loaded, but dptrain was built against %s", loaded.text,
                    dp_library_version_label(s->nccl_when_built).text);
    else
        dp_exam_add(exam, "nccl", DP_FINE, NULL, "NCCL %s", loaded.text);
}

static void examine_cpu(dp_exam *exam, const dp_probe *probe) {
    static const char fix[] = "if there should be a GPU, look at nvidia-smi, CUDA_VISIBLE_DEVICES "
                              "and a container's --gpus all; if not, set run.device=cpu";
    if (exam->config->comm.backend == DP_BACKEND_NCCL)
        dp_exam_add(exam, "gpus", DP_ERROR, "set comm.backend=auto",
                    "comm.backend is nccl, but training would use the CPU");
    else if (probe->reason)
        dp_exam_add(exam, "gpus", DP_WARNING, fix, "training would use the CPU: %s", probe->reason);
    else
        dp_exam_add(exam, "gpus", DP_FINE, NULL, "none is needed, since run.device is cpu");
}

void dp_examine_node_gpus(dp_exam *exam, const dp_probe *probe) {
    const dp_survey *survey = &probe->survey;
    if (probe->on_cpu)
        examine_cpu(exam, probe);
    if (!survey->runtime)
        return;
    examine_driver(exam, survey);
    if (survey->count > 0)
        list_gpus(exam, survey);
    if (survey->count > 1)
        examine_peers(exam, survey);
    examine_nccl(exam, survey);
}

static void report_failure(dp_exam *exam, int ordinal, const dp_probe *probe) {
    dp_error error = probe->error;
    char *name = dp_format("GPU %d", ordinal);
    if (probe->survey.count > 1 && !strstr(error.message, name))
        dp_error_prefix(&error, "%s", name);
    free(name);
    dp_exam_add_advised(exam, "gpus", DP_ERROR,
                        "look at nvidia-smi and dmesg, and leave a faulty GPU out with "
                        "CUDA_VISIBLE_DEVICES",
                        error.message);
}

void dp_examine_device(dp_exam *exam, const dp_probe *probe) {
    const dp_survey *survey = &probe->survey;
    if (probe->on_cpu || driver_is_too_old(survey))
        return;
    int ordinal = probe->place % (int)dp_max(survey->count, 1);
    int64_t total = survey->gpus[ordinal].bytes, used = total - probe->info.free_bytes;
    if (probe->status != DP_OK)
        report_failure(exam, ordinal, probe);
    else if (used > DP_GIB + total / 20) /* Just opening a GPU takes some hundreds of MiB. */
        dp_exam_add(exam, "gpus", DP_WARNING,
                    "end the process that holds it, which nvidia-smi names, or choose other GPUs "
                    "with CUDA_VISIBLE_DEVICES",
                    "%s of GPU %d's %s are in use", dp_size_label(used).text, ordinal,
                    dp_size_label(total).text);
}

/* Under mpirun the ranks compare notes themselves. */
static bool twin_needs_no_fallback(const dp_probes *probes, const dp_probe *probe) {
    bool found = false;
    for (const dp_probe *p = probes->items; p < probes->items + probes->count; p++)
        found |= p->proof.result == DP_PROOF_PASSED && !p->proof.warning.message[0] &&
                 strcmp(p->info.name, probe->info.name) == 0;
    return found;
}

void dp_examine_proofs(dp_exam *exam, const dp_probes *probes) {
    const char *check = "self-check";
    const char *leave_out = "replace the machine, or leave that GPU out with CUDA_VISIBLE_DEVICES";
    for (const dp_probe *p = probes->items; p < probes->items + probes->count; p++) {
        const char *words = p->proof.words.message, *warning = p->proof.warning.message;
        if (p->proof.result == DP_PROOF_NO_JOB)
            dp_exam_add(exam, check, DP_WARNING,
                        "dptrain check says more, and fetches a hub model's description",
                        "it could not run: %s", words);
        else if (p->proof.result == DP_PROOF_FAILED)
            dp_exam_add(exam, check, DP_ERROR,
                        twin_needs_no_fallback(probes, p) ? leave_out : "do as the message says",
                        "%s", words);
        else if (warning[0] && twin_needs_no_fallback(probes, p))
            dp_exam_add(exam, check, DP_ERROR, leave_out,
                        "GPU %d fails where another of its model passes: %s", p->info.ordinal,
                        warning);
        else if (warning[0])
            dp_exam_add(exam, check, DP_WARNING, "try another image or driver, and report it", "%s",
                        warning);
        else if (p->proof.result == DP_PROOF_PASSED)
            dp_exam_add(exam, check, DP_FINE, NULL, "%s", words);
    }
}
