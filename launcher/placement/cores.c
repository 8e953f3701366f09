#include "launcher/placement/cores.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "comm/environment.h"
#include "common/alloc.h"
#include "common/host.h"
#include "common/log.h"
#include "common/process.h"
#include "common/units.h"
#include "launcher/placement/assign.h"

typedef struct {
    int64_t node;
    cpu_set_t cores; /* Only cores count: a second hardware thread speeds up no matrix product. */
} claim;

typedef struct {
    int threads;     /* That many fit on this rank's share of the cores. */
    bool is_uniform; /* All of this node's ranks may run on the same cores. */
} room;

/* Returns `wanted` if it is positive, or else OMP_NUM_THREADS, or else 0. */
static int chosen_threads(int wanted) {
    const char *variable = getenv("OMP_NUM_THREADS");
    int64_t count = wanted;
    if (count < 1 && (!variable || !dp_parse_integer(variable, &count)))
        count = 0;
    return (int)dp_min(dp_max(count, 0), CPU_SETSIZE);
}

static double share_of_cores(const claim *mine, const claim *all, int ranks) {
    double share = 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        int claimants = 0;
        for (int rank = 0; CPU_ISSET(core, &mine->cores) && rank < ranks; rank++)
            claimants += all[rank].node == mine->node && CPU_ISSET(core, &all[rank].cores);
        share += claimants ? 1.0 / claimants : 0;
    }
    return share;
}

static dp_status measure_room(dp_group *group, const dp_topology *topology, room *out,
                              dp_error *err) {
    cpu_set_t allowed = dp_host_affinity(0);
    claim mine = {group->node, dp_topology_cores(topology, &allowed)};
    claim *all = DP_NEW_ARRAY(claim, group->size);
    dp_status status = dp_group_gather(group, &mine, sizeof mine, all, err);
    double share = share_of_cores(&mine, all, group->size), quota = dp_host_cpu_quota();
    if (quota > 0)
        share = fmin(share, quota / group->node_size);
    *out = (room){.threads = (int)fmax(share + 1e-6, 1), .is_uniform = true};
    for (int rank = 0; rank < group->size; rank++)
        out->is_uniform &= all[rank].node != mine.node || CPU_EQUAL(&all[rank].cores, &mine.cores);
    free(all);
    return status;
}

dp_status dp_own_threads(dp_group *group, int *threads, dp_error *err) {
    const dp_topology *topology = dp_machine_topology();
    room fit;
    dp_status status = measure_room(group, topology, &fit, err);
    *threads = chosen_threads(0) ? chosen_threads(0) : fit.threads;
    return status;
}

/* Returns the NUMA node of the GPU of each rank on this machine. The caller frees the array. */
static int *find_gpu_nodes(const dp_group *group, dp_device_choice device, bool *has_gpu) {
    int *nodes = DP_NEW_ARRAY(int, group->node_size);
    *has_gpu = device != DP_CHOOSE_CPU && dp_gpu_nodes("", group->node_size, nodes);
    for (int rank = 0; !*has_gpu && rank < group->node_size; rank++)
        nodes[rank] = DP_UNKNOWN_NODE;
    return nodes;
}

/* Returns how many cores this rank has now. */
static int bind_to_share(const dp_group *group, const dp_topology *topology, const int *gpu_nodes) {
    cpu_set_t allowed = dp_host_affinity(0), *shares = DP_NEW_ARRAY(cpu_set_t, group->node_size);
    dp_assign_cores(topology, &allowed, gpu_nodes, group->node_size, shares);
    cpu_set_t cores = dp_topology_cores(topology, &shares[group->node_rank]);
    if (!CPU_EQUAL(&shares[group->node_rank], &allowed) &&
        !dp_topology_bind(topology, &shares[group->node_rank]))
        dp_log_warning("rank %d on %s cannot be bound to its cores, which may cost speed",
                       group->rank, group->host);
    free(shares);
    return CPU_COUNT(&cores);
}

const char *dp_binding_cost(const dp_group *group, dp_device_choice device, int wanted) {
    cpu_set_t own = dp_host_affinity(0), job = dp_host_affinity(getppid());
    if (!dp_started_by_mpirun() || getenv(DP_BIND_VARIABLE) || CPU_EQUAL(&own, &job))
        return NULL;
    bool has_gpu = false;
    int *nodes = find_gpu_nodes(group, device, &has_gpu);
    dp_binding binding = {.own = own,
                          .job = job,
                          .quota = dp_host_cpu_quota(),
                          .ranks = group->node_size,
                          .threads = has_gpu ? 1 : chosen_threads(wanted),
                          .gpu_node = nodes[group->node_rank]};
    const dp_topology *topology = dp_machine_topology();
    const char *cost = dp_binding_drawback(topology, &binding);
    free(nodes);
    return cost;
}

/* Collective. Leaves `holds` true only on the lowest rank on which it was true. */
static dp_status is_first_with(dp_group *group, bool *holds, dp_error *err) {
    int64_t first = *holds ? group->rank : group->size;
    DP_TRY(dp_group_least(group, &first, err));
    *holds = first == group->rank;
    return DP_OK;
}

static bool has_wait_policy(void) {
    return getenv("OMP_WAIT_POLICY") || getenv("GOMP_SPINCOUNT");
}

static dp_status warn_of_costs(dp_group *group, const char *cost, int threads, dp_error *err) {
    bool is_bound_badly = cost != NULL;
    bool will_spin = threads > 1 && dp_group_is_crowded(group, threads) && !has_wait_policy();
    DP_TRY(is_first_with(group, &is_bound_badly, err));
    DP_TRY(is_first_with(group, &will_spin, err));
    if (is_bound_badly)
        dp_log_warning("mpirun has bound rank %d on %s %s; add --bind-to none, or use dptrain "
                       "launch",
                       group->rank, group->host, cost);
    if (will_spin)
        dp_log_warning("%s has %g CPUs for %d threads, which will spin while they wait for each "
                       "other; lower run.threads, or set OMP_WAIT_POLICY=passive",
                       group->host, group->node_cpus, threads * group->node_size);
    return DP_OK;
}

dp_status dp_take_cores(dp_group *group, dp_device_choice device, int wanted, int *threads,
                        dp_error *err) {
    bool has_gpu = false;
    int *nodes = find_gpu_nodes(group, device, &has_gpu);
    const dp_topology *topology = dp_machine_topology();
    room fit;
    dp_status status = measure_room(group, topology, &fit, err);
    /* Ranks that differ have been placed by someone who knows better. */
    if (status == DP_OK && fit.is_uniform && getenv(DP_BIND_VARIABLE))
        fit.threads = (int)dp_min(fit.threads, dp_max(bind_to_share(group, topology, nodes), 1));
    free(nodes);
    *threads = chosen_threads(wanted) ? chosen_threads(wanted) : fit.threads;
    DP_TRY(status);
    int computing = has_gpu ? 1 : *threads;
    if (dp_group_is_crowded(group, computing))
        dp_poll_never_spin();
    return warn_of_costs(group, dp_binding_cost(group, device, wanted), computing, err);
}

void dp_calm_openmp(char *const *argv) {
    int threads = chosen_threads(0);
    if (threads < 2 || has_wait_policy() || !dp_looks_crowded(threads))
        return;
    char *program = realpath("/proc/self/exe", NULL);
    if (program && setenv("OMP_WAIT_POLICY", "passive", 1) == 0)
        dp_process_replace(&(dp_process_options){.command = argv, .program = program});
    unsetenv("OMP_WAIT_POLICY");
    free(program);
}
