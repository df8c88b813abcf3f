/* Scales a network's maps, and packs a program's weights for the tensor cores. */
#include "backend/cuda/device.h"

#include "cuda/calibration.h"

/* An activation may switch a channel off in all the probe's images, and not in a later one. */
bool fg_cuda_measures_linear(const fg_gpu_plan *plan, int index) {
    const fg_node *node = &plan->graph->nodes[index];
    if (!fg_node_has_epilogue(node) || plan->values[node->output].scales.channels == 0)
        return false;
    if (fg_is_gated_unit(node->epilogue.activation))
        return node->epilogue.gain == 1 && !fg_epilogue_clamps(&node->epilogue);
    return fg_kernel_has(plan->nodes[index].kernel, FG_PACKS_WEIGHTS) && fg_node_is_plain(node) &&
           fg_is_slope(node->epilogue.activation);
}

fg_status fg_cuda_scale_maps(fg_device *device, const fg_gpu_plan *plan, fg_error *error) {
    for (int i = 0; i < plan->graph->node_count; i++) {
        int output = plan->graph->nodes[i].output;
        const fg_gpu_value *value = &plan->values[output];
        fg_scaling scaling = value->has_uniform_scale           ? FG_SCALING_UNIFORM
                             : fg_cuda_measures_linear(plan, i) ? FG_SCALING_BY_CHANNEL
                                                                : FG_SCALING_SPARSE;
        /* The input of a dense layer is in `paired` even in `fast`. The probe sees few values of each of its
         * channels, so that scheme's narrow limit would flag ordinary images. */
        bool flags_late = plan->is_fast && value->feeds_dense && plan->graph->nodes[i].op != FG_OP_LATENT;
        if (value->scales.channels > 0 && value->root == output)
            FG_CUDA_TRY(fg_cuda_choose_scales(value->scales, scaling, flags_late, device->compute));
    }
    return FG_OK;
}

static fg_status pack_step(fg_device *device, const fg_cuda_network *network, const fg_gpu_program *program,
                           fg_gpu_step *step, fg_error *error) {
    const fg_gpu_plan *plan = &network->plan;
    const fg_node *node = &step->node;
    fg_packed packed = fg_cuda_packed(plan, program, step);
    fg_conv conv = fg_node_conv(node);
    fg_scheme scheme = fg_gpu_step_scheme(program, step);
    float terms = (float)(fg_node_flops(node) / 2 / (double)fg_shape_size(node->out));
    FG_CUDA_TRY(fg_cuda_pack(&conv, scheme, plan->abilities.truncation_loss * terms / 16,
                             fg_cuda_constant(network, node->operands[FG_OPERAND_B]),
                             fg_cuda_constant(network, node->operands[FG_OPERAND_BIAS]).data,
                             plan->values[node->operands[FG_OPERAND_A].value].scales,
                             fg_kernel_has(step->kernel, FG_HAS_TABLE) ? (fg_scales){0}
                                                                       : plan->values[node->output].scales,
                             &packed, device->scratch, device->compute));
    step->packed_for = scheme;
    return FG_OK;
}

fg_status fg_cuda_pack_program(fg_device *device, fg_cuda_network *network, fg_gpu_program *program,
                               fg_error *error) {
    bool held_constants = network->constants != NULL;
    if (!program->weights && program->weight_bytes > 0)
        FG_TRY(fg_cuda_allocate_block(device, (void **)&program->weights, program->weight_bytes,
                                      "the weights of a more exact arithmetic need", error));
    for (fg_gpu_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (fg_kernel_has(step->kernel, FG_PACKS_WEIGHTS) &&
            step->packed_for != fg_gpu_step_scheme(program, step)) {
            FG_TRY(fg_cuda_hold_constants(device, network, error));
            FG_TRY(pack_step(device, network, program, step, error));
        }
    return network->constants && !held_constants ? fg_cuda_release_constants(device, network, error) : FG_OK;
}
