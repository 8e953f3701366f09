/* Divides a machine's cores among its ranks. A pure function, so each rank works it out alone. */
#pragma once

#include "launcher/placement/topology.h"

/* Gives each rank whole cores of `allowed`, in `shares`. Those of a rank whose GPU is in
 * `gpu_nodes[rank]` are that node's first, then its socket's, and another socket's only while it
 * has too few. If any node is unknown, the ranks get equal runs of neighbouring cores. Where there
 * are not two cores a rank, each gets all: one core would starve its loader and writer threads. */
void dp_assign_cores(const dp_topology *topology, const cpu_set_t *allowed, const int *gpu_nodes,
                     int ranks, cpu_set_t *shares);
