/* Divides a machine's cores among its ranks, and judges a division that mpirun has made. These are
 * pure functions, so each rank works the answer out alone. */
#pragma once

#include "launcher/placement/topology.h"

/* Gives each rank whole cores of `allowed`, in `shares`. A rank first gets cores of its GPU's node,
 * `gpu_nodes[rank]`, then of that node's socket, and of another socket only while it has too few.
 * If any node is unknown, the ranks get equal runs of neighbouring cores. With fewer than two cores
 * a rank, each rank gets all, because one core would starve its loader and writer threads. */
void dp_assign_cores(const dp_topology *topology, const cpu_set_t *allowed, const int *gpu_nodes,
                     int ranks, cpu_set_t *shares);

typedef struct {
    cpu_set_t own, job; /* These are the rank's affinity and its mpirun's. */
    double quota;       /* The cgroup allows this many cores; 0 means no limit. */
    int ranks;          /* This machine has that many. */
    int threads;        /* That many compute on the CPU; 0 means one for each core. */
    int gpu_node;
} dp_binding;

/* Returns NULL if the binding costs no speed. Otherwise it returns the end of a sentence that
 * starts "mpirun has bound this rank". */
const char *dp_binding_drawback(const dp_topology *topology, const dp_binding *binding);
