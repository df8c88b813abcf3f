#include "runtime/arithmetic.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* By level. A device that runs one family also runs those before it. */
static const char *const cpu_families[] = {"portable", "avx2", "avx512", NULL};
static const char *const gpu_families[] = {"fp32", "mma", "cublas", "split", "sm90", NULL};

enum {
    CPU_FMA = 1,    /* from this level on, CPU kernels give the same bytes */
    GPU_MMA = 1,    /* the one family of tensor kernels that several generations run; each rounds its sums its
                       own way */
    GPU_CUBLAS = 2, /* it has mma's kernels for all but the large linear layers */
};

/* INT_MAX if it is not among them. */
static int level_of(const char *const *families, const char *name) {
    for (int level = 0; name && families[level]; level++)
        if (strcmp(families[level], name) == 0)
            return level;
    return INT_MAX;
}

fg_device_arithmetic fg_arithmetic_of(const fg_device_info *info, bool is_gpu, fg_precision precision,
                                      const char *kernels) {
    const char *const *families = is_gpu ? gpu_families : cpu_families;
    int allowed = level_of(families, kernels);
    int level = FG_MIN(level_of(families, info->family), allowed);
    return (fg_device_arithmetic){.is_gpu = is_gpu,
                                  .level = is_gpu ? (precision == FG_PRECISION_FP32 ? 0 : level)
                                                  : FG_MIN(level, CPU_FMA),
                                  .generation = is_gpu ? info->architecture / 10 : 0,
                                  .accepts_unlike_bytes = is_gpu && allowed == GPU_MMA};
}

fg_status fg_arithmetic_describe(const fg_device_list *devices, fg_precision precision, const char *kernels,
                                 fg_device_arithmetic *described, fg_error *error) {
    for (int i = 0; i < devices->count; i++) {
        fg_device_id id = devices->ids[i];
        fg_device_info info;
        FG_TRY(id.backend->info(id.ordinal, &info, error));
        described[i] = fg_arithmetic_of(&info, !fg_is_cpu(id), precision, kernels);
    }
    return FG_OK;
}

/* What the devices of one kind have in common. */
typedef struct {
    int count, level, generation;
    bool same_level, same_generation, accepts_unlike_bytes;
} common;

static common find_common(const fg_device_arithmetic *devices, int count, bool gpus) {
    common all = {0};
    for (const fg_device_arithmetic *device = devices; device < devices + count; device++) {
        if (device->is_gpu != gpus)
            continue;
        if (all.count++ == 0)
            all = (common){1, device->level, device->generation, true, true, true};
        all.same_level &= device->level == all.level;
        all.same_generation &= device->generation == all.generation;
        all.accepts_unlike_bytes &= device->accepts_unlike_bytes;
        all.level = FG_MIN(all.level, device->level);
    }
    return all;
}

static void choose_for_gpus(common gpus, fg_arithmetic *chosen, char *name, size_t size) {
    chosen->unlike_tensor_cores = !gpus.same_generation && gpus.level >= GPU_MMA;
    int level = chosen->unlike_tensor_cores && !gpus.accepts_unlike_bytes ? 0 : gpus.level;
    if (!gpus.same_level || level != gpus.level)
        snprintf(chosen->gpu_family, sizeof chosen->gpu_family, "%s", gpu_families[level]);
    if (level != GPU_MMA && level != GPU_CUBLAS)
        snprintf(name, size, "gpu %s", gpu_families[level]);
    else if (gpus.same_generation)
        snprintf(name, size, "gpu %s sm_%dx", gpu_families[level], gpus.generation);
    else
        snprintf(name, size, "gpu mma mixed");
}

fg_arithmetic fg_arithmetic_choose(const fg_device_arithmetic *devices, int count) {
    fg_arithmetic chosen = {.name = ""};
    common cpus = find_common(devices, count, false);
    common gpus = find_common(devices, count, true);
    size_t length = 0;
    if (cpus.count > 0) {
        length = (size_t)snprintf(chosen.name, sizeof chosen.name, "cpu %s%s",
                                  cpus.level == CPU_FMA ? "fma" : "portable", gpus.count > 0 ? " and " : "");
        if (!cpus.same_level)
            snprintf(chosen.cpu_family, sizeof chosen.cpu_family, "%s", cpu_families[cpus.level]);
    }
    if (gpus.count > 0)
        choose_for_gpus(gpus, &chosen, chosen.name + length, sizeof chosen.name - length);
    return chosen;
}

const char *fg_arithmetic_kernels(const fg_arithmetic *arithmetic, bool has_gpus, const char *allowed) {
    const char *family = has_gpus ? arithmetic->gpu_family : arithmetic->cpu_family;
    return family[0] ? family : allowed;
}
