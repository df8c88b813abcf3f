/* The choice of a job's arithmetic, from descriptions of devices that stand in for the real ones. */
#include "check.h"
#include "cluster/arithmetic.h"

#include <string.h>

int main(void) {
    const fg_device_info v100 = {.family = "fp32", .architecture = 70};
    const fg_device_info a100 = {.family = "mma", .architecture = 80};
    const fg_device_info l40 = {.family = "mma", .architecture = 89};
    const fg_device_info h100 = {.family = "sm90", .architecture = 90};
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
        {{&a100, &h100}, {"mma", "mma"}, "gpu mma mixed", "", true},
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
