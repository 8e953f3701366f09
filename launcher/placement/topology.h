/* Where a machine's cores and GPUs are. A CPU is a hardware thread, under the number that Linux
 * gives it. A core is named by its first CPU, and a node is a NUMA node. */
#pragma once

#include <sched.h>

#include "common/base.h"

enum { DP_UNKNOWN_NODE = -1 };

typedef struct {
    struct {
        int core, node, socket;
    } cpus[CPU_SETSIZE];
    struct hwloc_topology *hwloc; /* It is NULL if hwloc has failed. */
} dp_topology;

/* A CPU that hwloc does not know counts as a core of its own, in no node. */
dp_topology *dp_topology_read(void);
void dp_topology_free(dp_topology *topology);
/* Reads the topology once, and keeps it. Reading changes the environment for a moment, so the first
 * call must come before any thread that looks at the environment is started. */
const dp_topology *dp_machine_topology(void);
/* Returns the cores that have a CPU in `cpus`. */
cpu_set_t dp_topology_cores(const dp_topology *topology, const cpu_set_t *cpus);
/* Returns the socket that holds a node's CPUs, or -1 if the node has none. */
int dp_topology_socket_of(const dp_topology *topology, int node);
/* Binds every thread of this process to `cpus`. Returns false if the system refuses. */
bool dp_topology_bind(const dp_topology *topology, const cpu_set_t *cpus);

/* Fills in the node of the GPU that each of this machine's ranks takes, or DP_UNKNOWN_NODE, and
 * returns whether there are GPUs. It does not load CUDA, which takes seconds. /proc, /sys and /dev
 * are looked for under `root`, which is "" except in tests. */
bool dp_gpu_nodes(const char *root, int ranks, int *nodes);
