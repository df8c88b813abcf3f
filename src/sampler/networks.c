#include "sampler/networks.h"

#include "graph/passes/passes.h"
#include "sampler/threshold.h"

static fg_tracer start_tracer(fg_error *error) {
    return (fg_tracer){.builder = fg_builder_start(error), .folding_budget = INFINITY};
}

static fg_status finish(fg_tracer *tracer, fg_tensor output, const char *name, fg_model *model,
                        int *position) {
    fg_builder *builder = &tracer->builder;
    fg_error *error = builder->error;
    fg_layer_output(tracer, output);
    fg_node *last = fg_value_producer(&builder->graph, builder->graph.output);
    if (last && fg_node_is_source(last)) { /* a network must compute its output */
        fg_node copy = fg_node_of(FG_OP_GATHER, last->out);
        copy.operands[FG_OPERAND_A].value = last->output;
        copy.accesses[FG_OPERAND_A] = fg_access_run((int64_t)fg_shape_size(copy.out), 1);
        builder->graph.output = fg_builder_add_node(builder, copy);
        last = fg_value_producer(&builder->graph, builder->graph.output);
    }
    if (last)
        last->out = fg_map_shape(&output);
    fg_tracer_free(tracer);
    fg_merge_chains(builder);
    fg_network network = {0};
    fg_status status = fg_network_finish(&network, builder);
    if (status == FG_OK)
        return fg_model_add_network(model, &network, name, position, error);
    fg_network_free(&network);
    return status;
}

static fg_tensor times_argument(fg_tracer *tracer, fg_tensor x, int argument) {
    return fg_tensor_binary(tracer, FG_FUNCTION_MUL, x, fg_layer_number(tracer, FG_OP_ARGUMENT, argument));
}

/* Half 0 of the denoiser's output is its prediction, and half 1 its variance. */
static fg_tensor output_half(fg_tracer *tracer, fg_tensor output, fg_sampler_shapes shapes, int half) {
    return fg_tensor_slice(tracer, output, 0, (int64_t)half * shapes.state.channels, shapes.state.channels,
                           1);
}

fg_status fg_add_start_network(fg_model *model, fg_sampler_shapes shapes, int *network, fg_error *error) {
    fg_tracer tracer = start_tracer(error);
    fg_tensor state = times_argument(&tracer, fg_layer_source(&tracer, FG_OP_LATENT, shapes.state), 0);
    return finish(&tracer, state, "start", model, network);
}

fg_status fg_add_label_network(fg_model *model, int *network, fg_error *error) {
    fg_tracer tracer = start_tracer(error);
    fg_tensor stated = fg_layer_number(&tracer, FG_OP_ARGUMENT, 0);
    fg_tensor operands[] = {stated, stated, fg_layer_number(&tracer, FG_OP_LABEL, 0)};
    fg_tensor label = fg_tensor_apply(&tracer, (fg_function){.kind = FG_FUNCTION_WHERE}, 3, operands);
    return finish(&tracer, fg_tensor_reshape(&tracer, label, (fg_list){3, {1, 1, 1}}), "label", model,
                  network);
}

fg_status fg_add_guidance_network(fg_model *model, fg_sampler_shapes shapes, const fg_sampling *sampling,
                                  int *network, fg_error *error) {
    fg_tracer tracer = start_tracer(error);
    fg_tensor weights;
    double *values =
        fg_tensor_create(&tracer, FG_NUMBERS_REAL, (fg_list){3, {shapes.output.channels, 1, 1}}, &weights);
    for (int i = 0; values && i < sampling->guidance_channels; i++)
        values[i] = sampling->guidance - 1;
    fg_tensor conditional = fg_layer_variable(&tracer, 0, shapes.output);
    fg_tensor push =
        fg_tensor_binary(&tracer, FG_FUNCTION_SUB, conditional, fg_layer_variable(&tracer, 1, shapes.output));
    push = fg_tensor_binary(&tracer, FG_FUNCTION_MUL, push, weights);
    return finish(&tracer, fg_tensor_binary(&tracer, FG_FUNCTION_ADD, conditional, push), "guidance", model,
                  network);
}

static fg_tensor add_terms(fg_tracer *tracer, fg_tensor output, fg_sampler_shapes shapes,
                           fg_update_form form) {
    fg_tensor sum = times_argument(tracer, output_half(tracer, output, shapes, 0), 0);
    for (int input = 1; input <= form.terms; input++) {
        fg_tensor term = times_argument(tracer, fg_layer_variable(tracer, input, shapes.state), input);
        sum = input > 1 || form.reads_output ? fg_tensor_binary(tracer, FG_FUNCTION_ADD, sum, term) : term;
    }
    return sum;
}

fg_status fg_add_prediction_network(fg_model *model, fg_sampler_shapes shapes, fg_sample_limit limit,
                                    int *network, fg_error *error) {
    fg_tracer tracer = start_tracer(error);
    fg_tensor x0 = add_terms(&tracer, fg_layer_variable(&tracer, 0, shapes.output), shapes,
                             (fg_update_form){.reads_output = true, .terms = 1});
    if (limit.is_dynamic)
        x0 = fg_threshold_dynamically(&tracer, x0, limit.quantile, limit.bound);
    else if (limit.bound > 0)
        x0 = fg_tensor_apply(
            &tracer, (fg_function){FG_FUNCTION_CLIP, (float)-limit.bound, (float)limit.bound}, 1, &x0);
    return finish(&tracer, x0, "prediction", model, network);
}

static fg_tensor fixed_noise(fg_tracer *tracer, fg_sampler_shapes shapes) {
    return times_argument(tracer, fg_layer_source(tracer, FG_OP_NOISE, shapes.state), FG_DEVIATION_ARGUMENT);
}

static fg_tensor scaled_noise(fg_tracer *tracer, fg_tensor output, fg_sampler_shapes shapes,
                              fg_variance variance) {
    fg_tensor noise = fixed_noise(tracer, shapes);
    if (variance != FG_VARIANCE_LEARNED && variance != FG_VARIANCE_LEARNED_RANGE)
        return noise;
    fg_tensor learned = output_half(tracer, output, shapes, 1);
    learned =
        variance == FG_VARIANCE_LEARNED
            ? fg_tensor_unary(tracer, FG_FUNCTION_SQRT, learned)
            : fg_tensor_unary(tracer, FG_FUNCTION_EXP, times_argument(tracer, learned, FG_SLOPE_ARGUMENT));
    return fg_tensor_binary(tracer, FG_FUNCTION_MUL, learned, noise);
}

fg_status fg_add_update_network(fg_model *model, fg_sampler_shapes shapes, fg_update_form form, int *network,
                                fg_error *error) {
    fg_tracer tracer = start_tracer(error);
    fg_tensor output = fg_layer_variable(&tracer, 0, shapes.output);
    fg_tensor state = add_terms(&tracer, output, shapes, form);
    if (form.adds_noise)
        state = fg_tensor_binary(&tracer, FG_FUNCTION_ADD, state,
                                 scaled_noise(&tracer, output, shapes, form.variance));
    return finish(&tracer, state, "update", model, network);
}

fg_status fg_add_churn_network(fg_model *model, fg_sampler_shapes shapes, int *network, fg_error *error) {
    fg_tracer tracer = start_tracer(error);
    fg_tensor state = fg_layer_variable(&tracer, 0, shapes.state);
    state = fg_tensor_binary(&tracer, FG_FUNCTION_ADD, state, fixed_noise(&tracer, shapes));
    return finish(&tracer, state, "churn", model, network);
}

fg_status fg_add_scaling_network(fg_model *model, fg_shape state, const fg_latent_scaling *scaling,
                                 int *network, fg_error *error) {
    fg_tracer tracer = start_tracer(error);
    return finish(&tracer, fg_layer_unscale(&tracer, fg_layer_variable(&tracer, 0, state), scaling),
                  "scaling", model, network);
}
