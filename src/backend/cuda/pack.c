/* Scales a network's maps, and packs its weights for the tensor cores. */
#include "backend/cuda/device.h"

#include "cuda/calibration.h"

static fg_status pack_weights(fg_device *device, const fg_cuda_network *network, int index, fg_error *error) {
    const fg_gpu_plan *plan = &network->plan;
    const fg_node *node = &plan->graph->nodes[index];
    const fg_packed *packed = &plan->nodes[index].layout.packed;
    fg_conv conv = fg_node_conv(node);
    float terms = (float)(fg_node_flops(node) / 2 / (double)fg_shape_size(node->out));
    FG_CUDA_TRY(
        fg_cuda_pack(&conv, plan->abilities.truncation_loss * terms / 16,
                     fg_cuda_constant(network, node->operands[FG_OPERAND_B]),
                     fg_cuda_constant(network, node->operands[FG_OPERAND_BIAS]).data,
                     plan->values[node->operands[FG_OPERAND_A].value].scales,
                     packed->layout == FG_LAYOUT_TAPS ? plan->values[node->output].scales : (fg_scales){0},
                     packed, device->scratch, device->compute));
    return FG_OK;
}

/* A view's scales are chosen with its root's, which comes later, so all scales come before any weights. */
fg_status fg_cuda_pack_network(fg_device *device, fg_cuda_network *network, fg_error *error) {
    const fg_gpu_plan *plan = &network->plan;
    for (int i = 0; i < plan->graph->node_count; i++) {
        int output = plan->graph->nodes[i].output;
        const fg_gpu_value *value = &plan->values[output];
        fg_scaling scaling = value->has_uniform_scale           ? FG_SCALING_UNIFORM
                             : fg_cuda_measures_linear(plan, i) ? FG_SCALING_BY_CHANNEL
                                                                : FG_SCALING_SPARSE;
        if (value->scales.channels > 0 && value->root == output)
            FG_CUDA_TRY(fg_cuda_choose_scales(value->scales, scaling, device->compute));
    }
    for (int i = 0; i < plan->graph->node_count; i++)
        if (fg_kernel_has(plan->nodes[i].kernel, FG_PACKS_WEIGHTS))
            FG_TRY(pack_weights(device, network, i, error));
    return FG_OK;
}
