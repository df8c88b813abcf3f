#include "import/onnx/chain.h"

#include "cpu/tables.h"

fg_chain fg_chain_start(fg_model *model) {
    return (fg_chain){.model = model, .positions.limit_bytes = FG_MAX_POSITIONS_BYTES};
}

static fg_layer *newest(const fg_chain *chain) {
    return chain->model->layer_count ? &chain->model->layers[chain->model->layer_count - 1] : NULL;
}

static fg_shape newest_shape(const fg_chain *chain) {
    return newest(chain) ? newest(chain)->out : (fg_shape){1, 1, (int)fg_model_input_size(chain->model)};
}

size_t fg_chain_size(const fg_chain *chain) {
    return fg_shape_size(newest_shape(chain));
}

fg_status fg_chain_restart(fg_chain *chain, fg_list shape, fg_value *value, fg_error *error) {
    fg_arena_clear(&chain->positions);
    *value = (fg_value){.chain = chain, .stage = ++chain->stage};
    FG_TRY(fg_tensor_create(&chain->positions, FG_TYPE_INT32, shape, &value->tensor, error));
    int32_t *positions = (int32_t *)value->tensor.data;
    for (size_t i = 0; i < value->tensor.size; i++)
        positions[i] = (int32_t)i;
    return FG_OK;
}

fg_status fg_chain_output(fg_chain *chain, bool channels_first, fg_value *value, fg_error *error) {
    fg_shape map = newest_shape(chain);
    FG_TRY(fg_chain_restart(chain, (fg_list){4, {1, map.height, map.width, map.channels}}, value, error));
    if (!channels_first)
        return FG_OK;
    return fg_tensor_transpose(&chain->positions, &value->tensor, (fg_list){4, {0, 3, 1, 2}}, &value->tensor,
                               error);
}

static fg_status add_gather(fg_chain *chain, const int32_t *positions, fg_shape shape, fg_error *error) {
    fg_layer gather = {.kind = FG_LAYER_GATHER, .in = newest_shape(chain), .out = shape};
    fg_layer *added = NULL;
    FG_TRY(fg_model_add_layer(chain->model, gather, &added, error));
    memcpy(chain->model->parameters + added->weights, positions, fg_shape_size(shape) * sizeof(int32_t));
    return FG_OK;
}

fg_status fg_chain_gather(fg_value *value, fg_error *error) {
    FG_TRY(add_gather(value->chain, value->tensor.data, (fg_shape){1, 1, (int)value->tensor.size}, error));
    return fg_chain_restart(value->chain, value->tensor.shape, value, error);
}

/* The newest layer that is not AFFINE, if every one after it has a period of 1 or of its channels. */
static fg_layer *newest_producer(const fg_chain *chain) {
    int channels = newest_shape(chain).channels;
    for (int i = chain->model->layer_count; i-- > 0;) {
        fg_layer *layer = &chain->model->layers[i];
        if (layer->kind != FG_LAYER_AFFINE)
            return layer;
        if (layer->period != 1 && layer->period != channels)
            break;
    }
    return NULL;
}

static void reshape_from(const fg_chain *chain, fg_layer *producer, fg_shape shape) {
    producer->out = shape;
    for (fg_layer *after = producer + 1; after <= newest(chain); after++)
        after->in = after->out = shape;
}

/* Whether the positions are the rectangle of `whole` that starts at the first of them. */
static bool is_rectangle(const int32_t *positions, fg_shape shape, fg_shape whole) {
    size_t whole_row = (size_t)whole.width * (size_t)whole.channels;
    size_t row = (size_t)shape.width * (size_t)shape.channels;
    size_t first = (size_t)positions[0];
    if (shape.channels != whole.channels || first % (size_t)whole.channels ||
        first % whole_row + row > whole_row)
        return false;
    for (size_t y = 0; y < (size_t)shape.height; y++)
        for (size_t i = 0; i < row; i++)
            if ((size_t)*positions++ != first + y * whole_row + i)
                return false;
    return true;
}

static void crop_convolution(const fg_chain *chain, fg_layer *layer, int32_t first, fg_shape shape) {
    int top = first / shape.channels / layer->out.width;
    int left = first / shape.channels % layer->out.width;
    layer->y.pad += layer->kind == FG_LAYER_TCONV ? top : -top * layer->y.stride;
    layer->x.pad += layer->kind == FG_LAYER_TCONV ? left : -left * layer->x.stride;
    reshape_from(chain, layer, shape);
}

static fg_status reorder_dense(fg_chain *chain, fg_layer *dense, const int32_t *positions, fg_shape shape,
                               fg_error *error) {
    size_t size = fg_shape_size(shape);
    void *memory = NULL;
    FG_TRY(fg_arena_allocate(&chain->positions, size, sizeof(float), &memory, error));
    float *before = memory;
    for (const fg_layer *layer = dense; layer <= newest(chain); layer++) {
        size_t rows = fg_layer_bias_count(layer) == size ? fg_layer_weight_count(layer) / size + 1 : 0;
        for (size_t row = 0; row < rows; row++) {
            float *values =
                chain->model->parameters + (row + 1 < rows ? layer->weights + row * size : layer->bias);
            memcpy(before, values, size * sizeof(float));
            for (size_t i = 0; i < size; i++)
                values[i] = before[positions[i]];
        }
    }
    reshape_from(chain, dense, shape);
    return FG_OK;
}

static fg_status put_in_order(fg_chain *chain, const int32_t *positions, fg_shape shape, fg_error *error) {
    fg_layer *producer = newest_producer(chain);
    bool same_size = fg_shape_size(shape) == fg_chain_size(chain);
    if (same_size && producer && producer->kind == FG_LAYER_DENSE &&
        producer->out.height * producer->out.width == 1)
        return reorder_dense(chain, producer, positions, shape, error);
    if (same_size && is_rectangle(positions, shape, shape))
        return FG_OK;
    if (!producer || !fg_layer_is_convolution(producer) || !is_rectangle(positions, shape, producer->out))
        return add_gather(chain, positions, shape, error);
    crop_convolution(chain, producer, positions[0], shape);
    return FG_OK;
}

/* Drops from the positions each row (axis 1) or column (axis 2) that repeats the one before it. `sources`
 * tells, for each of the original ones, which of those left it equals. */
static fg_status drop_repeats(fg_arena *arena, fg_tensor *positions, int axis, int64_t *sources,
                              fg_error *error) {
    fg_pick picks[4];
    for (int i = 0; i < 4; i++)
        picks[i] = fg_pick_whole(positions, i);
    fg_pick along = picks[axis];
    void *memory = NULL;
    FG_TRY(fg_arena_allocate(arena, (size_t)along.count, sizeof(int64_t), &memory, error));
    int64_t *kept = memory;
    picks[axis].list = kept;
    picks[axis].count = 0;
    const int32_t *end = (const int32_t *)positions->data + positions->size;
    for (int64_t i = 0; i < along.count; i++) {
        bool repeats = i > 0;
        for (const int32_t *outer = positions->data; repeats && outer < end;
             outer += along.count * along.stride)
            repeats = !memcmp(outer + i * along.stride, outer + (i - 1) * along.stride,
                              (size_t)along.stride * sizeof(int32_t));
        if (!repeats)
            kept[picks[axis].count++] = i;
        sources[i] = picks[axis].count - 1;
    }
    return picks[axis].count == along.count ? FG_OK
                                            : fg_tensor_pick(arena, positions, 4, picks, positions, error);
}

static fg_shape map_of(const fg_tensor *positions) {
    return (fg_shape){(int)positions->shape.at[1], (int)positions->shape.at[2], (int)positions->shape.at[3]};
}

fg_status fg_chain_arrange(const fg_value *value, bool channels_first, fg_shape *map, fg_error *error) {
    fg_chain *chain = value->chain;
    fg_tensor positions = value->tensor;
    if (positions.shape.count != 4 || positions.shape.at[0] != 1)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "one image's input has shape %s (expected 4 axes, the batch first)",
                       fg_list_format(positions.shape).text);
    if (channels_first)
        FG_TRY(fg_tensor_transpose(&chain->positions, &positions, (fg_list){4, {0, 2, 3, 1}}, &positions,
                                   error));
    *map = map_of(&positions);
    void *memory = NULL;
    FG_TRY(fg_arena_allocate(&chain->positions, (size_t)map->height + (size_t)map->width, sizeof(int64_t),
                             &memory, error));
    int64_t *sources = memory;
    FG_TRY(drop_repeats(&chain->positions, &positions, 1, sources, error));
    FG_TRY(drop_repeats(&chain->positions, &positions, 2, sources + map->height, error));
    FG_TRY(put_in_order(chain, positions.data, map_of(&positions), error));
    if (positions.size == value->tensor.size)
        return FG_OK;
    /* Repeats are upsampling, whether the graph wrote it as Resize, Expand or Tile. */
    fg_layer resize = {.kind = FG_LAYER_RESIZE, .in = map_of(&positions), .out = *map};
    fg_layer *added = NULL;
    FG_TRY(fg_model_add_layer(chain->model, resize, &added, error));
    for (int i = 0; i < map->height + map->width; i++)
        fg_blend_set(chain->model->parameters + added->weights, i,
                     (fg_blend){(int32_t)sources[i], (int32_t)sources[i], 0});
    return FG_OK;
}

static fg_status add_identity(fg_chain *chain, fg_shape shape, size_t period, fg_error *error) {
    fg_layer affine = {.kind = FG_LAYER_AFFINE, .in = shape, .out = shape, .period = (int)period};
    fg_layer *added = NULL;
    FG_TRY(fg_model_add_layer(chain->model, affine, &added, error));
    for (size_t i = 0; i < period; i++)
        chain->model->parameters[added->weights + i] = 1;
    return FG_OK;
}

/* Fills table[position % period] from the constant. False if two elements ask for different entries. */
static bool tabulate(const fg_tensor *positions, const fg_tensor *constant, double neutral, size_t period,
                     double *table) {
    if (period == 0)
        return false;
    for (size_t i = 0; i < period; i++)
        table[i] = NAN;
    for (size_t i = 0; constant && i < positions->size; i++) {
        double *entry = &table[(size_t)((const int32_t *)positions->data)[i] % period];
        double wanted = fg_tensor_broadcast_at(constant, &positions->shape, i);
        if (!isnan(*entry) && *entry != wanted)
            return false;
        *entry = wanted;
    }
    for (size_t i = 0; i < period; i++)
        table[i] = isnan(table[i]) ? neutral : table[i];
    return true;
}

static fg_status apply_affine(fg_chain *chain, const double *scale, const double *shift, size_t period,
                              fg_error *error) {
    const fg_layer *layer = newest(chain);
    size_t biases = layer && layer->activation.kind == FG_ACTIVATION_NONE ? fg_layer_bias_count(layer) : 0;
    if (biases == 0 || biases % period)
        FG_TRY(add_identity(chain, newest_shape(chain), period, error));
    fg_model_fold_affine(chain->model, newest(chain), scale, shift, period);
    return FG_OK;
}

fg_status fg_chain_affine(fg_value *value, const fg_tensor *scale, const fg_tensor *shift, fg_error *error) {
    fg_chain *chain = value->chain;
    /* A constant that tells apart two copies of one element can only follow a gather; the second round has
     * one. */
    for (;;) {
        size_t periods[] = {1, (size_t)newest_shape(chain).channels, fg_chain_size(chain)};
        for (size_t i = 0; i < FG_LENGTH(periods); i++) {
            void *memory = NULL;
            FG_TRY(fg_arena_allocate(&chain->positions, 2 * periods[i], sizeof(double), &memory, error));
            double *scales = memory;
            double *shifts = scales + periods[i];
            if (tabulate(&value->tensor, scale, 1, periods[i], scales) &&
                tabulate(&value->tensor, shift, 0, periods[i], shifts)) {
                value->stage = ++chain->stage;
                return apply_affine(chain, scales, shifts, periods[i], error);
            }
        }
        FG_TRY(fg_chain_gather(value, error));
    }
}

fg_status fg_chain_activate(fg_value *value, fg_activation activation, fg_error *error) {
    fg_chain *chain = value->chain;
    if (!newest(chain) || newest(chain)->activation.kind != FG_ACTIVATION_NONE)
        FG_TRY(add_identity(chain, newest_shape(chain), 1, error));
    newest(chain)->activation = activation;
    value->stage = ++chain->stage;
    return FG_OK;
}

fg_status fg_chain_finish(const fg_value *value, bool channels_first, fg_error *error) {
    fg_shape image;
    FG_TRY(fg_chain_arrange(value, channels_first, &image, error));
    fg_layer *last = newest(value->chain);
    if (last && last->kind == FG_LAYER_AFFINE)
        last->in = last->out = image;
    if (last && last->out.height == image.height && last->out.width == image.width)
        return FG_OK;
    return add_identity(value->chain, image, 1, error);
}
