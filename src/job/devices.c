/* Finds a rank's devices and turns the user's settings into their options. */
#include "job/devices.h"
#include "cluster/cluster.h"
#include "job/log.h"

#include <stdlib.h>
#include <string.h>

static fg_status choose_arithmetic(const fg_device_settings *settings, fg_resources *resources,
                                   fg_error *error) {
    fg_device_arithmetic own[FG_MAX_DEVICES] = {0};
    fg_status status = fg_arithmetic_describe(&resources->devices, (fg_precision)settings->precision,
                                              settings->kernels, own, error);
    FG_TRY(fg_cluster_agree(status, error));
    int count = 0;
    fg_device_arithmetic *all = fg_cluster_collect(own, resources->devices.count, sizeof *own, &count);
    if (all)
        resources->arithmetic = fg_arithmetic_choose(all, count);
    free(all);
    fg_cluster_broadcast(&resources->arithmetic, sizeof resources->arithmetic);
    return FG_OK;
}

/* Unlike devices give unlike bytes only where the user has asked for them, by listing a CPU beside GPUs or by
 * `--kernels mma`. Each image still keeps the promise of its precision. */
static void explain_arithmetic(const fg_resources *resources) {
    const fg_arithmetic *arithmetic = &resources->arithmetic;
    if (resources->job_gpus > 0 && resources->job_gpus < resources->job_devices)
        fg_log_warning("--devices names CPUs and GPUs, which round differently, so the last bits of these "
                       "images may differ between runs");
    if (arithmetic->unlike_tensor_cores && strcmp(arithmetic->gpu_family, "fp32") == 0)
        fg_log_warning(
            "the GPUs are of several generations, whose tensor cores round differently, so all use the "
            "much slower float32 kernels; ask for one kind of GPU, or pass --kernels mma to accept "
            "bytes that depend on the GPU");
    else if (arithmetic->unlike_tensor_cores)
        fg_log_warning("with --kernels mma, GPUs of several generations round differently, so the last bits "
                       "of these images may differ between runs");
    else if (arithmetic->cpu_family[0] || arithmetic->gpu_family[0])
        fg_log_note("the devices differ, so all use the arithmetic that they have in common: %s",
                    arithmetic->name);
}

fg_status fg_find_resources(const fg_device_settings *settings, fg_resources *resources, fg_error *error) {
    FG_TRY(fg_node_divide(settings->names, resources, error));
    FG_TRY(choose_arithmetic(settings, resources, error));
    if (settings->threads > 0)
        resources->threads = settings->threads;
    if (resources->no_gpu.message[0])
        fg_log_note("using the CPU: %s", resources->no_gpu.message);
    if (fg_cluster_ignored_tasks() > 0)
        fg_log_note(
            "running alone in the shell of a step of %d tasks; srun --overlap or mpirun starts several ranks",
            fg_cluster_ignored_tasks() + 1);
    explain_arithmetic(resources);
    if (resources->ranks_on_one_core > 0)
        fg_log_warning(
            "%d of %d ranks are bound to one core each, which slows %s; use mpirun --bind-to none, or "
            "srun --cpus-per-task",
            resources->ranks_on_one_core, fg_cluster_size(), resources->job_gpus ? "writing" : "computing");
    if (resources->shares_gpu && getenv("SLURM_GPUS_PER_TASK"))
        fg_log_warning("ranks share a GPU although each was given its own: mpirun hides the others; ask for "
                       "--gres or --gpus-per-node, or use srun");
    return FG_OK;
}

fg_status fg_check_mpi_buffers(const fg_device_settings *settings, fg_error *error) {
    if (settings->mpi_buffers == FG_MPI_BUFFERS_HOST || fg_cluster_is_cuda_aware())
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "--mpi-buffers device: %s is not CUDA-aware, or has that switched off (mpirun --mca "
                   "opal_cuda_support 1); use --mpi-buffers host",
                   fg_cluster_library());
}

fg_device_options fg_device_options_for(const fg_device_settings *settings, const fg_resources *resources,
                                        const fg_model *model, fg_dtype dtype) {
    return (fg_device_options){
        .precision = (fg_precision)settings->precision,
        .pixels = {dtype, fg_quantizer_for(FG_QUANTIZE_ROUND, model->low, model->high)},
        .memory = (fg_memory)settings->memory,
        .batch = (size_t)settings->batch,
        .threads = resources->threads,
        .streams = settings->streams,
        .kernels = fg_arithmetic_kernels(&resources->arithmetic, resources->gpus > 0, settings->kernels),
    };
}
