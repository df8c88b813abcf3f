/* The table of operators, and the checks that all of them share. */
#include "import/onnx/operators.h"

#include <string.h>

enum {
    FIRST = 1,
    SECOND = 2,
    ANY = (1 << FG_MAX_NODE_INPUTS) - 1,
};

#define WINDOW "auto_pad dilations group kernel_shape pads strides "
#define REDUCE "axes keepdims noop_with_empty_axes "

static const fg_operator operators[] = {
    {"Gemm", fg_lower_gemm, 2, FIRST, 0, "alpha beta broadcast transA transB ", 0},
    {"MatMul", fg_lower_matmul, 2, FIRST, 0, "", 0},
    {"Conv", fg_lower_convolution, 2, FIRST, 0, WINDOW, FG_LAYER_CONV},
    {"ConvTranspose", fg_lower_convolution, 2, FIRST, 0, WINDOW "output_padding output_shape ",
     FG_LAYER_TCONV},
    {"BatchNormalization", fg_lower_batch_norm, 5, FIRST, 0,
     "epsilon is_test momentum spatial training_mode ", 0},
    {"InstanceNormalization", fg_lower_instance_norm, 3, FIRST, 0, "epsilon ", 0},
    {"Relu", fg_lower_activation, 1, FIRST, 0, "", FG_ACTIVATION_RELU},
    {"LeakyRelu", fg_lower_activation, 1, FIRST, 0, "alpha ", FG_ACTIVATION_LEAKY_RELU},
    {"Elu", fg_lower_activation, 1, FIRST, 0, "alpha ", FG_ACTIVATION_ELU},
    {"Selu", fg_lower_activation, 1, FIRST, 0, "alpha gamma ", FG_ACTIVATION_ELU},
    {"Tanh", fg_lower_activation, 1, FIRST, 0, "", FG_ACTIVATION_TANH},
    {"Sigmoid", fg_lower_activation, 1, FIRST, 0, "", FG_ACTIVATION_SIGMOID},
    {"PRelu", fg_lower_prelu, 2, FIRST, 0, "", 0},
    {"Clip", fg_lower_clip, 1, FIRST, 0, "max min ", 0},
    {"Resize", fg_lower_resize, 1, FIRST, 0,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode ",
     0},
    {"Upsample", fg_lower_resize, 1, FIRST, 0, "mode scales ", 0},
    {"Pad", fg_lower_pad, 1, FIRST, 0, "mode pads value ", 0},
    {"Add", fg_lower_arithmetic, 2, ANY, ANY, "", FG_FOLD_ADD},
    {"Sub", fg_lower_arithmetic, 2, ANY, ANY, "", FG_FOLD_SUB},
    {"Mul", fg_lower_arithmetic, 2, ANY, ANY, "", FG_FOLD_MUL},
    {"Div", fg_lower_arithmetic, 2, FIRST, ANY, "", FG_FOLD_DIV},
    {"Neg", fg_lower_arithmetic, 1, FIRST, FIRST, "", FG_FOLD_NEG},

    {"Identity", fg_move_identity, 1, FIRST, FIRST, "", 0},
    {"Dropout", fg_move_dropout, 1, FIRST, 0, "is_test ratio seed ", 0},
    {"Reshape", fg_move_reshape, 2, FIRST, FIRST, "allowzero ", 0},
    {"Flatten", fg_move_flatten, 1, FIRST, FIRST, "axis ", 0},
    {"Squeeze", fg_move_squeeze, 1, FIRST, FIRST, "axes ", 0},
    {"Unsqueeze", fg_move_unsqueeze, 1, FIRST, FIRST, "axes ", 0},
    {"Transpose", fg_move_transpose, 1, FIRST, 0, "perm ", 0},
    {"Slice", fg_move_slice, 1, FIRST, 0, "axes ends starts ", 0},
    {"Expand", fg_move_expand, 2, FIRST, 0, "", 0},
    {"Tile", fg_move_tile, 2, FIRST, 0, "", 0},
    {"Gather", fg_move_gather, 2, FIRST, SECOND, "axis ", 0},
    {"Concat", fg_move_concat, 1, ANY, 0, "axis ", 0},
    {"DepthToSpace", fg_move_depth_to_space, 1, FIRST, 0, "blocksize mode ", 0},
    {"OneHot", fg_label_one_hot, 3, 0, FIRST, "axis ", 0},
    {"Equal", fg_label_equal, 2, 0, ANY, "", FG_FOLD_EQUAL},

    {"Constant", fg_fold_constant, 0, 0, 0, "value value_float value_floats value_int value_ints ", 0},
    {"ConstantOfShape", fg_fold_constant_of_shape, 1, 0, 0, "value ", 0},
    {"Shape", fg_fold_shape, 1, FIRST, FIRST, "end start ", 0},
    {"Range", fg_fold_range, 3, 0, 0, "", 0},
    {"Cast", fg_fold_cast, 1, FIRST, FIRST, "round_mode saturate to ", FG_FOLD_CAST},
    {"CastLike", fg_fold_cast, 2, ANY, ANY, "round_mode saturate ", FG_FOLD_CAST},
    {"ReduceSum", fg_fold_reduce, 1, 0, 0, REDUCE, FG_FOLD_ADD},
    {"ReduceProd", fg_fold_reduce, 1, 0, 0, REDUCE, FG_FOLD_MUL},
    {"ReduceL2", fg_fold_reduce, 1, 0, 0, REDUCE, FG_FOLD_SQRT},
    {"Pow", fg_fold_elementwise, 2, 0, ANY, "", FG_FOLD_POW},
    {"Mod", fg_fold_elementwise, 2, 0, ANY, "fmod ", FG_FOLD_MOD},
    {"Max", fg_fold_elementwise, 1, 0, ANY, "", FG_FOLD_MAX},
    {"Min", fg_fold_elementwise, 1, 0, ANY, "", FG_FOLD_MIN},
    {"Abs", fg_fold_elementwise, 1, 0, ANY, "", FG_FOLD_ABS},
    {"Sqrt", fg_fold_elementwise, 1, 0, ANY, "", FG_FOLD_SQRT},
    {"Reciprocal", fg_fold_elementwise, 1, 0, ANY, "", FG_FOLD_RECIPROCAL},
    {"Floor", fg_fold_elementwise, 1, 0, ANY, "", FG_FOLD_FLOOR},
    {"Ceil", fg_fold_elementwise, 1, 0, ANY, "", FG_FOLD_CEIL},
    {"Where", fg_fold_elementwise, 3, 0, ANY, "", FG_FOLD_WHERE},
    {"Less", fg_fold_elementwise, 2, 0, ANY, "", FG_FOLD_LESS},
    {"Greater", fg_fold_elementwise, 2, 0, ANY, "", FG_FOLD_GREATER},
    {"And", fg_fold_elementwise, 2, 0, ANY, "", FG_FOLD_AND},
    {"Or", fg_fold_elementwise, 2, 0, ANY, "", FG_FOLD_OR},
    {"Not", fg_fold_elementwise, 1, 0, ANY, "", FG_FOLD_NOT},
};

static fg_status find_operator(fg_call *call) {
    for (size_t i = 0; i < FG_LENGTH(operators) && call->node->domain.size == 0; i++)
        if (fg_wire_is(call->node->operation, operators[i].name)) {
            call->entry = &operators[i];
            return FG_OK;
        }
    return FG_REFUSE(call, "this operator%s%.*s is unsupported; docs/your-model.md lists the supported ones",
                     call->node->domain.size ? " of domain " : "", FG_WIRE_TEXT(call->node->domain));
}

static bool is_listed(const char *names, fg_wire name) {
    for (const char *end; (end = strchr(names, ' ')); names = end + 1)
        if (fg_wire_same(name, (fg_wire){(const uint8_t *)names, (size_t)(end - names)}))
            return true;
    return false;
}

static fg_status take_attributes(fg_call *call) {
    FG_TRY(fg_node_attributes(&call->import->graph, call->node, call->attributes, &call->attribute_count,
                              call->error));
    for (int i = 0; i < call->attribute_count; i++)
        if (!is_listed(call->entry->attributes, call->attributes[i].name))
            return FG_REFUSE(call, "attribute %.*s is unsupported", FG_WIRE_TEXT(call->attributes[i].name));
    return FG_OK;
}

static fg_status give_value(fg_call *call, fg_symbol *symbol, fg_value value) {
    void *memory = NULL;
    FG_TRY(fg_arena_allocate(&call->import->graph.storage.arena, 1, sizeof value, &memory, call->error));
    symbol->value = memory;
    *symbol->value = value;
    return FG_OK;
}

static fg_status take_input(fg_call *call, int index, fg_symbol *symbol) {
    if (!symbol->value && !symbol->initializer.size)
        return FG_REFUSE(call, "it is made by a later node");
    if (!symbol->value) {
        fg_value constant = {0};
        FG_TRY(fg_storage_tensor(&call->import->graph.storage, symbol->initializer, &constant.tensor,
                                 call->error));
        FG_TRY(give_value(call, symbol, constant));
    }
    const fg_value *value = call->inputs[index] = symbol->value;
    if ((value->chain && !(call->entry->takes_maps >> index & 1)) ||
        (value->by_class && !(call->entry->takes_labels >> index & 1)))
        return FG_REFUSE(call, "it depends on the model's input (expected a constant)");
    bool only_described =
        call->entry->function == fg_fold_shape || (call->entry->function == fg_fold_cast && index == 1);
    if (value->chain && value->stage != value->chain->stage && !only_described)
        return FG_REFUSE(
            call, "another node has used it already, so the graph branches (expected one chain of layers)");
    return FG_OK;
}

static fg_status take_inputs(fg_call *call) {
    fg_symbol *symbols[FG_MAX_NODE_INPUTS] = {0};
    FG_TRY(fg_node_inputs(&call->import->graph, call->node, symbols, &call->input_count, call->error));
    for (int i = 0; i < FG_MAX(call->input_count, call->entry->required); i++) {
        if (!symbols[i] &&
            (i < call->entry->required || call->entry->takes_maps == ANY || call->entry->takes_labels == ANY))
            return FG_REFUSE(call, "input %d is missing", i);
        fg_status status = symbols[i] ? take_input(call, i, symbols[i]) : FG_OK;
        if (status != FG_OK) {
            fg_error_prefix(call->error, "input '%.*s'", FG_WIRE_TEXT(symbols[i]->name));
            return status;
        }
    }
    return FG_OK;
}

fg_status fg_operator_run(fg_import *import, const fg_node *node, fg_error *error) {
    fg_call call = {.import = import, .node = node, .error = error};
    FG_TRY(find_operator(&call));
    FG_TRY(take_attributes(&call));
    FG_TRY(take_inputs(&call));
    if (call.inputs[0])
        call.result = *call.inputs[0];
    FG_TRY(call.entry->function(&call));
    if (call.result.chain && call.result.tensor.size == 0)
        return FG_REFUSE(&call, "its result has the empty shape %s",
                         fg_list_format(call.result.tensor.shape).text);
    return give_value(&call, node->output, call.result);
}
