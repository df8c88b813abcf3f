/* The choice of a job's arithmetic, from descriptions of devices that stand in for the real ones. */
#include "check.h"
#include "library/devices.h"

#include <string.h>

/* GPUs 0 and 1 are H100s, and GPU 2 is an A100. */
static fg_status describe_gpu(int ordinal, fg_device_info *info, fg_error *error) {
    (void)error;
    *info = (fg_device_info){.family = ordinal < 2 ? "sm90" : "mma", .architecture = ordinal < 2 ? 90 : 80};
    return FG_OK;
}

static void test_the_librarys_choice(void) {
    const fg_backend gpus = {.info = describe_gpu};
    fg_device_list devices = {2, {{&gpus, 0, NULL}, {&gpus, 1, NULL}, {&gpus, 2, NULL}}};
    fg_arithmetic arithmetic;
    fg_device_options options = {.precision = FG_PRECISION_EXACT};
    fg_error error;
    CHECK(fg_library_choose_kernels(&devices, &arithmetic, &options, &error) == FG_OK && !options.kernels,
          "like GPUs keep their kernels");
    devices.count = 3;
    CHECK(fg_library_choose_kernels(&devices, &arithmetic, &options, &error) == FG_OK && options.kernels &&
              strcmp(options.kernels, "fp32") == 0,
          "unlike GPUs are held to float32");
}

int main(void) {
    test_the_librarys_choice();
    const fg_device_info v100 = {.family = "fp32", .architecture = 70};
    const fg_device_info a100 = {.family = "mma", .architecture = 80};
    const fg_device_info l40 = {.family = "mma", .architecture = 89};
    const fg_device_info h100 = {.family = "sm90", .architecture = 90};
    const fg_device_info b200 = {.family = "cublas", .architecture = 100};
    const fg_device_info avx512 = {.family = "avx512"};
    const fg_device_info avx2 = {.family = "avx2"};
    const fg_device_info portable = {.family = "portable"};
    const struct {
        const fg_device_info *devices[2];
        const char *kernels[2];
        const char *name, *held_to;
        bool unlike;
    } cases[] = {
        {{&h100, &h100}, {NULL, NULL}, "gpu sm90", "", false},
        {{&h100, &h100}, {NULL, "mma"}, "gpu mma sm_9x", "mma", false},
        {{&a100, &l40}, {"sm90", "sm90"}, "gpu mma sm_8x", "", false},
        {{&a100, &h100}, {NULL, NULL}, "gpu fp32", "fp32", true},
        {{&a100, &h100}, {"sm90", "sm90"}, "gpu fp32", "fp32", true},
        {{&a100, &h100}, {"mma", "mma"}, "gpu mma mixed", "", true},
        {{&b200, &b200}, {NULL, NULL}, "gpu cublas sm_10x", "", false},
        {{&b200, &b200}, {"mma", "mma"}, "gpu mma sm_10x", "", false},
        {{&b200, &h100}, {NULL, NULL}, "gpu fp32", "fp32", true},
        {{&h100, &v100}, {NULL, NULL}, "gpu fp32", "fp32", false},
        {{&avx512, &avx2}, {NULL, NULL}, "cpu fma", "", false},
        {{&avx512, &portable}, {NULL, NULL}, "cpu portable", "portable", false},
        {{&h100, &avx2}, {NULL, NULL}, "cpu fma and gpu sm90", "", false},
    };
    for (size_t i = 0; i < FG_LENGTH(cases); i++) {
        fg_device_arithmetic devices[2];
        for (int d = 0; d < 2; d++)
            devices[d] = fg_arithmetic_of(cases[i].devices[d], cases[i].devices[d]->architecture > 0,
                                          FG_PRECISION_EXACT, cases[i].kernels[d]);
        fg_arithmetic chosen = fg_arithmetic_choose(devices, 2);
        const char *held_to = devices[0].is_gpu ? chosen.gpu_family : chosen.cpu_family;
        CHECK(strcmp(chosen.name, cases[i].name) == 0 && strcmp(held_to, cases[i].held_to) == 0 &&
                  chosen.unlike_tensor_cores == cases[i].unlike,
              "case %zu: %s, held to '%s'", i, chosen.name, held_to);
    }
    fg_device_arithmetic plain = fg_arithmetic_of(&h100, true, FG_PRECISION_FP32, NULL);
    CHECK(strcmp(fg_arithmetic_choose(&plain, 1).name, "gpu fp32") == 0, "float32 needs no tensor cores");
    return 0;
}
