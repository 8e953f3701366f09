#include "launcher/launch/host_names.h"

#include <netdb.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

static bool is_loopback(const struct addrinfo *found) {
    const void *address = found->ai_addr;
    if (found->ai_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool dp_names_networked_host(const char *name) {
    struct addrinfo *found = NULL;
    if (getaddrinfo(name, NULL, NULL, &found) != 0)
        return false;
    bool is_networked = !is_loopback(found);
    freeaddrinfo(found);
    return is_networked;
}

bool dp_names_this_host(const char *name) {
    struct addrinfo *found = NULL;
    if (getaddrinfo(name, NULL, NULL, &found) != 0)
        return false;
    int probe = socket(found->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_own = probe >= 0 && bind(probe, found->ai_addr, found->ai_addrlen) == 0;
    if (probe >= 0)
        close(probe);
    freeaddrinfo(found);
    return is_own;
}

const char *dp_find_this_host(const char *hosts) {
    for (const char *entry = hosts; entry; entry = strchr(entry, ',')) {
        entry += *entry == ',';
        char *name = dp_copy_n(entry, strcspn(entry, ":,"));
        bool is_own = dp_names_this_host(name);
        free(name);
        if (is_own)
            return entry;
    }
    return NULL;
}
