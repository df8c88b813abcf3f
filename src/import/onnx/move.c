/* Operators that only rearrange. They treat constants and the positions of chain.h alike. */
#include "import/onnx/operators.h"

#include <inttypes.h>

static fg_status reshape(fg_call *call, fg_list shape) {
    size_t size = 0;
    FG_TRY(fg_shape_check(shape, &size, call->error));
    if (size != call->result.tensor.size)
        return FG_REFUSE(call, "shape %s does not hold the %zu values of shape %s",
                         fg_list_format(shape).text, call->result.tensor.size,
                         fg_list_format(call->result.tensor.shape).text);
    call->result.tensor.shape = shape;
    return FG_OK;
}

static fg_status pick(fg_call *call, int rank, const fg_pick *picks) {
    return fg_tensor_pick(fg_call_arena(call), &call->result.tensor, rank, picks, &call->result.tensor,
                          call->error);
}

static void pick_all(const fg_call *call, fg_pick *picks) {
    for (int axis = 0; axis < call->result.tensor.shape.count; axis++)
        picks[axis] = fg_pick_whole(&call->result.tensor, axis);
}

/* A model with a fixed batch has that number in its constant shapes. One image is followed instead. */
static fg_status take_shape(const fg_call *call, int least_rank, fg_list *shape) {
    *shape = (fg_list){0};
    FG_TRY(fg_call_list(call, 1, "the shape", shape));
    if ((call->result.chain || call->result.by_class) && shape->count >= least_rank &&
        shape->at[0] == call->import->batch)
        shape->at[0] = 1;
    return FG_OK;
}

fg_status fg_move_identity(fg_call *call) {
    (void)call;
    return FG_OK;
}

fg_status fg_move_dropout(fg_call *call) {
    if (fg_call_number(call, 2, "", 0) != 0 ||
        !fg_call_integer(call, "is_test", call->import->graph.opset > 6))
        return FG_REFUSE(call,
                         "training_mode is 1, which is random (expected 0); call eval() before exporting");
    return FG_OK;
}

fg_status fg_move_reshape(fg_call *call) {
    fg_list before = call->result.tensor.shape;
    fg_list shape;
    FG_TRY(take_shape(call, 1, &shape));
    int inferred = -1;
    for (int axis = 0; axis < shape.count; axis++) {
        if (shape.at[axis] == 0 && axis < before.count && !fg_call_integer(call, "allowzero", 0))
            shape.at[axis] = before.at[axis];
        if (shape.at[axis] == -1 && inferred < 0) {
            inferred = axis;
            shape.at[axis] = 1;
        }
    }
    size_t known = 0;
    FG_TRY(fg_shape_check(shape, &known, call->error));
    if (inferred >= 0 && known > 0)
        shape.at[inferred] = (int64_t)(call->result.tensor.size / known);
    return reshape(call, shape);
}

fg_status fg_move_flatten(fg_call *call) {
    fg_list shape = call->result.tensor.shape;
    int axis = shape.count;
    if (fg_call_integer(call, "axis", 1) != shape.count)
        FG_TRY(fg_call_axis(call, 1, shape.count, &axis));
    return reshape(
        call, (fg_list){2, {fg_list_product(shape, 0, axis), fg_list_product(shape, axis, shape.count)}});
}

static bool contains(fg_list list, int64_t value) {
    for (int i = 0; i < list.count; i++)
        if (list.at[i] == value)
            return true;
    return false;
}

fg_status fg_move_squeeze(fg_call *call) {
    fg_list before = call->result.tensor.shape;
    fg_list axes = {0};
    fg_list shape = {0};
    FG_TRY(fg_call_list(call, 1, "axes", &axes));
    FG_TRY(fg_call_axes(call, "axes", before.count, &axes));
    /* With a fixed batch above 1, the first axis is not one of length 1. */
    int first = call->result.chain && call->import->batch > 1;
    for (int axis = 0; axis < before.count; axis++)
        if (axes.count ? !contains(axes, axis) : before.at[axis] != 1 || axis < first)
            shape.at[shape.count++] = before.at[axis];
    return reshape(call, shape);
}

fg_status fg_move_unsqueeze(fg_call *call) {
    fg_list before = call->result.tensor.shape;
    fg_list axes = {0};
    FG_TRY(fg_call_list(call, 1, "axes", &axes));
    fg_list shape = {.count = before.count + axes.count};
    FG_TRY(fg_call_axes(call, "axes", shape.count, &axes));
    for (int axis = 0, next = 0; axis < shape.count; axis++)
        shape.at[axis] = contains(axes, axis) ? 1 : before.at[next++];
    return reshape(call, shape);
}

static fg_status transpose(fg_call *call, fg_list order) {
    return fg_tensor_transpose(fg_call_arena(call), &call->result.tensor, order, &call->result.tensor,
                               call->error);
}

fg_status fg_move_transpose(fg_call *call) {
    int rank = call->result.tensor.shape.count;
    fg_list order = {.count = rank};
    for (int axis = 0; axis < rank; axis++)
        order.at[axis] = rank - 1 - axis;
    FG_TRY(fg_call_list(call, -1, "perm", &order));
    FG_TRY(fg_call_axes(call, "attribute perm", rank, &order));
    if (order.count != rank)
        return FG_REFUSE(call, "attribute perm is %s (expected %d axes)", fg_list_format(order).text, rank);
    return transpose(call, order);
}

static void slice_axis(fg_pick *along, int64_t start, int64_t end, int64_t step) {
    int64_t size = along->count;
    int64_t last = step > 0 ? size : size - 1;
    start = FG_MIN(FG_MAX(start < 0 ? start + size : start, 0), last);
    end = FG_MIN(FG_MAX(end < 0 ? end + size : end, step > 0 ? 0 : -1), last);
    along->first = start;
    along->step = step;
    along->count =
        step > 0 ? FG_CEIL_DIV(FG_MAX(end - start, 0), step) : FG_CEIL_DIV(FG_MAX(start - end, 0), -step);
}

fg_status fg_move_slice(fg_call *call) {
    int rank = call->result.tensor.shape.count;
    fg_list starts = {0};
    fg_list ends = {0};
    FG_TRY(fg_call_list(call, 1, "starts", &starts));
    FG_TRY(fg_call_list(call, 2, "ends", &ends));
    fg_list axes = {.count = starts.count};
    fg_list steps = {.count = starts.count};
    for (int i = 0; i < starts.count; i++) {
        axes.at[i] = i;
        steps.at[i] = 1;
    }
    FG_TRY(fg_call_list(call, 3, "axes", &axes));
    FG_TRY(fg_call_list(call, 4, "steps", &steps));
    FG_TRY(fg_call_axes(call, "axes", rank, &axes));
    if (ends.count != starts.count || axes.count != starts.count || steps.count != starts.count ||
        contains(steps, 0))
        return FG_REFUSE(call, "starts, ends, axes and steps differ in length, or a step is 0");
    fg_pick picks[FG_MAX_RANK];
    pick_all(call, picks);
    for (int i = 0; i < axes.count; i++)
        slice_axis(&picks[axes.at[i]], starts.at[i], ends.at[i], steps.at[i]);
    return pick(call, rank, picks);
}

fg_status fg_move_expand(fg_call *call) {
    fg_list before = call->result.tensor.shape;
    fg_list shape;
    FG_TRY(take_shape(call, before.count, &shape));
    FG_TRY(fg_shape_broadcast(before, shape, &shape, call->error));
    fg_pick picks[FG_MAX_RANK];
    for (int axis = 0, old = before.count - shape.count; axis < shape.count; axis++, old++) {
        bool repeated = old < 0 || before.at[old] == 1;
        picks[axis] =
            repeated ? (fg_pick){.count = shape.at[axis]} : fg_pick_whole(&call->result.tensor, old);
    }
    return pick(call, shape.count, picks);
}

fg_status fg_move_along(fg_call *call, int axis, int64_t count, fg_source_function *source,
                        const void *context) {
    fg_pick picks[FG_MAX_RANK];
    pick_all(call, picks);
    void *memory = NULL;
    FG_TRY(fg_arena_allocate(fg_call_arena(call), (size_t)count, sizeof(int64_t), &memory, call->error));
    int64_t *list = memory;
    for (int64_t i = 0; i < count; i++) {
        int64_t index = source(context, i);
        list[i] = index < 0 ? index + picks[axis].count : index;
        if (list[i] < 0 || list[i] >= picks[axis].count)
            return FG_REFUSE(call, "index %" PRId64 " is outside an axis of length %" PRId64, index,
                             picks[axis].count);
    }
    picks[axis].count = count;
    picks[axis].list = list;
    return pick(call, call->result.tensor.shape.count, picks);
}

static int64_t tiled_source(const void *size, int64_t position) {
    return position % *(const int64_t *)size;
}

fg_status fg_move_tile(fg_call *call) {
    fg_list shape = call->result.tensor.shape;
    fg_list repeats = {0};
    size_t copies = 0;
    FG_TRY(fg_call_list(call, 1, "repeats", &repeats));
    FG_TRY(fg_shape_check(repeats, &copies, call->error));
    if (repeats.count != shape.count)
        return FG_REFUSE(call, "repeats is %s (expected %d values)", fg_list_format(repeats).text,
                         shape.count);
    for (int axis = 0; axis < shape.count; axis++)
        if (repeats.at[axis] != 1)
            FG_TRY(
                fg_move_along(call, axis, shape.at[axis] * repeats.at[axis], tiled_source, &shape.at[axis]));
    return FG_OK;
}

static int64_t gathered_source(const void *indices, int64_t position) {
    return fg_tensor_integer(indices, (size_t)position);
}

fg_status fg_move_gather(fg_call *call) {
    if (call->inputs[1]->by_class)
        return fg_label_embed(call);
    const fg_tensor *indices = &call->inputs[1]->tensor;
    fg_list before = call->result.tensor.shape;
    int axis = 0;
    FG_TRY(fg_call_axis(call, 0, before.count, &axis));
    FG_TRY(fg_move_along(call, axis, (int64_t)indices->size, gathered_source, indices));
    fg_list shape = {0};
    for (int i = 0; i < before.count; i++)
        for (int j = 0; j < (i == axis ? indices->shape.count : 1); j++)
            shape.at[shape.count++] = i == axis ? indices->shape.at[j] : before.at[i];
    return reshape(call, shape);
}

static fg_status concat_shape(const fg_call *call, int axis, fg_list *shape) {
    *shape = call->result.tensor.shape;
    for (int i = 1; i < call->input_count; i++) {
        fg_list other = call->inputs[i]->tensor.shape;
        bool fits = other.count == shape->count;
        for (int j = 0; fits && j < other.count; j++)
            fits = j == axis || other.at[j] == shape->at[j];
        if (!call->inputs[i]->chain != !call->result.chain)
            return FG_REFUSE(call,
                             "it joins a constant to a feature map (expected the latent and the label)");
        if (!fits)
            return FG_REFUSE(call, "shapes %s and %s do not join along axis %d",
                             fg_list_format(call->result.tensor.shape).text, fg_list_format(other).text,
                             axis);
        shape->at[axis] += other.at[axis];
    }
    return FG_OK;
}

fg_status fg_move_concat(fg_call *call) {
    fg_import *import = call->import;
    fg_tensor *result = &call->result.tensor;
    int axis = 0;
    fg_list shape;
    FG_TRY(fg_call_axis(call, 0, result->shape.count, &axis));
    FG_TRY(concat_shape(call, axis, &shape));
    size_t label_offset = 0;
    for (int i = 1; i < call->input_count && label_offset == 0; i++)
        if (call->inputs[i]->chain != call->result.chain) {
            FG_TRY(fg_label_join(import, &label_offset, call->error));
            call->result.chain = &import->latent;
            call->result.stage = import->latent.stage;
        }
    FG_TRY(fg_tensor_create(fg_call_arena(call), result->type, shape, result, call->error));
    size_t outer = (size_t)fg_list_product(shape, 0, axis);
    for (size_t part = 0, at = 0; at < result->size; part++)
        for (int i = 0; i < call->input_count; i++) {
            const fg_value *input = call->inputs[i];
            double offset = input->chain == &import->label ? (double)label_offset : 0;
            size_t count = input->tensor.size / outer;
            for (size_t j = 0; j < count; j++)
                fg_tensor_set(result, at++, fg_tensor_at(&input->tensor, part * count + j) + offset);
        }
    return FG_OK;
}

fg_status fg_move_depth_to_space(fg_call *call) {
    fg_list in = call->result.tensor.shape;
    int64_t block = fg_call_integer(call, "blocksize", 0);
    int depth_first = 0;
    FG_TRY(fg_call_choice(call, "mode", (const char *const[]){"DCR", "CRD", NULL}, &depth_first));
    if (in.count != 4 || block < 1 || block > in.at[1] || in.at[1] % (block * block))
        return FG_REFUSE(call,
                         "attribute blocksize is %" PRId64
                         " for shape %s (expected its square to divide the channels)",
                         block, fg_list_format(in).text);
    int64_t channels = in.at[1] / (block * block);
    if (depth_first) {
        FG_TRY(reshape(call, (fg_list){6, {in.at[0], channels, block, block, in.at[2], in.at[3]}}));
        FG_TRY(transpose(call, (fg_list){6, {0, 1, 4, 2, 5, 3}}));
    } else {
        FG_TRY(reshape(call, (fg_list){6, {in.at[0], block, block, channels, in.at[2], in.at[3]}}));
        FG_TRY(transpose(call, (fg_list){6, {0, 3, 4, 1, 5, 2}}));
    }
    return reshape(call, (fg_list){4, {in.at[0], channels, in.at[2] * block, in.at[3] * block}});
}
