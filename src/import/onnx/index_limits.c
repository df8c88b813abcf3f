#include "import/onnx/index_limits.h"

enum {
    MAX_LABEL_STEPS = 16, /* of arithmetic and copies between the label and a table */
};

static bool comes_from_label(const fg_graph *graph, int value, int *steps_left) {
    const fg_node *node = fg_value_producer(graph, value);
    if (!node || (node->op != FG_OP_ELEMENTWISE && node->op != FG_OP_GATHER && node->op != FG_OP_CONCAT) ||
        --*steps_left < 0)
        return node && node->op == FG_OP_LABEL;
    for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_C; slot++)
        if (comes_from_label(graph, node->operands[slot].value, steps_left))
            return true;
    return false;
}

/* Whether the value is the label joined to this constant. Guidance evaluates both a class and the null class
 * so. */
static bool joins_label_to(const fg_builder *builder, int value, int64_t number) {
    const fg_node *node = fg_value_producer(&builder->graph, value);
    for (int slot = FG_OPERAND_A; node && node->op == FG_OP_CONCAT && slot <= FG_OPERAND_B; slot++) {
        const fg_node *other = fg_value_producer(&builder->graph, node->operands[!slot].value);
        if (other && other->op == FG_OP_LABEL &&
            fg_value_is_constant(&builder->graph, node->operands[slot].value) &&
            fg_array_at(fg_builder_array(builder, node->operands[slot]), 0) == (double)number)
            return true;
    }
    return false;
}

/* The limit of the input of whole numbers that the view is, in any order; NULL if it is none, or a part of
 * one. */
static int *limit_of_input(const fg_import *import, fg_view view) {
    const fg_graph *graph = &import->tracer.builder.graph;
    fg_model *model = import->model;
    const fg_node *node = fg_value_producer(graph, view.start.value);
    if (!node || fg_view_repeats(view) ||
        fg_access_size(&view.access) != graph->values[view.start.value].size)
        return NULL;
    if (node->op == FG_OP_LATENT && model->latent_is_integer)
        return &model->latent_index_limit;
    for (int i = 0; node->op == FG_OP_INPUT && i < model->input_count; i++)
        if (model->inputs[i].offset == node->source.index && model->inputs[i].integer)
            return &model->inputs[i].index_limit;
    return NULL;
}

static void lower_limit(int *limit, int64_t rows) {
    *limit = (int)FG_MIN(rows, *limit ? *limit : FG_MAX_EXACT_INTEGER);
}

void fg_note_table(fg_import *import, const fg_tensor *indices, int64_t rows) {
    const fg_builder *builder = &import->tracer.builder;
    int steps_left = MAX_LABEL_STEPS;
    if (fg_tracer_failed(&import->tracer))
        return;
    if (comes_from_label(&builder->graph, indices->view.start.value, &steps_left))
        lower_limit(&import->class_count, rows);
    if (rows > 1 && joins_label_to(builder, indices->view.start.value, rows - 1))
        lower_limit(&import->class_count, rows - 1);
}

void fg_note_lookup(fg_import *import, const fg_tensor *indices, int64_t rows) {
    int *limit = fg_tracer_failed(&import->tracer) ? NULL : limit_of_input(import, indices->view);
    if (limit)
        lower_limit(limit, rows);
    fg_note_table(import, indices, rows);
}

int fg_count_classes(fg_import *import, int stated, bool has_label) {
    if (stated && !has_label)
        fg_tracer_refuse(&import->tracer,
                         "--classes is %d, but no input is a label (expected one number, or a vector of %d)",
                         stated, stated);
    if (import->class_count && stated > import->class_count)
        fg_tracer_refuse(&import->tracer, "--classes is %d, but the model has only %d", stated,
                         import->class_count);
    return stated ? stated : import->class_count;
}
