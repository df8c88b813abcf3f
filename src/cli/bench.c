/* `facegen bench`: the rates, error and layer times of one device. */
#include "base/json.h"
#include "bench/measure.h"
#include "bench/message_rates.h"
#include "cli/commands.h"
#include "cli/network_heading.h"
#include "cluster/cluster.h"
#include "import/synthetic.h"
#include "job/devices.h"

#include <stdio.h>

static void json_rate(fg_json *json, const char *key, const char *range_key, fg_bench_rate rate) {
    fg_json_number(json, key, rate.median);
    fg_json_begin_array(json, range_key);
    fg_json_number(json, NULL, rate.lowest);
    fg_json_number(json, NULL, rate.highest);
    fg_json_end_array(json);
}

static const char *buffer_name(int kind) {
    return kind == FG_MPI_BUFFERS_HOST ? "host" : "device";
}

static void write_message_rates(const fg_message_rates *gather, fg_json *json) {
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

static void print_json(const fg_bench_setup *setup, const fg_device_info *info, const fg_bench_result *result,
                       const fg_message_rates *gather) {
    const fg_model *model = setup->model;
    fg_json json = {.stream = stdout, .indented_depth = 2};
    fg_json_begin_object(&json, NULL);
    fg_json_string(&json, "device", info->name);
    fg_json_integer(&json, "batch", result->batch);
    if (result->weight_bytes)
        fg_json_integer(&json, "device_weight_bytes", result->weight_bytes);
    json_rate(&json, "device_images_per_second", "device_range", result->device);
    json_rate(&json, "host_images_per_second", "host_range", result->host);
    fg_json_number(&json, "link_bytes_per_second", result->link_bytes_per_second);
    write_message_rates(gather, &json);
    fg_json_number(&json, "max_abs_error", result->max_abs_error);
    fg_json_number(&json, "load_seconds", result->load_seconds);
    fg_json_number(&json, "flops_per_image", fg_model_flops(model));
    fg_json_integer(&json, "invocations", (uint64_t)model->invocations.count);
    fg_json_integer(&json, "timed_invocations", (uint64_t)result->timed_invocations);
    fg_json_begin_array(&json, "layers");
    for (int i = 0; i < fg_model_layer_count(model); i++) {
        const fg_bench_layer *layer = &result->layers[i];
        fg_json_begin_object(&json, NULL);
        fg_json_string(&json, "network", model->networks[layer->network].name);
        fg_json_integer(&json, "invocations", (uint64_t)layer->invocations);
        fg_json_string(&json, "kind", fg_model_layer_kind(model, i));
        fg_json_string(&json, "kernel", layer->choice.kernel);
        fg_json_number(&json, "seconds_per_image", layer->seconds);
        fg_json_number(&json, "flops_per_image", layer->invocations * fg_model_layer_flops(model, i));
        fg_json_end_object(&json);
    }
    fg_json_end_array(&json);
    fg_json_end_object(&json);
}

static void print_rate(const char *name, fg_bench_rate rate) {
    int decimals = rate.median >= 100 ? 0 : 2 - (int)floor(log10(rate.median));
    printf("%-15s %.*f images/s (%.*f to %.*f)\n", name, decimals, rate.median, decimals, rate.lowest,
           decimals, rate.highest);
}

static void print_message_rates(const fg_message_rates *gather) {
    for (int kind = 0; kind < gather->count; kind++) {
        const fg_message_rate *rate = &gather->rates[kind];
        printf("%-15s %.2f GB/s from %s buffers, %.0f%% of bare MPI's %.2f GB/s\n", "gather",
               rate->gather_bytes_per_second / 1e9, buffer_name(kind),
               100 * rate->gather_bytes_per_second / rate->bare_bytes_per_second,
               rate->bare_bytes_per_second / 1e9);
    }
}

static void print_layers(const fg_model *model, const fg_bench_layer *layers) {
    printf("%5s  %-14s %-22s %12s %10s\n", "layer", "kind", "kernel", "ns/image", "GFLOP/s");
    for (int i = 0; i < fg_model_layer_count(model); i++) {
        const fg_bench_layer *layer = &layers[i];
        if (i == fg_model_first_layer_of(model, layer->network))
            fg_print_network_heading(model, layer->network);
        printf("%5d  %-14s %-22s %12.1f %10.0f\n", i, fg_model_layer_kind(model, i), layer->choice.kernel,
               1e9 * layer->seconds,
               layer->invocations * fg_model_layer_flops(model, i) / layer->seconds / 1e9);
    }
}

static void print_text(const fg_bench_setup *setup, const fg_device_info *info, const fg_bench_result *result,
                       const fg_message_rates *gather) {
    printf("%s, batches of %zu\n", info->name, result->batch);
    print_rate("on the device", result->device);
    print_rate("to the host", result->host);
    if (result->timed_invocations < setup->model->invocations.count)
        printf("%-15s from %d of an image's %d invocations\n", "extrapolated", result->timed_invocations,
               setup->model->invocations.count);
    if (result->link_bytes_per_second > 0)
        printf("%-15s %.1f GB/s\n", "bare link", result->link_bytes_per_second / 1e9);
    print_message_rates(gather);
    printf("%-15s %.2f ms\n", "loading", 1e3 * result->load_seconds);
    if (isnan(result->max_abs_error))
        printf("%-15s not checked\n\n", "largest error");
    else
        printf("%-15s %.1e against float64\n\n", "largest error", result->max_abs_error);
    print_layers(setup->model, result->layers);
}

static fg_status get_model(const fg_options *options, fg_model *model, fg_error *error) {
    char path[PATH_MAX];
    if (options->layers && options->job.input.model)
        return FG_FAIL(error, FG_BAD_INPUT, "--layers and --model both name a model (expected one of them)");
    return options->layers ? fg_model_synthesize(options->layers, 0, model, error)
                           : fg_inputs_read_model(&options->job.input, model, path, error);
}

static fg_status measure(const fg_options *options, const fg_resources *resources, const fg_model *model,
                         fg_error *error) {
    fg_dtype dtype = (fg_dtype)options->job.output.dtype;
    fg_gather_bench bench = {&options->job.device, resources, model, dtype, options->seconds};
    fg_message_rates gather;
    FG_TRY(fg_bench_messages(&bench, &gather, error));
    if (fg_cluster_rank() != 0)
        return FG_OK;
    fg_bench_setup setup = {
        .backend = resources->devices.ids[0].backend,
        .ordinal = resources->devices.ids[0].ordinal,
        .model = model,
        .options = fg_device_options_for(&options->job.device, resources, model, dtype),
        .seconds = options->seconds,
        .checked = (size_t)options->check,
        .checks_at_least_one = fg_option_given(options, "--check"),
        .upload_latents = options->upload_latents,
    };
    fg_device_info info;
    fg_bench_result result;
    FG_TRY(setup.backend->info(setup.ordinal, &info, error));
    fg_status status = fg_bench_measure(&setup, &result, error);
    if (status == FG_OK)
        (options->json ? print_json : print_text)(&setup, &info, &result, &gather);
    fg_bench_result_free(&result);
    return status;
}

fg_status fg_command_bench(const fg_options *options, fg_error *error) {
    fg_resources resources;
    FG_TRY(fg_find_resources(&options->job.device, &resources, error));
    fg_model model = {0};
    fg_status status =
        fg_cluster_agree(fg_cluster_rank() == 0 ? get_model(options, &model, error) : FG_OK, error);
    if (status == FG_OK)
        status = fg_cluster_broadcast_model(&model, error);
    if (status == FG_OK)
        status = measure(options, &resources, &model, error);
    fg_model_free(&model);
    return status;
}
