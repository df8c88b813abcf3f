/* Turns options into what the model reader and the devices take. */
#include "cli/setup.h"
#include "cli/messages.h"
#include "cluster/cluster.h"
#include "facegen.h"

#include <stdio.h>
#include <stdlib.h>

static int load_model(const fg_options *options, const char *path, facegen_model **model) {
    const int *sides = options->image_shape;
    int status = facegen_model_load(path, model);
    if (status == FACEGEN_OK && fg_option_given(options, "--image-shape"))
        status = facegen_model_set_image_shape(*model, sides[0], sides[1], sides[2]);
    if (status == FACEGEN_OK && fg_option_given(options, "--range"))
        status = facegen_model_set_range(*model, (float)options->range[0], (float)options->range[1]);
    return status;
}

fg_status fg_setup_model(const fg_options *options, const char *name, fg_model *model, char path[PATH_MAX],
                         fg_error *error) {
    if (name)
        snprintf(path, PATH_MAX, "%s", name);
    else
        FG_TRY(fg_model_find_bundled(path, error));
    facegen_model *loaded = NULL;
    fg_status status = (fg_status)load_model(options, name ? name : path, &loaded);
    if (status == FG_OK) {
        *model = loaded->model;
        loaded->model.parameters = NULL;
    }
    facegen_model_free(loaded);
    return status == FG_OK ? fg_model_check_image(model, error)
                           : FG_FAIL(error, status, "%s", facegen_last_error());
}

fg_status fg_setup_share(const fg_options *options, fg_share *share, fg_error *error) {
    FG_TRY(fg_node_share(options->devices, share, error));
    if (options->threads > 0)
        share->threads = options->threads;
    if (share->no_gpu.message[0])
        fg_say(options, "note", "using the CPU: %s", share->no_gpu.message);
    if (share->job_gpus > 0 && share->job_gpus < share->job_devices)
        fg_say(options, "warning",
               "CPUs and GPUs round differently, so these images may differ between runs");
    if (share->ranks_on_one_core > 0)
        fg_say(
            options, "warning",
            "%d of %d ranks are bound to one core each, which slows %s; use mpirun --bind-to none, or srun "
            "--cpus-per-task",
            share->ranks_on_one_core, fg_cluster_size(), share->job_gpus ? "writing" : "computing");
    if (share->shares_gpu && getenv("SLURM_GPUS_PER_TASK"))
        fg_say(
            options, "warning",
            "ranks share a GPU although each was given its own: mpirun hides the others; ask for --gres or "
            "--gpus-per-node, or use srun");
    return FG_OK;
}

fg_status fg_setup_check_buffers(const fg_options *options, fg_error *error) {
    if (options->mpi_buffers == FG_MPI_BUFFERS_HOST || fg_cluster_is_cuda_aware())
        return FG_OK;
    return FG_FAIL(error, FG_BAD_INPUT,
                   "--mpi-buffers device: %s is not CUDA-aware, or has that switched off (mpirun --mca "
                   "opal_cuda_support 1); use --mpi-buffers host",
                   fg_cluster_library());
}

fg_device_options fg_setup_device(const fg_options *options, const fg_model *model, fg_dtype dtype,
                                  int threads) {
    return (fg_device_options){
        .precision = (fg_precision)options->precision,
        .pixels = {dtype, fg_quantizer_for((fg_quantize_rule)options->quantize, model->low, model->high)},
        .memory = (fg_memory)options->memory,
        .batch = (size_t)options->batch,
        .threads = threads,
        .streams = options->streams,
        .kernels = options->kernels,
    };
}
