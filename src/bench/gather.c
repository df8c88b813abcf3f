/* Measures and prints the gather from each kind of buffer that this MPI can send from. */
#include "bench/gather.h"
#include "cluster/cluster.h"

static const char *buffer_name(int kind) {
    return kind == FG_MPI_BUFFERS_HOST ? "host" : "device";
}

fg_status fg_bench_gather_measure(const fg_device_settings *settings, const fg_resources *resources,
                                  const fg_model *model, fg_dtype dtype, double seconds,
                                  fg_bench_gather *gather, fg_error *error) {
    *gather = (fg_bench_gather){0};
    FG_TRY(fg_cluster_agree(fg_check_mpi_buffers(settings, error), error));
    if (fg_cluster_size() == 1)
        return FG_OK;
    double unaware = !fg_cluster_is_cuda_aware();
    fg_cluster_sum(&unaware, 1);
    gather->count = unaware == 0 && resources->job_gpus == resources->job_devices ? 2 : 1;
    fg_device_options device = fg_device_options_for(settings, resources, model, dtype);
    for (int kind = 0; kind < gather->count; kind++) {
        if (kind == FG_MPI_BUFFERS_DEVICE)
            device.memory = FG_MEMORY_DEVICE;
        FG_TRY(fg_gather_measure(resources->devices.ids[0], model, &device, seconds, &gather->rates[kind],
                                 error));
    }
    return FG_OK;
}

void fg_bench_gather_print(const fg_bench_gather *gather) {
    for (int kind = 0; kind < gather->count; kind++) {
        const fg_gather_rate *rate = &gather->rates[kind];
        printf("%-15s %.2f GB/s from %s buffers, %.0f%% of bare MPI's %.2f GB/s\n", "gather",
               rate->gather_bytes_per_second / 1e9, buffer_name(kind),
               100 * rate->gather_bytes_per_second / rate->bare_bytes_per_second,
               rate->bare_bytes_per_second / 1e9);
    }
}

void fg_bench_gather_write(const fg_bench_gather *gather, fg_json *json) {
    if (gather->count == 0)
        return;
    fg_json_begin_object(json, "gather");
    for (int kind = 0; kind < gather->count; kind++) {
        fg_json_begin_object(json, buffer_name(kind));
        fg_json_integer(json, "chunk_bytes", gather->rates[kind].chunk_bytes);
        fg_json_number(json, "bytes_per_second", gather->rates[kind].gather_bytes_per_second);
        fg_json_number(json, "bare_bytes_per_second", gather->rates[kind].bare_bytes_per_second);
        fg_json_end_object(json);
    }
    fg_json_end_object(json);
}
