/* The class label of a conditional model. Whatever the graph computes from the label alone is computed here
 * once for each class, so that at run time it is a row of a table. */
#include "import/onnx/operators.h"

#include "backend/reference/reference.h"
#include "graph/simplify.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_TABLE_SIZE = 1 << 24,
};

static fg_status add_table(fg_model *model, size_t classes, size_t size, float **table, fg_error *error) {
    if (model->class_count)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "the label is used a second time, so the graph branches (expected one use)");
    if (classes < 1 || classes > FG_MAX_CLASSES || size < 1 || size > MAX_TABLE_SIZE / classes)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%zu classes of %zu values (expected 1 to %d classes and at most %d values in all)",
                       classes, size, FG_MAX_CLASSES, MAX_TABLE_SIZE);
    model->class_count = (int)classes;
    model->label_size = (int)size;
    FG_TRY(fg_model_add_parameters(model, classes * size, &model->label_table, error));
    *table = model->parameters + model->label_table;
    return FG_OK;
}

static fg_status add_one_hot_table(fg_model *model, size_t classes, fg_error *error) {
    float *table = NULL;
    FG_TRY(add_table(model, classes, classes, &table, error));
    for (size_t label = 0; label < classes; label++)
        table[label * classes + label] = 1;
    return FG_OK;
}

fg_status fg_label_input(fg_import *import, fg_list shape, size_t size, fg_value *value, fg_error *error) {
    if (size > 1) {
        import->label_is_one_hot = true;
        FG_TRY(add_one_hot_table(&import->label_model, size, error));
        return fg_chain_restart(&import->label, shape, value, error);
    }
    fg_arena *arena = &import->graph.storage.arena;
    void *numbers = NULL;
    FG_TRY(fg_arena_allocate(arena, 1, sizeof(fg_tensor), &numbers, error));
    FG_TRY(fg_tensor_create(arena, FG_TYPE_INT32, (fg_list){1, {FG_MAX_CLASSES}}, numbers, error));
    for (size_t label = 0; label < FG_MAX_CLASSES; label++)
        fg_tensor_set(numbers, label, (double)label);
    *value = (fg_value){.by_class = numbers};
    return fg_tensor_create(arena, FG_TYPE_INT32, shape, &value->tensor, error);
}

static fg_status start_chain(fg_call *call, fg_list shape, size_t classes, float **table) {
    size_t size = 0;
    FG_TRY(fg_shape_check(shape, &size, call->error));
    FG_TRY(add_table(&call->import->label_model, classes, size, table, call->error));
    return fg_chain_restart(&call->import->label, shape, &call->result, call->error);
}

fg_status fg_label_embed(fg_call *call) {
    const fg_tensor *rows = &call->inputs[0]->tensor;
    const fg_value *label = call->inputs[1];
    int axis = 0;
    FG_TRY(fg_call_axis(call, 0, rows->shape.count, &axis));
    if (call->inputs[0]->chain || axis != 0)
        return FG_REFUSE(call, "the label picks along axis %d (expected the rows of a constant table)", axis);
    FG_TRY(fg_call_finite(call, 0));
    fg_list shape = label->tensor.shape;
    for (int i = 1; i < rows->shape.count; i++)
        shape.at[shape.count++] = rows->shape.at[i];
    size_t classes = (size_t)rows->shape.at[0];
    float *table = NULL;
    FG_TRY(start_chain(call, shape, classes, &table));
    size_t size = rows->size / classes;
    for (size_t i = 0; i < classes; i++) {
        int64_t row = fg_tensor_integer(label->by_class, i);
        if (row < 0 || row >= (int64_t)classes)
            return FG_REFUSE(call, "label %zu picks row %" PRId64 " (expected one of the table's %zu)", i,
                             row, classes);
        for (size_t j = 0; j < size; j++)
            table[i * size + j] = (float)fg_tensor_at(rows, (size_t)row * size + j);
    }
    return FG_OK;
}

/* Element j of each class's row is `on` where the label's number equals choices[j], or j without them. */
static fg_status start_one_hot(fg_call *call, const fg_value *label, fg_list shape, const fg_tensor *choices,
                               double off, double on) {
    size_t classes = 0;
    float *table = NULL;
    FG_TRY(fg_shape_check(shape, &classes, call->error));
    FG_TRY(start_chain(call, shape, classes, &table));
    call->import->label_is_one_hot = off == 0 && on == 1;
    for (size_t i = 0; i < classes; i++)
        for (size_t j = 0; j < classes; j++) {
            double choice = choices ? fg_tensor_at(choices, j) : (double)j;
            *table++ = (float)(fg_tensor_at(label->by_class, i) == choice ? on : off);
        }
    return FG_OK;
}

fg_status fg_label_one_hot(fg_call *call) {
    const fg_value *label = call->inputs[0];
    const fg_tensor *depth = &call->inputs[1]->tensor;
    const fg_tensor *values = &call->inputs[2]->tensor;
    if (!label->by_class || depth->size != 1 || values->size != 2)
        return FG_REFUSE(call, "unsupported inputs (expected the label, one depth and two values)");
    FG_TRY(fg_call_finite(call, 2));
    fg_list shape = label->tensor.shape;
    shape.at[shape.count++] = 1;
    int axis = 0;
    FG_TRY(fg_call_axis(call, -1, shape.count, &axis));
    shape.at[axis] = fg_tensor_integer(depth, 0);
    return start_one_hot(call, label, shape, NULL, fg_tensor_at(values, 0), fg_tensor_at(values, 1));
}

/* PyTorch's newer exporter writes a one-hot vector as a comparison with 0, 1, 2... */
fg_status fg_label_equal(fg_call *call) {
    int second = call->inputs[1]->by_class != NULL;
    const fg_value *label = call->inputs[second];
    const fg_tensor *choices = &call->inputs[!second]->tensor;
    if (!label->by_class || choices->size == 1)
        return fg_fold_elementwise(call);
    fg_list shape;
    FG_TRY(fg_shape_broadcast(label->tensor.shape, choices->shape, &shape, call->error));
    return start_one_hot(call, label, shape, choices, 0, 1);
}

/* The label chain's output for each class: [classes][fg_chain_size]. */
static fg_status evaluate_classes(fg_import *import, double **outputs, fg_error *error) {
    const fg_model *model = &import->label_model;
    size_t count = (size_t)model->class_count * fg_chain_size(&import->label);
    void *memory = NULL;
    FG_TRY(fg_arena_allocate(&import->graph.storage.arena, count, sizeof(double), &memory, error));
    *outputs = memory;
    if (model->layer_count)
        return fg_model_reference(model, (size_t)model->class_count, model->parameters, NULL, *outputs,
                                  error);
    for (size_t i = 0; i < count; i++)
        (*outputs)[i] = model->parameters[model->label_table + i];
    return FG_OK;
}

/* A number that the activation turns into `value`, or NaN. */
static double before_activation(fg_activation activation, double value) {
    bool rectifies = activation.kind == FG_ACTIVATION_RELU || activation.kind == FG_ACTIVATION_LEAKY_RELU;
    if (activation.kind == FG_ACTIVATION_NONE || (rectifies && value >= 0))
        return value;
    return activation.kind == FG_ACTIVATION_LEAKY_RELU && activation.alpha > 0 ? value / activation.alpha
                                                                               : NAN;
}

static fg_status refuse_join(fg_error *error) {
    return FG_FAIL(error, FG_BAD_INPUT,
                   "the label joins too late, so the graph branches (expected it to join the "
                   "latent, or the output of one dense layer with the same activation)");
}

/* A dense layer that the latent has passed already also takes a one-hot label, to further outputs. */
static fg_status widen_dense(const fg_model *narrow, const double *outputs, size_t classes, size_t size,
                             fg_model *wide, fg_error *error) {
    const fg_layer *old = &narrow->layers[0];
    size_t kept = fg_shape_size(old->out);
    FG_TRY(add_one_hot_table(wide, classes, error));
    fg_layer dense = *old;
    dense.in = (fg_shape){1, 1, (int)fg_model_input_size(wide)};
    dense.out = (fg_shape){1, 1, (int)(kept + size)};
    fg_layer *added = NULL;
    FG_TRY(fg_model_add_layer(wide, dense, &added, error));
    memcpy(wide->parameters + added->bias, narrow->parameters + old->bias, kept * sizeof(float));
    float *row = wide->parameters + added->weights;
    for (size_t i = 0; i < (size_t)wide->latent_size; i++, row += kept + size)
        memcpy(row, narrow->parameters + old->weights + i * kept, kept * sizeof(float));
    for (size_t label = 0; label < classes; label++, row += kept + size)
        for (size_t i = 0; i < size; i++) {
            row[kept + i] = (float)before_activation(dense.activation, *outputs++);
            if (isnan(row[kept + i]))
                return refuse_join(error);
        }
    return FG_OK;
}

fg_status fg_label_join(fg_import *import, size_t *offset, fg_error *error) {
    fg_model *model = import->latent.model;
    size_t classes = (size_t)import->label_model.class_count;
    size_t size = fg_chain_size(&import->label);
    double *outputs = NULL;
    FG_TRY(evaluate_classes(import, &outputs, error));
    *offset = fg_chain_size(&import->latent);
    import->label.stage++;
    if (model->layer_count == 0) {
        float *table = NULL;
        FG_TRY(add_table(model, classes, size, &table, error));
        for (size_t i = 0; i < classes * size; i++)
            table[i] = (float)outputs[i];
        return FG_OK;
    }
    FG_TRY(fg_model_simplify(model, error));
    if (model->layer_count != 1 || model->layers[0].kind != FG_LAYER_DENSE)
        return refuse_join(error);
    fg_model narrow = fg_model_take_layers(model);
    fg_status status = widen_dense(&narrow, outputs, classes, size, model, error);
    fg_model_free(&narrow);
    return status;
}

static bool is_bare_latent(const fg_value *value) {
    const fg_model *model = value->chain->model;
    bool bare = model->layer_count == 0 && value->tensor.size == (size_t)model->latent_size;
    for (size_t i = 0; bare && i < value->tensor.size; i++)
        bare = fg_tensor_integer(&value->tensor, i) == (int64_t)i;
    return bare;
}

/* As in ACGAN. The product takes the place of the label's row, after the latent. */
fg_status fg_label_multiply(fg_call *call) {
    fg_import *import = call->import;
    int second = call->inputs[1]->chain == &import->latent;
    const fg_value *latent = call->inputs[second];
    const fg_tensor *label = &call->inputs[!second]->tensor;
    size_t size = latent->tensor.size;
    fg_list shape;
    FG_TRY(fg_shape_broadcast(latent->tensor.shape, label->shape, &shape, call->error));
    if (!is_bare_latent(latent))
        return FG_REFUSE(call, "the label joins too late (expected it to multiply the latent itself)");
    if (label->size != size || (size_t)fg_list_product(shape, 0, shape.count) != size)
        return FG_REFUSE(call, "the label's shape is %s (expected the latent's, %s)",
                         fg_list_format(label->shape).text, fg_list_format(latent->tensor.shape).text);

    size_t classes = (size_t)import->label_model.class_count;
    double *outputs = NULL;
    float *table = NULL;
    FG_TRY(evaluate_classes(import, &outputs, call->error));
    FG_TRY(add_table(import->latent.model, classes, size, &table, call->error));
    for (size_t row = 0; row < classes; row++, outputs += fg_chain_size(&import->label))
        for (size_t i = 0; i < size; i++)
            *table++ = (float)outputs[fg_tensor_integer(label, i)];
    import->latent.model->label_multiplies = true;
    import->label.stage++;

    call->result = *latent;
    FG_TRY(fg_tensor_create(fg_call_arena(call), FG_TYPE_INT32, shape, &call->result.tensor, call->error));
    for (size_t i = 0; i < size; i++)
        fg_tensor_set(&call->result.tensor, i, (double)(size + i));
    return FG_OK;
}
