/* Dividing the cores of imagined machines. hwloc makes them up, or reads planted files. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/host.h"
#include "common/random.h"
#include "common/text.h"
#include "launcher/placement/assign.h"
#include "tests/unit/host/sandbox.h"
#include "tests/unit/host/suites.h"

enum { MOST_RANKS = 8, UNKNOWN = DP_UNKNOWN_NODE };

static const char *root;
static dp_topology *topology;

/* Frees both. */
static void plant(char *path, char *text) {
    write_file(path, text);
    free(path);
    free(text);
}

static void read_topology_with(const char *variable, const char *value) {
    dp_topology_free(topology);
    setenv(variable, value, 1);
    topology = dp_topology_read();
    unsetenv(variable);
}

/* As Linux numbers them, each core's second thread comes after all the first ones. */
static void imagine_machine(int sockets, int nodes_a_socket, int cores_a_node, bool has_smt) {
    char *description = dp_format("package:%d numa:%d core:%d pu:%s", sockets, nodes_a_socket,
                                  cores_a_node, has_smt ? "2(indexes=core)" : "1");
    read_topology_with("HWLOC_SYNTHETIC", description);
    free(description);
}

static cpu_set_t span(int first, int last) {
    cpu_set_t cpus = {0};
    for (int cpu = first; cpu <= last; cpu++)
        CPU_SET((size_t)cpu, &cpus);
    return cpus;
}

static void add_list(dp_text *text, const cpu_set_t *cpus) {
    const char *separator = "";
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        size_t first = cpu;
        if (!CPU_ISSET(cpu, cpus))
            continue;
        while (CPU_ISSET(cpu + 1, cpus))
            cpu++;
        dp_text_add(text, "%s%zu", separator, first);
        if (cpu > first)
            dp_text_add(text, "-%zu", cpu);
        separator = ",";
    }
}

/* Each rank's CPUs, as in "0-3 4-7". */
static char *list_shares(cpu_set_t allowed, int ranks, const int *nodes) {
    cpu_set_t shares[MOST_RANKS];
    dp_assign_cores(topology, &allowed, nodes, ranks, shares);
    dp_text text = {0};
    for (int rank = 0; rank < ranks; rank++) {
        dp_text_add(&text, "%s", rank ? " " : "");
        add_list(&text, &shares[rank]);
    }
    return text.data;
}

#define SHARES(allowed, ...)                                                                       \
    list_shares(allowed, DP_COUNT(((int[]){__VA_ARGS__})), (const int[]){__VA_ARGS__})

static void ranks_get_whole_cores_on_their_gpus_socket(void) {
    imagine_machine(2, 1, 8, true);
    CHECK_OWNED_TEXT(SHARES(span(0, 31), 1, 0, 1, 0), "8-11,24-27 0-3,16-19 12-15,28-31 4-7,20-23");
    CHECK_OWNED_TEXT(SHARES(span(0, 31), 1), "8-15,24-31");
}

static void a_socket_is_shared_out_with_the_gpus_node_first(void) {
    imagine_machine(2, 2, 4, false);
    CHECK_OWNED_TEXT(SHARES(span(0, 15), 1, 1, 3, 2), "0-1,4-5 2-3,6-7 12-15 8-11");
}

static void a_far_socket_is_used_only_by_ranks_with_too_few(void) {
    imagine_machine(2, 1, 10, false);
    CHECK_OWNED_TEXT(SHARES(span(0, 19), 0, 0), "0-4 5-9");
    CHECK_OWNED_TEXT(SHARES(span(0, 19), 0, 0, 0, 1), "0-3 4-6,10 7-9,11 12-19");
    CHECK_OWNED_TEXT(SHARES(span(10, 17), 0, 1), "10-13 14-17");
}

static void without_known_gpus_ranks_get_equal_runs(void) {
    imagine_machine(2, 1, 4, true);
    CHECK_OWNED_TEXT(SHARES(span(0, 15), UNKNOWN), "0-15");
    CHECK_OWNED_TEXT(SHARES(span(0, 15), UNKNOWN, UNKNOWN, UNKNOWN),
                     "0-2,8-10 3-5,11-13 6-7,14-15");
    CHECK_OWNED_TEXT(SHARES(span(0, 15), 1, UNKNOWN), "0-3,8-11 4-7,12-15");
    CHECK_OWNED_TEXT(SHARES(span(2, 11), 9, 9), "2-3,8-11 4-7"); /* A node of memory alone. */
}

static void nobody_is_bound_to_a_single_core(void) {
    imagine_machine(1, 1, 3, true);
    CHECK_OWNED_TEXT(SHARES(span(0, 5), 0, 0), "0-5 0-5");
    CHECK_OWNED_TEXT(SHARES(span(1, 1), 0, 0, 0), "1 1 1");
}

/* Each of two sockets is a node with four cores. The cgroup has only the first socket's. */
static void plant_confined_machine(void) {
    root = enter_sandbox();
    for (int cpu = 0; cpu < 8; cpu++) {
        plant(dp_format("sys/devices/system/cpu/cpu%d/topology/core_cpus", cpu),
              dp_format("%x\n", 1 << cpu));
        plant(dp_format("sys/devices/system/cpu/cpu%d/topology/package_cpus", cpu),
              dp_copy(cpu < 4 ? "0f\n" : "f0\n"));
    }
    write_file("sys/devices/system/node/node0/cpumap", "0f\n");
    write_file("sys/devices/system/node/node1/cpumap", "f0\n");
    write_file("proc/mounts", "cgroup /cg cgroup rw,cpuset 0 0\n");
    write_file("proc/self/cpuset", "/job\n");
    write_file("cg/job/cpuset.cpus", "0-3\n");
    write_file("cg/job/cpuset.mems", "0\n");
    read_topology_with("HWLOC_FSROOT", root);
}

static void a_gpu_outside_the_cgroups_nodes_is_still_located(void) {
    plant_confined_machine();
    CHECK(dp_topology_socket_of(topology, 0) == 0);
    CHECK(dp_topology_socket_of(topology, 1) == 1);
}

static void reading_the_topology_leaves_the_environment_alone(void) {
    unsetenv("HWLOC_PLUGINS_PATH");
    read_topology_with("HWLOC_SYNTHETIC", "pu:1");
    CHECK(!getenv("HWLOC_PLUGINS_PATH"));
    setenv("HWLOC_PLUGINS_PATH", "/absent", 1);
    read_topology_with("HWLOC_SYNTHETIC", "pu:1");
    CHECK_TEXT(dp_variable("HWLOC_PLUGINS_PATH") ? getenv("HWLOC_PLUGINS_PATH") : "", "/absent");
    unsetenv("HWLOC_PLUGINS_PATH");
}

static void check_shares(const cpu_set_t *allowed, const cpu_set_t *shares, int ranks) {
    cpu_set_t cores = dp_topology_cores(topology, allowed), taken = {0}, overlap;
    int fair = CPU_COUNT(&cores) / ranks;
    for (int rank = 0; rank < ranks; rank++) {
        CPU_AND(&overlap, &shares[rank], allowed);
        CHECK(CPU_EQUAL(&overlap, fair < 2 ? allowed : &shares[rank]));
        cores = dp_topology_cores(topology, &shares[rank]);
        CPU_AND(&overlap, &cores, &taken);
        CHECK(fair < 2 || CPU_COUNT(&overlap) == 0);
        CHECK(CPU_COUNT(&cores) >= dp_min(fair, 4));
        CPU_OR(&taken, &taken, &cores);
    }
}

static void any_division_is_disjoint_allowed_and_starves_nobody(void) {
    imagine_machine(2, 2, 6, true);
    for (uint64_t seed = 0; seed < 200; seed++) {
        set_context("seed %d", (int)seed);
        int ranks = 1 + (int)(seed % MOST_RANKS), nodes[MOST_RANKS];
        cpu_set_t allowed = span(0, 0), shares[MOST_RANKS];
        for (size_t cpu = 0; cpu < 48; cpu++) {
            if (dp_random(seed, cpu) % 5 <= seed % 5)
                CPU_SET(cpu, &allowed);
        }
        for (int rank = 0; rank < ranks; rank++)
            nodes[rank] = (int)(dp_random(seed, 100 + (uint64_t)rank) % 4);
        dp_assign_cores(topology, &allowed, nodes, ranks, shares);
        check_shares(&allowed, shares, ranks);
    }
}

static void plant_gpu(const char *bus, const char *model, int minor, int node, bool is_given) {
    plant(dp_format("proc/driver/nvidia/gpus/0000:%s:00.0/information", bus),
          dp_format("Model: \t\t %s\nIRQ:   \t\t 77\nGPU UUID: \t GPU-%s00-5ca1ab1e\n"
                    "Bus Location: \t 0000:%s:00.0\nDevice Minor: \t %d\n",
                    model, bus, bus, minor));
    plant(dp_format("sys/bus/pci/devices/0000:%s:00.0/numa_node", bus), dp_format("%d\n", node));
    if (is_given)
        plant(dp_format("dev/nvidia%d", minor), dp_copy(""));
}

/* Of three ranks. */
static char *gpu_nodes(const char *visible) {
    int nodes[3];
    if (visible)
        setenv("CUDA_VISIBLE_DEVICES", visible, 1);
    bool found = dp_gpu_nodes(root, 3, nodes);
    unsetenv("CUDA_VISIBLE_DEVICES");
    return found ? dp_format("%d %d %d", nodes[0], nodes[1], nodes[2]) : dp_copy("none");
}

static void gpus_are_numbered_as_cuda_does(void) {
    root = enter_sandbox();
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("CUDA_DEVICE_ORDER");
    CHECK_OWNED_TEXT(gpu_nodes(NULL), "none");
    plant_gpu("b7", "A100", 0, 5, true);
    plant_gpu("0f", "A100", 3, 3, true);
    plant_gpu("47", "A100", 2, 1, false);
    plant_gpu("87", "A100", 1, 7, true);
    CHECK_OWNED_TEXT(gpu_nodes(NULL), "3 7 5");
    CHECK_OWNED_TEXT(gpu_nodes("2, 0"), "5 3 5");
    CHECK_OWNED_TEXT(gpu_nodes("GPU-87,GPU-b700-5ca1ab1e"), "7 5 7");
    CHECK_OWNED_TEXT(gpu_nodes("1,9,0"), "7 7 7");
    CHECK_OWNED_TEXT(gpu_nodes("MIG-12"), "-1 -1 -1");
    CHECK_OWNED_TEXT(gpu_nodes(""), "none");
    CHECK_OWNED_TEXT(gpu_nodes("-1"), "none");
    plant_gpu("01", "T4", 4, 0, true);
    CHECK_OWNED_TEXT(gpu_nodes(NULL), "-1 -1 -1");
    setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", 1);
    CHECK_OWNED_TEXT(gpu_nodes(NULL), "0 3 7");
    unsetenv("CUDA_DEVICE_ORDER");
}

static const char *cost(dp_binding binding) {
    const char *text = dp_binding_drawback(topology, &binding);
    return text ? text : "none";
}

static void a_binding_is_blamed_only_where_it_costs(void) {
    imagine_machine(2, 1, 8, false);
    cpu_set_t all = span(0, 15), first = span(0, 7);
    CHECK_CONTAINS(cost((dp_binding){span(0, 0), all, 0, 2, 1, 0}), "to one core");
    CHECK_TEXT(cost((dp_binding){span(0, 0), all, 2, 2, 0, 0}), "none");
    CHECK_TEXT(cost((dp_binding){span(0, 0), span(0, 1), 0, 2, 0, UNKNOWN}), "none");
    CHECK_CONTAINS(cost((dp_binding){first, all, 0, 1, 0, UNKNOWN}), "fewer cores");
    CHECK_TEXT(cost((dp_binding){first, all, 0, 1, 8, UNKNOWN}), "none");
    CHECK_TEXT(cost((dp_binding){first, all, 0, 4, 1, 0}), "none");
    CHECK_CONTAINS(cost((dp_binding){first, all, 0, 4, 1, 1}), "another socket");
    CHECK_TEXT(cost((dp_binding){span(0, 3), first, 0, 2, 1, 1}), "none");
}

static void *affinity_after_barrier(void *barrier) {
    static cpu_set_t seen;
    pthread_barrier_wait(barrier);
    seen = dp_host_affinity(0);
    return &seen;
}

static void threads_that_run_already_are_bound_too(void) {
    int cpu = sched_getcpu();
    cpu_set_t before = dp_host_affinity(0), one = span(cpu, cpu);
    pthread_barrier_t barrier;
    pthread_t thread;
    void *seen = NULL;
    pthread_barrier_init(&barrier, NULL, 2);
    REQUIRE(pthread_create(&thread, NULL, affinity_after_barrier, &barrier) == 0);
    dp_topology *machine = dp_topology_read();
    CHECK(dp_topology_bind(machine, &one));
    pthread_barrier_wait(&barrier);
    pthread_join(thread, &seen);
    pthread_barrier_destroy(&barrier);
    CHECK(dp_topology_bind(machine, &before));
    dp_topology_free(machine);
    CHECK(CPU_EQUAL((cpu_set_t *)seen, &one));
}

static void the_tightest_quota_of_either_cgroup_version_counts(void) {
    root = enter_sandbox();
    CHECK_NEAR(dp_host_cpu_quota_under(root), 0, 0);
    write_file("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/slurm/job\n0::/pod/box\n");
    write_file("sys/fs/cgroup/pod/box/cpu.max", "max 100000\n");
    write_file("sys/fs/cgroup/pod/cpu.max", "650000 100000\n");
    CHECK_NEAR(dp_host_cpu_quota_under(root), 6.5, 0);
    write_file("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    write_file("sys/fs/cgroup/cpu/slurm/job/cpu.cfs_quota_us", "150000\n");
    write_file("sys/fs/cgroup/cpu/slurm/job/cpu.cfs_period_us", "50000\n");
    CHECK_NEAR(dp_host_cpu_quota_under(root), 3, 0);
}

/* A thread that only yields makes no voluntary switch. */
static long sleeps_in_short_waits(void) {
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    for (int i = 0; i < 20; i++)
        dp_poll_pause(&(dp_poll){dp_now() - 5e-3});
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_nvcsw - before.ru_nvcsw;
}

static void a_crowded_process_sleeps_even_in_short_waits(void) {
    CHECK(sleeps_in_short_waits() < 10);
    dp_poll_never_spin();
    CHECK(sleeps_in_short_waits() >= 10);
}

HOST_SUITE("placement", TEST(ranks_get_whole_cores_on_their_gpus_socket),
           TEST(a_socket_is_shared_out_with_the_gpus_node_first),
           TEST(a_far_socket_is_used_only_by_ranks_with_too_few),
           TEST(without_known_gpus_ranks_get_equal_runs), TEST(nobody_is_bound_to_a_single_core),
           TEST(a_crowded_process_sleeps_even_in_short_waits),
           TEST(any_division_is_disjoint_allowed_and_starves_nobody),
           TEST(a_gpu_outside_the_cgroups_nodes_is_still_located),
           TEST(reading_the_topology_leaves_the_environment_alone),
           TEST(gpus_are_numbered_as_cuda_does), TEST(a_binding_is_blamed_only_where_it_costs),
           TEST(threads_that_run_already_are_bound_too),
           TEST(the_tightest_quota_of_either_cgroup_version_counts));
