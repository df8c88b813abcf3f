/* Finds a rank's devices and turns the user's settings into their options. */
#include "job/devices.h"
#include "cluster/cluster.h"
#include "job/log.h"

#include <stdlib.h>

fg_status fg_find_resources(const fg_device_settings *settings, fg_resources *resources, fg_error *error) {
    FG_TRY(fg_node_divide(settings->names, resources, error));
    if (settings->threads > 0)
        resources->threads = settings->threads;
    if (resources->no_gpu.message[0])
        fg_log_note("using the CPU: %s", resources->no_gpu.message);
    if (resources->job_gpus > 0 && resources->job_gpus < resources->job_devices)
        fg_log_warning("CPUs and GPUs round differently, so these images may differ between runs");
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
        .kernels = settings->kernels,
    };
}
