#include "metrics/feature_model.h"

#include "base/allocate.h"
#include "graph/access.h"
#include "images/picture.h"
#include "import/trace/layers.h"

enum {
    PROBE_IMAGES = 16,
    PROBE_WAVES = 8,
};

/* A GPU's probe decides the last bits of all features. It gets made-up pictures, so that an image's features
 * do not depend on its set: waves of all lengths, from faint to saturated, and one white picture. */
static fg_status draw_probe_images(fg_model *model, fg_shape image, fg_error *error) {
    FG_TRY(FG_ALLOCATE(model->probe_rows, PROBE_IMAGES * fg_shape_size(image), "the probe's images", error));
    model->probe_row_count = PROBE_IMAGES;
    unsigned short state[3] = {1, 2, 3};
    float *to = model->probe_rows;
    for (int picture = 0; picture < PROBE_IMAGES; picture++) {
        unsigned waves[FG_RGB][PROBE_WAVES][3];
        for (int i = 0; i < FG_RGB * PROBE_WAVES * 3; i++) {
            int wave = i / 3 % PROBE_WAVES;
            double reach =
                i % 3 == 2 ? 1 << 16 : (double)(1 << (17 + wave)) / FG_MAX(image.height, image.width);
            waves[i / 3 / PROBE_WAVES][wave][i % 3] = (unsigned)(int)((erand48(state) - 0.5) * reach);
        }
        for (size_t i = 0; i < fg_shape_size(image); i++) {
            unsigned y = (unsigned)(i / FG_RGB) / (unsigned)image.width,
                     x = (unsigned)(i / FG_RGB) % (unsigned)image.width;
            int sum = 0;
            for (int wave = 0; wave < PROBE_WAVES; wave++) {
                const unsigned *steps = waves[i % FG_RGB][wave];
                int triangle =
                    abs((int)((steps[0] * y + steps[1] * x + steps[2]) & 0xffff) - 0x8000) - 0x4000;
                sum += triangle / (wave + 1);
            }
            int level = picture == 0 ? UINT8_MAX : 128 + sum * picture / 2048;
            *to++ = (float)FG_MIN(FG_MAX(level, 0), UINT8_MAX);
        }
    }
    return FG_OK;
}

fg_status fg_feature_model_make(fg_model *model, fg_network *network, fg_shape image, fg_error *error) {
    *model =
        (fg_model){.latent_rank = 3, .latent_sides = {image.height, image.width, image.channels}, .high = 1};
    model->latent_size = model->row_size = (int)fg_shape_size(image);
    for (fg_node *node = network->graph.nodes; node < network->graph.nodes + network->graph.node_count;
         node++)
        if (node->op == FG_OP_VARIABLE)
            node->op = FG_OP_LATENT;
    fg_invocation only = {0};
    FG_TRY(fg_model_add_network(model, network, "features", &only.network, error));
    FG_TRY(fg_invocations_append(&model->invocations, only, error));
    FG_TRY(draw_probe_images(model, image, error));
    return fg_model_verify(model, error);
}

static fg_status add_built(fg_model *model, fg_builder *builder, const char *name, int *index) {
    fg_error *error = builder->error;
    fg_network network = {0};
    fg_status status = fg_network_finish(&network, builder);
    if (status == FG_OK)
        status = fg_model_add_network(model, &network, name, index, error);
    fg_network_free(&network);
    return status;
}

/* The passes are skipped, so that each step is rounded to float32 as in fg_quantize. */
static fg_status add_quantizer(fg_model *model, fg_shape image, fg_quantizer quantizer, int *index,
                               fg_error *error) {
    fg_tracer tracer = {.builder = fg_builder_start(error), .folding_budget = INFINITY};
    fg_tensor x = fg_layer_variable(&tracer, 0, image);
    if (quantizer.before != 0)
        x = fg_tensor_with_number(&tracer, FG_FUNCTION_ADD, x, quantizer.before);
    x = fg_tensor_with_number(&tracer, FG_FUNCTION_MUL, x, quantizer.scale);
    x = fg_tensor_with_number(&tracer, FG_FUNCTION_ADD, x, quantizer.after);
    x = fg_tensor_apply(&tracer, (fg_function){FG_FUNCTION_CLIP, 0, UINT8_MAX}, 1, &x);
    x = fg_tensor_unary(&tracer, FG_FUNCTION_TRUNCATE, x);
    x = fg_tensor_slice(&tracer, x, 0, 0, image.channels < FG_RGB ? 1 : FG_RGB, 1);
    fg_layer_output(&tracer,
                    fg_tensor_broadcast(&tracer, x, (fg_list){3, {FG_RGB, image.height, image.width}}));
    fg_tracer_free(&tracer);
    return add_built(model, &tracer.builder, "quantizer", index);
}

static fg_status add_copy(fg_model *model, fg_shape image, int *index, fg_error *error) {
    fg_builder builder = fg_builder_start(error);
    fg_node copy = fg_node_of(FG_OP_GATHER, image);
    copy.operands[FG_OPERAND_A].value = fg_builder_add_node(&builder, fg_node_of(FG_OP_VARIABLE, image));
    copy.accesses[FG_OPERAND_A] = fg_access_run((int64_t)fg_shape_size(image), 1);
    int output = fg_builder_add_node(&builder, copy);
    builder.graph.output = output;
    return add_built(model, &builder, "result", index);
}

fg_status fg_feature_model_append(fg_model *model, fg_network *network, fg_quantizer quantizer,
                                  fg_error *error) {
    fg_shape image = fg_model_image(model);
    fg_invocation quantize = {0}, extract = {0}, copy = {0};
    size_t feature_count = fg_shape_size(fg_network_output(network));
    FG_TRY(fg_model_add_network(model, network, "features", &extract.network, error));
    FG_TRY(add_quantizer(model, image, quantizer, &quantize.network, error));
    FG_TRY(add_copy(model, image, &copy.network, error));
    FG_TRY(fg_model_add_variable(model, fg_shape_size(image), &quantize.inputs[0], error));
    FG_TRY(fg_model_add_variable(model, fg_shape_pixels(image) * FG_RGB, &quantize.output, error));
    FG_TRY(fg_model_add_variable(model, feature_count, &extract.output, error));
    copy.inputs[0] = quantize.inputs[0];
    extract.inputs[0] = quantize.output;
    model->features = extract.output;
    model->scoring_networks = model->network_count - extract.network;
    fg_invocation_list *lists[] = {&model->invocations, &model->calibration};
    for (size_t i = 0; i < FG_LENGTH(lists) && lists[i]->count > 0; i++) {
        lists[i]->at[lists[i]->count - 1].output = quantize.inputs[0];
        FG_TRY(fg_invocations_append(lists[i], quantize, error));
        FG_TRY(fg_invocations_append(lists[i], extract, error));
        FG_TRY(fg_invocations_append(lists[i], copy, error));
    }
    return fg_model_verify(model, error);
}
