/* Says in words which kernel a layer has, and why. */
#include "backend/cuda/device.h"

static void explain_probe(const fg_cuda_network *network, const fg_gpu_step *step, char *text, size_t size) {
    const fg_verdict *verdict = &network->verdict;
    int first = verdict->first_program;
    if (fg_kernel_has(step->kernel, FG_PACKS_WEIGHTS) &&
        fg_gpu_program_limits(&network->plan, &network->programs.at[first],
                              step->node.operands[FG_OPERAND_A].value))
        snprintf(text, size, "probe kept split, for an error of %.1e", verdict->errors[first]);
    else if (first > 0)
        snprintf(text, size, "probe rejected %s, for an error of %.1e",
                 fg_format_name(network->programs.at[first - 1].format), verdict->errors[first - 1]);
    else
        snprintf(text, size, "probe accepted an error of %.1e", verdict->errors[first]);
}

void fg_cuda_explain(const fg_device *device, int layer, fg_kernel_choice *choice) {
    int index = 0, number = fg_model_find_layer(device->model, layer, &index);
    const fg_cuda_network *network = &device->networks[number];
    const fg_gpu_program *program = &network->programs.at[network->verdict.first_program];
    const fg_gpu_node *own = &network->plan.nodes[index];
    bool is_float = program->format == FG_FORMAT_FLOAT;
    *choice = (fg_kernel_choice){.fell_back = network->verdict.first_program > 0 &&
                                              (is_float || network->plan.is_fast)};
    if (!is_float && own->kernel == FG_KERNEL_CONCAT) {
        snprintf(choice->kernel, sizeof choice->kernel, "fused");
        snprintf(choice->reason, sizeof choice->reason, "its operands are written side by side");
        return;
    }
    if (!is_float && own->fused_into != FG_NO_NODE) {
        snprintf(choice->kernel, sizeof choice->kernel, "fused");
        snprintf(choice->reason, sizeof choice->reason, "in the epilogue of layer %d",
                 fg_model_first_layer_of(device->model, number) +
                     FG_MAX(own->fused_into - fg_network_first_layer(network->plan.network), 0));
        return;
    }
    const fg_gpu_step *step = program->steps;
    while (step->index != index)
        step++;
    fg_map_format scheme = fg_gpu_step_scheme(program, step);
    snprintf(choice->kernel, sizeof choice->kernel, "%s%s%s", fg_gpu_kernels[step->kernel].name,
             fg_is_scheme(scheme) ? " " : "", fg_is_scheme(scheme) ? fg_format_name(scheme) : "");
    char probe[64] = "";
    if (own->kernel != own->float_kernel)
        explain_probe(network, step, probe, sizeof probe);
    snprintf(choice->reason, sizeof choice->reason, "%s%s%s", own->declined,
             *own->declined && *probe ? "; " : "", *own->declined || *probe ? probe : "the only one");
}
