/* Which cloud is watched. Nothing here opens a connection. */
#include <stdlib.h>

#include "launcher/preemption/cloud.h"
#include "tests/unit/host/sandbox.h"
#include "tests/unit/host/suites.h"

static void start_machine(const char *vendor) {
    setenv(DP_FAKE_SYS_VARIABLE, enter_sandbox(), 1);
    write_file("class/dmi/id/sys_vendor", vendor);
}

static void auto_goes_by_the_firmware(void) {
    start_machine("Amazon EC2\n");
    CHECK(dp_cloud_to_watch(DP_CLOUD_AUTO, true, false) == DP_CLOUD_AWS);
    CHECK(dp_cloud_to_watch(DP_CLOUD_NONE, true, true) == DP_CLOUD_NONE);
    CHECK(dp_cloud_to_watch(DP_CLOUD_GCP, true, false) == DP_CLOUD_GCP);
    start_machine("Microsoft Corporation\n"); /* Hyper-V on a desk says so too. */
    CHECK(dp_cloud_to_watch(DP_CLOUD_AUTO, true, true) == DP_CLOUD_NONE);
    start_machine("Xen\n");
    write_file("class/dmi/id/bios_version", "4.11.amazon\n");
    CHECK(dp_cloud_to_watch(DP_CLOUD_AUTO, true, false) == DP_CLOUD_AWS);
}

static void a_made_up_machine_needs_an_endpoint(void) {
    start_machine("Amazon EC2\n");
    CHECK(dp_cloud_to_watch(DP_CLOUD_AUTO, false, false) == DP_CLOUD_NONE);
    CHECK(dp_cloud_to_watch(DP_CLOUD_AUTO, false, true) == DP_CLOUD_NONE);
}

HOST_SUITE("cloud", TEST(auto_goes_by_the_firmware), TEST(a_made_up_machine_needs_an_endpoint));
