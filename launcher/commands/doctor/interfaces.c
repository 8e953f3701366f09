#include "launcher/commands/doctor/interfaces.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

static const char check[] = "interfaces";
/* Bridges and links of containers and virtual machines, which other nodes do not reach. */
static const char inward[] = "docker,br-,veth,virbr,lxcbr,lxdbr,podman,cni,cali";

static bool has_ip(const struct ifaddrs *entry) {
    return entry->ifa_addr &&
           (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6);
}

static bool reaches_other_nodes(const struct ifaddrs *entry) {
    return (entry->ifa_flags & IFF_RUNNING) && !(entry->ifa_flags & IFF_LOOPBACK) &&
           !dp_filter_admits(inward, entry->ifa_name, 0);
}

static const struct ifaddrs *first_match(const struct ifaddrs *entry, const char *filter) {
    while (entry && !(has_ip(entry) && dp_filter_admits(filter, entry->ifa_name, 0)))
        entry = entry->ifa_next;
    return entry;
}

/* The interface over which NCCL's ranks find each other. */
static const struct ifaddrs *nccl_choice(const struct ifaddrs *all, const char *filter) {
    static const char *const preferences[] = {"ib", "^docker,lo", "docker", "lo"};
    if (filter)
        return first_match(all, filter);
    const struct ifaddrs *choice = NULL;
    for (int i = 0; !choice && i < DP_COUNT(preferences); i++)
        choice = first_match(all, preferences[i]);
    return choice;
}

static void list_interfaces(dp_exam *exam, const struct ifaddrs *all) {
    dp_text list = {0};
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        char address[INET6_ADDRSTRLEN] = "";
        if (!has_ip(entry) || !reaches_other_nodes(entry))
            continue;
        const struct sockaddr_in *four = (const void *)entry->ifa_addr;
        const struct sockaddr_in6 *six = (const void *)entry->ifa_addr;
        if (entry->ifa_addr->sa_family == AF_INET)
            inet_ntop(AF_INET, &four->sin_addr, address, sizeof address);
        else if (!IN6_IS_ADDR_LINKLOCAL(&six->sin6_addr))
            inet_ntop(AF_INET6, &six->sin6_addr, address, sizeof address);
        if (address[0])
            dp_text_add(&list, "%s%s %s", list.data ? ", " : "", entry->ifa_name, address);
    }
    dp_exam_add(exam, check, DP_FINE, NULL, "%s",
                list.data ? list.data : "none leads to other nodes");
    free(list.data);
}

static void examine_choice(dp_exam *exam, const struct ifaddrs *all) {
    static const char fix[] = "set nccl.socket_ifname to one of those above";
    const char *filter = dp_exam_setting(exam, "NCCL_SOCKET_IFNAME");
    const struct ifaddrs *choice = nccl_choice(all, filter);
    dp_level failure = exam->uses_nccl ? DP_ERROR : DP_WARNING;
    if (!choice && filter)
        dp_exam_add(exam, check, failure, fix,
                    "NCCL_SOCKET_IFNAME=%.200s matches no interface that has an address", filter);
    else if (!exam->has_gpus)
        return;
    else if (!choice)
        dp_exam_add(exam, check, failure, "run ip link set lo up",
                    "no interface has an address, and NCCL needs one even on one node");
    else if (exam->spans_nodes && !reaches_other_nodes(choice))
        dp_exam_add(exam, check, failure, fix, "NCCL would use %s, which other nodes cannot reach",
                    choice->ifa_name);
    else
        dp_exam_add(exam, check, DP_FINE, NULL, "NCCL would use %s%s", choice->ifa_name,
                    reaches_other_nodes(choice) ? "" : ", which serves this node only");
}

/* Every node's docker0 has the same address, so MPI takes them for one network. */
static void examine_bridges(dp_exam *exam, const struct ifaddrs *all) {
    const struct ifaddrs *bridge = first_match(all, inward);
    if (bridge && bridge->ifa_addr->sa_family == AF_INET &&
        !getenv("OMPI_MCA_btl_tcp_if_include") && !getenv("OMPI_MCA_btl_tcp_if_exclude"))
        dp_exam_add(exam, check, DP_WARNING,
                    "set OMPI_MCA_btl_tcp_if_include to one of those above, in the config's env "
                    "section",
                    "MPI over TCP may try to reach other nodes through %s, and hang",
                    bridge->ifa_name);
}

void dp_examine_interfaces(dp_exam *exam, const struct ifaddrs *all) {
    list_interfaces(exam, all);
    examine_choice(exam, all);
    if (exam->spans_nodes)
        examine_bridges(exam, all);
}
