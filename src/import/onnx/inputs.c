#include "import/onnx/inputs.h"

#include "import/onnx/operators/operators.h"
#include "import/trace/layers.h"

/* For a symbolic batch. With more than one image it shows whether a graph mixes them. */
enum {
    TRIAL_BATCH = 3,
    OTHER_TRIAL_BATCH = 7,
};

typedef struct {
    fg_declared_input declared;
    fg_numbers numbers;
    bool named_by_user;
} graph_input;

fg_error fg_list_names(const fg_scope *scope, fg_wire graph, uint64_t field) {
    fg_error names = {""};
    for (fg_field entry; fg_wire_next(&graph, field, &entry);) {
        fg_wire name = fg_wire_field(entry.bytes, FG_VALUE_NAME).bytes;
        const fg_symbol *symbol = fg_scope_find(scope, name);
        size_t used = strlen(names.message);
        if (symbol && !symbol->initializer.size)
            snprintf(names.message + used, sizeof names.message / 4 - used, "%s'%.*s'", used ? ", " : "",
                     FG_WIRE_TEXT(name));
    }
    return names;
}

static bool has_word(const graph_input *input, const char *word) {
    char name[64];
    snprintf(name, sizeof name, "%.*s", FG_WIRE_TEXT(input->declared.symbol->name));
    return strcasestr(name, word) != NULL;
}

static bool is_named_as_label(const graph_input *input) {
    return has_word(input, "label") || has_word(input, "class") ||
           (has_word(input, "hot") && !has_word(input, "photo")) ||
           fg_wire_is(input->declared.symbol->name, "y");
}

/* Such a name is given to labels, but also to attributes and embeddings. */
static bool is_named_as_condition(const graph_input *input) {
    return has_word(input, "cond") || fg_wire_is(input->declared.symbol->name, "c");
}

/* The axes after the first whose size is not 1. */
static int long_axes(const graph_input *input) {
    int count = 0;
    for (int axis = 1; axis < input->declared.shape.count; axis++)
        count += input->declared.shape.at[axis] != 1;
    return count;
}

/* What makes an input more likely to be the label than the latent, from the weakest sign to the strongest. */
enum {
    NAMED_AS_CONDITION = 1,
    NAMED_AS_LABEL = 2,
    SINGLE = 4,
    WHOLE_NUMBER = 8,
};

static int label_likeness(const graph_input *input) {
    return WHOLE_NUMBER * fg_numbers_are_whole(input->numbers) + SINGLE * (long_axes(input) == 0) +
           NAMED_AS_LABEL * is_named_as_label(input) + NAMED_AS_CONDITION * is_named_as_condition(input);
}

static int list_inputs(fg_import *import, const fg_scope *scope, fg_wire graph,
                       const fg_model_options *options, graph_input *inputs) {
    int count = 0;
    uint64_t found = 0;
    fg_field field;
    for (fg_wire rest = graph;
         fg_wire_next(&rest, FG_GRAPH_INPUT, &field) && !fg_tracer_failed(&import->tracer);) {
        graph_input input = {.declared = fg_declared_input_of(scope, field.bytes)};
        const fg_symbol *symbol = input.declared.symbol;
        if (!symbol || symbol->initializer.size)
            continue;
        for (int i = 0; i < options->input_count; i++)
            if (fg_wire_is(symbol->name, options->input_names[i])) {
                input.named_by_user = true;
                found |= (uint64_t)1 << i;
            }
        if (!symbol->needed && !input.named_by_user)
            continue;
        input.numbers = fg_type_numbers(&import->tracer, input.declared.type);
        if (count == FG_MAX_INPUTS)
            fg_tracer_refuse(&import->tracer, "more than the limit of %d inputs", FG_MAX_INPUTS);
        if (fg_tracer_failed(&import->tracer))
            fg_error_prefix(import->tracer.builder.error, "input '%.*s'", FG_WIRE_TEXT(symbol->name));
        else
            inputs[count++] = input;
    }
    for (int i = 0; i < options->input_count; i++)
        if (!(found >> i & 1))
            fg_tracer_refuse(&import->tracer, "it has no input '%s' (expected one of %s)",
                             options->input_names[i], fg_list_names(scope, graph, FG_GRAPH_INPUT).message);
    return count;
}

static const graph_input *find_latent(const graph_input *inputs, int count) {
    const graph_input *latent = NULL;
    for (const graph_input *input = inputs; input < inputs + count; input++)
        if (!input->named_by_user && (!latent || label_likeness(input) < label_likeness(latent)))
            latent = input;
    /* Whole numbers may be the codes of a VQ decoder, but a label is no latent. */
    bool is_label = latent && fg_numbers_are_whole(latent->numbers) &&
                    (long_axes(latent) == 0 || is_named_as_label(latent));
    return is_label ? NULL : latent;
}

/* A single number is tried as a class, which holds only if it picks a row of a table. Nothing in a graph
 * shows that a vector is one-hot, so its name or the stated classes must say so. */
static bool may_be_label(const graph_input *input, int input_count, int stated_classes) {
    const fg_list *shape = &input->declared.shape;
    if (long_axes(input) == 0)
        return input_count == 2 || label_likeness(input) != SINGLE;
    int64_t length = 0;
    for (int axis = 1; axis < shape->count; axis++)
        length = FG_MAX(length, shape->at[axis]);
    return long_axes(input) == 1 &&
           (is_named_as_label(input) || (stated_classes > 0 && length == stated_classes));
}

static const graph_input *find_label(const graph_input *inputs, int count, const graph_input *latent,
                                     int stated_classes) {
    const graph_input *label = NULL;
    for (const graph_input *input = inputs; input < inputs + count; input++)
        if (input != latent && !input->named_by_user && may_be_label(input, count, stated_classes) &&
            (!label || label_likeness(input) > label_likeness(label)))
            label = input;
    return label;
}

/* One image's shape. An input with one axis has no batch, unless it is one number for each image. */
static fg_traced shape_input(fg_import *import, const graph_input *input, fg_list shape, bool is_latent) {
    bool batched = shape.count > 0 &&
                   (shape.at[0] == 0 || (shape.at[0] == import->batch && !import->batch_is_symbolic)) &&
                   (shape.count > 1 || !is_latent);
    if (batched)
        shape.at[0] = 1;
    fg_error ignored;
    if (fg_list_check_shape(shape, &ignored) != FG_OK || fg_list_product(shape, 0, shape.count) == 0 ||
        (is_latent && shape.count == 0))
        fg_tracer_refuse(&import->tracer,
                         "input '%.*s' has shape %s (expected fixed sizes after the batch%s)",
                         FG_WIRE_TEXT(input->declared.symbol->name), input->declared.shape_text.text,
                         is_latent ? ", or --latent-shape" : "");
    return (fg_traced){.tensor = {.numbers = input->numbers,
                                  .shape = fg_tracer_failed(&import->tracer) ? (fg_list){0} : shape},
                       .batch = {0, batched && import->batch > 1}};
}

static fg_list latent_shape(fg_import *import, const graph_input *latent, const fg_model_options *options) {
    fg_list shape = latent->declared.shape, stated = {0};
    int first = shape.count > 1;
    bool fits = options->latent_rank == shape.count - first;
    for (; stated.count < options->latent_rank; stated.count++) {
        stated.at[stated.count] = options->latent_sides[stated.count];
        fits = fits && (shape.at[first + stated.count] == 0 ||
                        shape.at[first + stated.count] == stated.at[stated.count]);
    }
    if (stated.count && !fits && !options->latent_sides_are_hint)
        fg_tracer_refuse(&import->tracer, "the latent shape %s does not fit input '%.*s', whose shape is %s",
                         fg_list_format(stated).text, FG_WIRE_TEXT(latent->declared.symbol->name),
                         latent->declared.shape_text.text);
    for (int i = 0; fits && i < stated.count; i++)
        shape.at[first + i] = stated.at[i];
    return shape;
}

static void give_value(fg_import *import, const graph_input *input, fg_traced value) {
    if ((input->declared.symbol->value = fg_storage_allocate(&import->storage, 1, sizeof value)))
        *input->declared.symbol->value = value;
}

/* The input reads the next values of an image's row. Returns how many. */
static int start_row_input(fg_import *import, const graph_input *input, fg_traced value, fg_op op,
                           fg_model *model) {
    int size = (int)fg_tensor_size(&value.tensor);
    fg_node node = fg_node_of(op, (fg_shape){1, 1, size});
    node.source.index = model->row_size;
    if (size > FG_MAX_MAP_SIZE - model->row_size)
        fg_tracer_refuse(&import->tracer, "one image's inputs pass the limit of %d values", FG_MAX_MAP_SIZE);
    else
        model->row_size += size;
    value.tensor = fg_tensor_from_node(&import->tracer, node, value.tensor.numbers, value.tensor.shape);
    give_value(import, input, value);
    return size;
}

/* A label is a class number, or a vector that is 1 at that class. */
static void start_label(fg_import *import, const graph_input *label) {
    fg_tracer *tracer = &import->tracer;
    fg_traced value = shape_input(import, label, label->declared.shape, false);
    int64_t size = fg_tensor_size(&value.tensor);
    fg_tensor number = fg_tensor_from_node(tracer, fg_node_of(FG_OP_LABEL, (fg_shape){1, 1, 1}),
                                           FG_NUMBERS_INTEGER, (fg_list){0});
    import->role->label_is_one_hot = size > 1;
    if (size > 1) {
        fg_note_table(import, &number, size);
        number = fg_tensor_binary(tracer, FG_FUNCTION_EQUAL, number, fg_tensor_range(tracer, size));
    }
    value.tensor = fg_tensor_reshape(tracer, number, value.tensor.shape);
    value.tensor.numbers = label->numbers;
    give_value(import, label, value);
}

/* Moves a denoiser's time out of the list. */
static graph_input take_time(fg_import *import, graph_input *inputs, int *count) {
    static const char *const names[] = {"t", "time", "timestep", "timesteps", "sigma"};
    for (int i = 0; i < *count; i++)
        for (size_t k = 0; k < FG_LENGTH(names); k++)
            if (fg_wire_is(inputs[i].declared.symbol->name, names[k]) && !inputs[i].named_by_user &&
                long_axes(&inputs[i]) == 0) {
                graph_input time = inputs[i];
                memmove(&inputs[i], &inputs[i + 1], (size_t)(--*count - i) * sizeof *inputs);
                return time;
            }
    fg_tracer_refuse(&import->tracer, "the output depends on no time (expected an input of one number, named "
                                      "t, time, timestep, timesteps or sigma)");
    return (graph_input){0};
}

static void start_time(fg_import *import, const graph_input *time) {
    fg_traced value = shape_input(import, time, time->declared.shape, false);
    fg_tensor number = fg_layer_number(&import->tracer, FG_OP_ARGUMENT, FG_TIME_ARGUMENT);
    value.tensor = fg_tensor_reshape(&import->tracer, number, value.tensor.shape);
    value.tensor.numbers = time->numbers;
    import->role->time_is_whole = fg_numbers_are_whole(time->numbers);
    give_value(import, time, value);
}

/* The sample of a denoiser or a decoder comes from a variable. The row still starts with the latent. Returns
 * its size. */
static int start_sample(fg_import *import, const graph_input *input, fg_traced value, fg_model *model) {
    fg_tracer *tracer = &import->tracer;
    fg_list sides = value.tensor.shape;
    if (sides.count != 4 || sides.at[0] != 1 || fg_numbers_are_whole(input->numbers))
        fg_tracer_refuse(tracer, "input '%.*s' has shape %s (expected floats of N, C, H, W)",
                         FG_WIRE_TEXT(input->declared.symbol->name), input->declared.shape_text.text);
    fg_shape map = {(int)sides.at[2], (int)sides.at[3], (int)sides.at[1]};
    value.tensor = fg_tensor_reshape(tracer, fg_layer_variable(tracer, FG_SAMPLE_INPUT, map), sides);
    value.tensor.numbers = input->numbers;
    give_value(import, input, value);
    return model->row_size = (int)fg_shape_size(map);
}

void fg_start_inputs(fg_import *import, const fg_scope *scope, fg_wire graph, const fg_model_options *options,
                     fg_assumptions *assumed, fg_model *model) {
    graph_input inputs[FG_MAX_INPUTS];
    int count = list_inputs(import, scope, graph, options, inputs);
    graph_input time =
        import->role->kind == FG_ROLE_DENOISER ? take_time(import, inputs, &count) : (graph_input){0};
    const graph_input *latent = find_latent(inputs, count);
    if (!latent) {
        *assumed = (fg_assumptions){0};
        fg_tracer_refuse(&import->tracer,
                         "the output depends on no floating-point input (expected a latent)");
        return;
    }
    const graph_input *label =
        assumed->has_label ? find_label(inputs, count, latent, options->class_count) : NULL;
    fg_list shape = latent_shape(import, latent, options);
    assumed->has_label = label != NULL;
    assumed->any_batch &= shape.count > 1 && shape.at[0] == 0;
    import->batch_is_symbolic = assumed->any_batch;
    int trial_batch = assumed->noise_has_batch ? TRIAL_BATCH : OTHER_TRIAL_BATCH;
    import->batch = assumed->any_batch ? trial_batch : shape.count > 1 ? FG_MAX(shape.at[0], 1) : 1;
    if (import->batch > FG_MAX_MAP_SIZE)
        fg_tracer_refuse(&import->tracer, "a batch of %lld passes the limit of %d", (long long)import->batch,
                         FG_MAX_MAP_SIZE);

    fg_traced value = shape_input(import, latent, shape, true);
    model->latent_size = import->role->kind == FG_ROLE_GENERATOR
                             ? start_row_input(import, latent, value, FG_OP_LATENT, model)
                             : start_sample(import, latent, value, model);
    if (time.declared.symbol)
        start_time(import, &time);
    model->latent_is_integer = fg_numbers_are_whole(latent->numbers);
    for (int axis = value.tensor.shape.count > 1; axis < value.tensor.shape.count; axis++)
        model->latent_sides[model->latent_rank++] = (int)value.tensor.shape.at[axis];
    for (const graph_input *input = inputs; input < inputs + count; input++) {
        if (input == label)
            start_label(import, label);
        if (input == label || input == latent)
            continue;
        fg_model_input *described = &model->inputs[model->input_count++];
        fg_error name; /* on one line, and without terminal escapes */
        fg_error_set(&name, "%.*s", FG_WIRE_TEXT(input->declared.symbol->name));
        memcpy(described->name, name.message, strlen(name.message));
        described->offset = model->row_size;
        described->integer = fg_numbers_are_whole(input->numbers);
        described->size = start_row_input(
            import, input, shape_input(import, input, input->declared.shape, false), FG_OP_INPUT, model);
    }
}
