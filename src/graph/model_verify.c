/* The verifier of a model's lists. A list that passes reads each variable after it was written, and at its
 * own size. */
#include "graph/model.h"

/* Returns what is wrong with a source node in this invocation, or NULL. */
static const char *check_source(const fg_model *model, const fg_invocation *invocation, const fg_node *node,
                                const bool *written) {
    size_t size = fg_shape_size(node->out), first = (size_t)node->source.index;
    if (node->op == FG_OP_ARGUMENT)
        return first <= FG_MAX_ARGUMENTS && size <= FG_MAX_ARGUMENTS - first ? NULL
                                                                             : "reads past its arguments";
    if (node->op == FG_OP_LATENT || node->op == FG_OP_INPUT)
        return node->source.index >= 0 && first + size <= (size_t)model->row_size
                   ? NULL
                   : "reads past the row of inputs";
    if (node->op != FG_OP_VARIABLE)
        return NULL;
    int variable = first < FG_MAX_NETWORK_INPUTS ? invocation->inputs[first] : 0;
    if (variable < 1 || variable > model->variable_count || !written[variable])
        return "reads a variable that nothing has written";
    if (variable == invocation->output)
        return "writes a variable that it reads";
    return size == model->variable_sizes[variable] ? NULL : "reads a variable of another size";
}

static const char *check_invocation(const fg_model *model, const fg_invocation *invocation, bool is_last,
                                    bool *written) {
    if (invocation->network < 0 || invocation->network >= model->network_count)
        return "names no network";
    const fg_network *network = &model->networks[invocation->network];
    for (int i = 0; i < network->graph.node_count; i++) {
        const fg_node *node = &network->graph.nodes[i];
        const char *fault = fg_node_is_source(node) ? check_source(model, invocation, node, written) : NULL;
        if (fault)
            return fault;
    }
    if (is_last != (invocation->output == 0) || invocation->output < 0 ||
        invocation->output > model->variable_count)
        return is_last ? "is the last, but writes a variable" : "writes no variable";
    written[invocation->output] = true;
    size_t size = is_last ? fg_shape_size(fg_model_image(model)) : model->variable_sizes[invocation->output];
    return size == fg_shape_size(fg_network_output(network)) ? NULL : "has an output of another size";
}

static fg_status check_list(const fg_model *model, const fg_invocation_list *list, const char *name,
                            fg_error *error) {
    bool written[FG_MAX_VARIABLES + 1] = {false};
    for (int i = 0; i < list->count; i++) {
        const char *fault = check_invocation(model, &list->at[i], i == list->count - 1, written);
        if (fault)
            return FG_FAIL(error, FG_FAILURE, "a fault in facegen: invocation %d of the %s %s", i, name,
                           fault);
    }
    if (list == &model->invocations && model->features &&
        (model->features < 0 || model->features > model->variable_count || !written[model->features]))
        return FG_FAIL(error, FG_FAILURE, "a fault in facegen: no invocation writes the model's features");
    return FG_OK;
}

fg_status fg_model_verify(const fg_model *model, fg_error *error) {
    if (model->invocations.count == 0)
        return FG_FAIL(error, FG_FAILURE, "a fault in facegen: the model has no invocation");
    FG_TRY(check_list(model, &model->invocations, "model", error));
    FG_TRY(check_list(model, &model->calibration, "calibration", error));
    for (int i = 0; i < model->network_count; i++)
        if (!fg_invocations_of(&model->invocations, i) || !fg_invocations_of(fg_model_calibration(model), i))
            return FG_FAIL(error, FG_FAILURE, "a fault in facegen: the network '%s' is left out of a list",
                           model->networks[i].name);
    return FG_OK;
}
