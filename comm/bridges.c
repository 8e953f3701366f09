#include "comm/bridges.h"

#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdlib.h>

#include "comm/mpi_library.h"
#include "common/text.h"

/* Docker names the bridge of a user's network by 12 digits; br-ex and its like are real links. */
static const char *const local_patterns[] = {
    "docker*",   "br-????????????", "virbr*",       "podman*",    "cni-podman*",
    "lx[cd]br*", "incusbr*",        "nodelocaldns", "kube-ipvs*",
};

static bool is_local(const char *interface) {
    for (int i = 0; i < DP_COUNT(local_patterns); i++) {
        if (fnmatch(local_patterns[i], interface, 0) == 0)
            return true;
    }
    return false;
}

/* Adds this machine's bridges, each after a comma. False if it has no other link. */
static bool add_bridges(dp_text *names) {
    struct ifaddrs *all = NULL;
    bool has_link = false;
    if (getifaddrs(&all) != 0)
        return false;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (!one->ifa_addr || one->ifa_addr->sa_family != AF_INET || one->ifa_flags & IFF_LOOPBACK)
            continue;
        if (is_local(one->ifa_name))
            dp_text_add(names, ",%s", one->ifa_name);
        else
            has_link = true;
    }
    freeifaddrs(all);
    return has_link;
}

/* Open MPI refuses an include and an exclude parameter at once. */
void dp_keep_ranks_off_bridges(void) {
    dp_text names = {0};
    dp_text_add(&names, "127.0.0.1/8,sppp"); /* Open MPI's default. */
    size_t usual = names.length;
    if (add_bridges(&names) && names.length > usual && !dp_mpi_parameter_is_set("btl_tcp_if_"))
        setenv("OMPI_MCA_btl_tcp_if_exclude", names.data, 1);
    free(names.data);
}

void dp_keep_daemons_off_bridges(void) {
    dp_text names = {0};
    dp_text_add(&names, "lo,docker0,virbr0"); /* Other hosts may have what this one lacks. */
    if (add_bridges(&names) && !dp_mpi_parameter_is_set("oob_tcp_if_") &&
        !dp_mpi_parameter_is_set("prte_if_")) {
        setenv("OMPI_MCA_oob_tcp_if_exclude", names.data, 1);
        /* Open MPI 5.0's mpirun crashes on a list of more than one. */
        setenv("PRTE_MCA_prte_if_exclude", "docker0", 1);
    }
    free(names.data);
}
