/* Finds out what the ranks of a node see and where they run, and divides its GPUs and cores. */
#include "cluster/node.h"
#include "cluster/placement.h"
#include "cluster/world.h"

#include <omp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each rank's item, in the order of the node's ranks. The caller frees them. */
static void *exchange(const fg_resources *resources, const void *item, int bytes) {
    void *all = fg_mpi_allocate((size_t)resources->node_size, (size_t)bytes);
    MPI_Request request;
    FG_MPI(MPI_Iallgather(item, bytes, MPI_BYTE, all, bytes, MPI_BYTE, fg_node_ranks(), &request));
    fg_mpi_wait(&request);
    return all;
}

/* The ranks that may run on this one's cores, itself included. */
static int count_neighbours(const fg_resources *resources) {
    if (resources->node_size == 1)
        return 1;
    cpu_set_t mine;
    if (sched_getaffinity(0, sizeof mine, &mine) != 0)
        memset(&mine, 0xff, sizeof mine); /* more cores than the set has bits */
    cpu_set_t *masks = exchange(resources, &mine, sizeof mine);
    int neighbours = 0;
    for (int rank = 0; rank < resources->node_size; rank++) {
        CPU_AND(&masks[rank], &masks[rank], &mine);
        neighbours += CPU_COUNT(&masks[rank]) > 0;
    }
    free(masks);
    return FG_MAX(1, neighbours);
}

/* The variable by which a scheduler or the user says that this process has GPUs, or NULL. */
static const char *sign_of_gpus(void) {
    static const char *const names[] = {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"};
    const char *count = getenv("SLURM_GPUS_ON_NODE");
    if (count && strtol(count, NULL, 10) > 0)
        return "SLURM_GPUS_ON_NODE";
    for (size_t i = 0; i < FG_LENGTH(names); i++) {
        const char *value = getenv(names[i]);
        if (value && value[0] && value[0] != '-' && strcmp(value, "NoDevFiles") != 0)
            return names[i];
    }
    return NULL;
}

static fg_status look_at_gpus(fg_resources *resources, fg_gpu_view *view, fg_error *error) {
    if (fg_is_cpu(resources->devices.ids[0])) {
        const char *sign = sign_of_gpus();
        resources->no_gpu = *error;
        return sign ? FG_FAIL(error, FG_FAILURE,
                              "GPUs were allocated (%s=%s) but cannot be used: %s; --devices cpu runs "
                              "without them",
                              sign, getenv(sign), resources->no_gpu.message)
                    : FG_OK;
    }
    for (; resources->node_size > 1 && view->count < resources->devices.count; view->count++) {
        fg_device_info info;
        FG_TRY(fg_cuda_backend.info(view->count, &info, error));
        memcpy(view->uuids[view->count], info.uuid, sizeof info.uuid);
    }
    return FG_OK;
}

static void keep_own_gpus(fg_resources *resources, const fg_gpu_view *view) {
    fg_gpu_view *views = exchange(resources, view, sizeof *view);
    uint64_t *shares = fg_mpi_allocate((size_t)resources->node_size, sizeof *shares);
    resources->shares_gpu = fg_place_gpus(views, resources->node_size, shares);
    if (view->count > 0)
        resources->devices.count = 0;
    for (int ordinal = 0; ordinal < view->count; ordinal++)
        if (shares[resources->node_rank] >> ordinal & 1)
            resources->devices.ids[resources->devices.count++] = fg_gpu(ordinal);
    free(shares);
    free(views);
}

static void count_job(fg_resources *resources) {
    bool confined = fg_cluster_was_launched() && omp_get_num_procs() == 1 &&
                    sysconf(_SC_NPROCESSORS_ONLN) >= 2L * resources->node_size;
    for (int i = 0; i < resources->devices.count; i++)
        resources->gpus += !fg_is_cpu(resources->devices.ids[i]);
    double sums[] = {resources->devices.count, resources->gpus, confined};
    fg_cluster_sum(sums, FG_LENGTH(sums));
    resources->job_devices = (int)sums[0];
    resources->job_gpus = (int)sums[1];
    resources->ranks_on_one_core = (int)sums[2];
}

fg_status fg_node_divide(const char *names, fg_resources *resources, fg_error *error) {
    *resources = (fg_resources){.node_size = 1};
    if (fg_cluster_size() > 1) {
        FG_MPI(MPI_Comm_rank(fg_node_ranks(), &resources->node_rank));
        FG_MPI(MPI_Comm_size(fg_node_ranks(), &resources->node_size));
    }
    resources->cores = omp_get_num_procs();
    resources->neighbours = count_neighbours(resources);
    int own_cores = FG_MAX(1, resources->cores / resources->neighbours);
    resources->threads = getenv("OMP_NUM_THREADS") ? omp_get_max_threads() : own_cores;

    fg_gpu_view view = {0};
    fg_status status = fg_devices_parse(names, &resources->devices, error);
    if (status == FG_OK && strcmp(names, "auto") == 0)
        status = look_at_gpus(resources, &view, error);
    FG_TRY(fg_cluster_agree(status, error));
    if (resources->node_size > 1)
        keep_own_gpus(resources, &view);
    count_job(resources);

    /* The two kinds of device round differently, so an image's bytes would depend on who happened to
     * make it. */
    if (resources->no_gpu.message[0] && resources->job_gpus > 0)
        status =
            FG_FAIL(error, FG_FAILURE, "has no GPU although other ranks do: %s", resources->no_gpu.message);
    return fg_cluster_agree(status, error);
}
