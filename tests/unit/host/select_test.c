/* Choosing a device on an imagined machine. No CUDA module lies beside this program, so any
 * attempt to use a GPU fails, whatever the real machine has. */
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "kernels/select.h"
#include "tests/unit/host/sandbox.h"
#include "tests/unit/host/suites.h"

static const char *root;

static void add_card(const char *slot, const char *vendor, const char *class) {
    const char *names[] = {"vendor", "class"}, *values[] = {vendor, class};
    for (int i = 0; i < DP_COUNT(names); i++) {
        char *path = dp_format("sys/bus/pci/devices/%s/%s", slot, names[i]);
        write_file(path, values[i]);
        free(path);
    }
}

static void start_machine(void) {
    root = enter_sandbox();
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("DPTRAIN_CUDA_MODULE");
    unsetenv("DPTRAIN_CPU_ISA");
    unsetenv("DPTRAIN_REQUIRE_GPU");
}

static void start_machine_with_gpu(void) {
    start_machine();
    add_card("0000:00:02.0", "0x8086\n", "0x030000\n");
    add_card("0000:3b:00.0", "0x10de\n", "0x030200\n");
}

static void check_cpu(dp_device_choice choice, const char *reason) {
    dp_selection selection;
    dp_error err;
    REQUIRE_OK(dp_device_select(&(dp_device_request){choice, 0, 2, root}, &selection, &err), &err);
    CHECK(selection.device->info.target.kind == DP_DEVICE_CPU && !selection.module);
    CHECK_INT(selection.device->info.target.threads, 2);
    CHECK_TEXT(selection.reason ? selection.reason : "", reason);
    dp_device_close(selection.device);
}

static dp_error refusal(dp_device_choice choice) {
    dp_selection selection;
    dp_error err = {""};
    CHECK_INT(dp_device_select(&(dp_device_request){choice, 0, 1, root}, &selection, &err),
              DP_BAD_INPUT);
    CHECK(!selection.device);
    dp_device_close(selection.device);
    return err;
}

static void no_gpu_gives_the_cpu(void) {
    start_machine();
    check_cpu(DP_CHOOSE_AUTO, "found no NVIDIA GPU");
    add_card("0000:00:02.0", "0x8086\n", "0x030000\n"); /* Another maker's graphics. */
    add_card("0000:00:03.0", "0x10de\n", "0x040300\n"); /* NVIDIA's audio. */
    check_cpu(DP_CHOOSE_AUTO, "found no NVIDIA GPU");
}

static void a_gpu_without_its_driver_is_an_error(void) {
    start_machine_with_gpu();
    dp_error err = refusal(DP_CHOOSE_AUTO);
    CHECK_CONTAINS(err.message, "has an NVIDIA GPU, but it cannot be used");
    CHECK_CONTAINS(err.message, "There is no /dev/nvidiactl");
    CHECK_CONTAINS(err.message, "run.device=cpu");
}

static void a_driver_without_the_module_is_an_error(void) {
    const char *signs[] = {"dev/nvidiactl", "usr/lib/wsl/lib/libcuda.so.1"};
    for (int i = 0; i < DP_COUNT(signs); i++) {
        start_machine();
        write_file(signs[i], "");
        dp_error err = refusal(DP_CHOOSE_AUTO);
        CHECK_CONTAINS(err.message, DP_MODULE_FILE " is missing");
        CHECK(!strstr(err.message, "nvidiactl"));
    }
}

static void a_named_module_that_does_not_load_is_an_error(void) {
    start_machine();
    write_file("broken.so", "not a library");
    setenv("DPTRAIN_CUDA_MODULE", "broken.so", 1);
    dp_error err = refusal(DP_CHOOSE_AUTO);
    CHECK_CONTAINS(err.message, "does not load");
    CHECK_CONTAINS(err.message, "broken.so");
}

static void hidden_gpus_give_the_cpu(void) {
    start_machine_with_gpu();
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    check_cpu(DP_CHOOSE_AUTO, "CUDA_VISIBLE_DEVICES hides all GPUs");
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    check_cpu(DP_CHOOSE_AUTO, "CUDA_VISIBLE_DEVICES hides all GPUs");
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    refusal(DP_CHOOSE_AUTO);
}

static void an_explicit_choice_is_never_overruled(void) {
    start_machine_with_gpu();
    check_cpu(DP_CHOOSE_CPU, "");
    start_machine();
    dp_error err = refusal(DP_CHOOSE_CUDA);
    CHECK_CONTAINS(err.message, "run.device is cuda, but no GPU can be used");
}

static void the_image_takes_the_cpu_only_when_told_to(void) {
    start_machine();
    setenv("DPTRAIN_REQUIRE_GPU", "1", 1);
    dp_error err = refusal(DP_CHOOSE_AUTO);
    CHECK_CONTAINS(err.message, "there is no NVIDIA GPU. Start the container with --gpus all");
    int gpus = -1;
    CHECK_INT(dp_device_count_gpus(&(dp_device_request){.system_root = root}, &gpus, &err),
              DP_BAD_INPUT);
    check_cpu(DP_CHOOSE_CPU, "");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    err = refusal(DP_CHOOSE_AUTO);
    CHECK_CONTAINS(err.message, "CUDA_VISIBLE_DEVICES hides all GPUs");
    setenv("DPTRAIN_REQUIRE_GPU", "0", 1);
    check_cpu(DP_CHOOSE_AUTO, "CUDA_VISIBLE_DEVICES hides all GPUs");
}

static void an_unknown_instruction_set_is_an_error(void) {
    start_machine();
    setenv("DPTRAIN_CPU_ISA", "mmx", 1);
    dp_error err = refusal(DP_CHOOSE_CPU);
    CHECK_CONTAINS(err.message, "DPTRAIN_CPU_ISA is 'mmx'");
    unsetenv("DPTRAIN_CPU_ISA");
}

HOST_SUITE("select", TEST(no_gpu_gives_the_cpu), TEST(a_gpu_without_its_driver_is_an_error),
           TEST(a_driver_without_the_module_is_an_error),
           TEST(a_named_module_that_does_not_load_is_an_error), TEST(hidden_gpus_give_the_cpu),
           TEST(an_explicit_choice_is_never_overruled),
           TEST(the_image_takes_the_cpu_only_when_told_to),
           TEST(an_unknown_instruction_set_is_an_error));
