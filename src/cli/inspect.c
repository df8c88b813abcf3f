/* facegen inspect: a model's layers, the devices that a job would get, and the kernel of each layer. */
#include "backend/gpu/program.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/inspect_sampler.h"
#include "cli/network_heading.h"
#include "cli/progress.h"
#include "cluster/cluster.h"
#include "job/device_report.h"

#include <stdlib.h>

typedef struct {
    char path[PATH_MAX];
    fg_model model;
    fg_resources resources;
    fg_engine *engine;
    fg_device_report report;
} inspection;

static const char *const distributions[] = {"uniform", "normal"};

static fg_short_text text_of_shape(fg_shape shape) {
    fg_short_text result;
    snprintf(result.text, sizeof result.text, "%dx%dx%d", shape.height, shape.width, shape.channels);
    return result;
}

/* The activation, or the function of a general node. */
static const char *function_of(const fg_node *node) {
    return fg_function_name(fg_node_has_epilogue(node) ? node->epilogue.activation.kind
                                                       : node->function.kind);
}

static void print_layer(const inspection *found, int index) {
    const fg_node *layer = fg_model_layer(&found->model, index);
    char kind[64];
    int length = snprintf(kind, sizeof kind, "%s", fg_op_name(layer->op));
    if (fg_node_is_convolution(layer))
        snprintf(kind + length, sizeof kind - (size_t)length, " %dx%d/%d", layer->y.kernel, layer->x.kernel,
                 layer->x.stride);
    fg_kernel_choice choice;
    fg_engine_explain(found->engine, 0, index, &choice);
    printf("%3d  %-14s %-12s %-12s %-10s %8.2f  %s: %s\n", index, kind, text_of_shape(layer->in).text,
           text_of_shape(layer->out).text, function_of(layer), fg_node_flops(layer) / 1e6, choice.kernel,
           choice.reason);
}

static void print_text(const inspection *found) {
    const fg_model *model = &found->model;
    printf("Model:   %s\nInput:   %d %s values", fg_printable(found->path).text, model->latent_size,
           distributions[model->distribution]);
    if (model->class_count > 0)
        printf(" and one of %d classes", model->class_count);
    for (const fg_model_input *input = model->inputs; input < model->inputs + model->input_count; input++)
        printf(", and %d for '%s'", input->size, fg_printable(input->name).text);
    printf("\nImage:   %s, from %g to %g\nWeights: %s\nWork:    %.1f MFLOP an image\n\n",
           text_of_shape(fg_model_image(model)).text, (double)model->low, (double)model->high,
           fg_text_of_bytes(fg_model_constant_bytes(model)).text, fg_model_flops(model) / 1e6);
    fg_print_sampler(model);
    printf("  #  %-14s %-12s %-12s %-10s %8s  kernel on %s\n", "layer", "input", "output", "activation",
           "MFLOP", found->report.entries[0].label);
    for (int network = 0, layer = 0; network < model->network_count; network++) {
        fg_print_network_heading(model, network);
        for (; layer < fg_model_first_layer_of(model, network + 1); layer++)
            print_layer(found, layer);
    }
    puts("\nDevices:");
    fg_device_report_print(&found->report, stdout);
    printf("\nMPI: %s, %s\n", fg_cluster_library(),
           fg_cluster_is_cuda_aware() ? "CUDA-aware" : "not CUDA-aware");
}

static void write_shape(fg_json *json, const char *key, fg_shape shape) {
    fg_json_begin_array(json, key);
    fg_json_integer(json, NULL, (uint64_t)shape.height);
    fg_json_integer(json, NULL, (uint64_t)shape.width);
    fg_json_integer(json, NULL, (uint64_t)shape.channels);
    fg_json_end_array(json);
}

static void write_layer(const inspection *found, int index, fg_json *json) {
    int node = 0, network = fg_model_find_layer(&found->model, index, &node);
    const fg_node *layer = fg_model_layer(&found->model, index);
    fg_kernel_choice choice;
    fg_engine_explain(found->engine, 0, index, &choice);
    fg_json_begin_object(json, NULL);
    fg_json_string(json, "network", found->model.networks[network].name);
    fg_json_string(json, "kind", fg_op_name(layer->op));
    write_shape(json, "input", layer->in);
    write_shape(json, "output", layer->out);
    fg_json_string(json, "activation", function_of(layer));
    fg_json_number(json, "flops", fg_node_flops(layer));
    fg_json_string(json, "kernel", choice.kernel);
    fg_json_string(json, "reason", choice.reason);
    fg_json_end_object(json);
}

static void write_networks(const fg_model *model, fg_json *json) {
    fg_json_begin_array(json, "networks");
    for (int i = 0; i < model->network_count; i++) {
        fg_json_begin_object(json, NULL);
        fg_json_string(json, "name", model->networks[i].name);
        fg_json_integer(json, "invocations", (uint64_t)fg_invocations_of(&model->invocations, i));
        fg_json_integer(json, "weight_bytes", model->networks[i].constant_bytes);
        fg_json_number(json, "flops", fg_network_flops(&model->networks[i]));
        fg_json_end_object(json);
    }
    fg_json_end_array(json);
}

static void print_json(const inspection *found) {
    const fg_model *model = &found->model;
    fg_json json = {.stream = stdout, .indented_depth = 2};
    fg_json_begin_object(&json, NULL);
    fg_json_string(&json, "model", found->path);
    fg_json_integer(&json, "latent_size", (uint64_t)model->latent_size);
    fg_json_string(&json, "distribution", distributions[model->distribution]);
    fg_json_integer(&json, "classes", (uint64_t)model->class_count);
    fg_json_begin_array(&json, "inputs");
    for (const fg_model_input *input = model->inputs; input < model->inputs + model->input_count; input++) {
        fg_json_begin_object(&json, NULL);
        fg_json_string(&json, "name", input->name);
        fg_json_integer(&json, "size", (uint64_t)input->size);
        fg_json_end_object(&json);
    }
    fg_json_end_array(&json);
    write_shape(&json, "image", fg_model_image(model));
    fg_json_number(&json, "low", model->low);
    fg_json_number(&json, "high", model->high);
    fg_json_number(&json, "flops", fg_model_flops(model));
    fg_write_sampler(model, &json);
    write_networks(model, &json);
    fg_json_begin_array(&json, "layers");
    for (int i = 0; i < fg_model_layer_count(model); i++)
        write_layer(found, i, &json);
    fg_json_end_array(&json);
    fg_device_report_write(&found->report, false, &json);
    fg_json_string(&json, "mpi", fg_cluster_library());
    fg_json_boolean(&json, "mpi_cuda_aware", fg_cluster_is_cuda_aware());
    fg_json_end_object(&json);
}

static fg_status read_model(const fg_options *options, inspection *found, fg_error *error) {
    fg_input_settings input = options->job.input;
    if (input.model && options->operands.count > 0)
        return FG_FAIL(error, FG_BAD_INPUT, "%s: --model already names a model", options->operands.words[0]);
    if (options->operands.count > 0)
        input.model = options->operands.words[0];
    return fg_cluster_rank() == 0 ? fg_inputs_read_model(&input, &found->model, found->path, error) : FG_OK;
}

/* Every rank's devices reserve, which shows that they work, but only rank 0's need the weights. */
static fg_status start_devices(const fg_options *options, inspection *found, fg_error *error) {
    fg_engine_settings settings = {.device = fg_device_options_for(&options->job.device, &found->resources,
                                                                   &found->model, FG_DTYPE_UINT8),
                                   .lends_no_buffers = true};
    FG_TRY(fg_engine_open(&found->resources.devices, NULL, &found->engine, error));
    FG_TRY(fg_engine_reserve(found->engine, &found->model, &settings, error));
    if (fg_cluster_rank() == 0)
        fg_engine_begin_load(found->engine);
    return fg_engine_await(found->engine, error);
}

static fg_status inspect(const fg_options *options, inspection *found, fg_error *error) {
    FG_TRY(fg_cluster_agree(read_model(options, found, error), error));
    if (options->graph) {
        for (int i = 0; i < found->model.network_count; i++) { /* none on the other ranks */
            fg_print_network_heading(&found->model, i);
            fg_graph_dump(&found->model.networks[i].graph, stdout);
        }
        return FG_OK;
    }
    if (options->plan) {
        fg_device_options device = {.precision = (fg_precision)options->job.device.precision,
                                    .kernels = options->job.device.kernels};
        return fg_cluster_agree(fg_gpu_dump_model(&found->model, &device, options->plan, stdout, error),
                                error);
    }
    FG_TRY(fg_cluster_broadcast_model(&found->model, error));
    FG_TRY(fg_find_resources(&options->job.device, &found->resources, error));
    FG_TRY(fg_cluster_agree(start_devices(options, found, error), error));
    found->report = fg_device_report_collect(&found->resources, found->engine);
    if (found->report.entries)
        (options->json ? print_json : print_text)(found);
    return FG_OK;
}

fg_status fg_command_inspect(const fg_options *options, fg_error *error) {
    inspection found = {0};
    fg_status status = inspect(options, &found, error);
    free(found.report.entries);
    fg_engine_close(found.engine);
    fg_model_free(&found.model);
    return status;
}
