#include "import/onnx/tensor.h"

#include "base/half.h"
#include "graph/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct fg_arena_block {
    struct fg_arena_block *below;
    size_t bytes;
    max_align_t memory[];
};

fg_status fg_arena_allocate(fg_arena *arena, size_t count, size_t size, void **memory, fg_error *error) {
    double wanted = (double)count * (double)size + sizeof(struct fg_arena_block);
    if ((double)arena->bytes + wanted > (double)arena->limit_bytes)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "%zu more values would pass the reader's limit of %zu MiB for this file", count,
                       arena->limit_bytes >> 20);
    struct fg_arena_block *block = calloc(1, (size_t)wanted);
    if (!block)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu values", count);
    block->below = arena->top;
    block->bytes = (size_t)wanted;
    arena->top = block;
    arena->bytes += block->bytes;
    *memory = block->memory;
    return FG_OK;
}

void fg_arena_pop(fg_arena *arena) {
    struct fg_arena_block *block = arena->top;
    arena->top = block->below;
    arena->bytes -= block->bytes;
    free(block);
}

void fg_arena_clear(fg_arena *arena) {
    while (arena->top)
        fg_arena_pop(arena);
}

size_t fg_type_bytes(int64_t type) {
    static const uint8_t bytes[] = {
        [FG_TYPE_FLOAT] = 4,  [FG_TYPE_UINT8] = 1,    [FG_TYPE_INT8] = 1, [FG_TYPE_INT16] = 2,
        [FG_TYPE_INT32] = 4,  [FG_TYPE_INT64] = 8,    [FG_TYPE_BOOL] = 1, [FG_TYPE_FLOAT16] = 2,
        [FG_TYPE_DOUBLE] = 8, [FG_TYPE_BFLOAT16] = 2,
    };
    return type >= 0 && type < (int64_t)sizeof bytes ? bytes[type] : 0;
}

bool fg_type_is_float(int64_t type) {
    return type == FG_TYPE_FLOAT || type == FG_TYPE_FLOAT16 || type == FG_TYPE_DOUBLE ||
           type == FG_TYPE_BFLOAT16;
}

fg_list_text fg_list_format(fg_list list) {
    fg_list_text result = {"["};
    for (int i = 0; i < list.count; i++) {
        size_t used = strlen(result.text);
        snprintf(result.text + used, sizeof result.text - 1 - used, "%s%" PRId64, i ? ", " : "", list.at[i]);
    }
    result.text[strlen(result.text)] = ']';
    return result;
}

int64_t fg_list_product(fg_list shape, int first, int end) {
    int64_t product = 1;
    for (int i = first; i < end; i++)
        product *= shape.at[i];
    return product;
}

fg_status fg_shape_check(fg_list shape, size_t *size, fg_error *error) {
    double extent = 1; /* leaves out empty axes, which would hide the others */
    for (int i = 0; i < shape.count; i++)
        extent *= shape.at[i] < 0 ? INFINITY : (double)FG_MAX(shape.at[i], 1);
    if (shape.count > FG_MAX_RANK || extent > FG_MAX_PARAMETERS)
        return FG_FAIL(error, FG_BAD_INPUT,
                       "shape %s (expected at most %d axes, none negative, and %d values)",
                       fg_list_format(shape).text, FG_MAX_RANK, FG_MAX_PARAMETERS);
    *size = (size_t)fg_list_product(shape, 0, shape.count);
    return FG_OK;
}

typedef union {
    float f32;
    double f64;
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
} element;

/* The commonest width gets a copy of constant size, which is one instruction. */
static void copy_element(void *to, const void *from, size_t bytes) {
    if (bytes == sizeof(float))
        memcpy(to, from, sizeof(float));
    else
        memcpy(to, from, bytes);
}

double fg_tensor_at(const fg_tensor *tensor, size_t index) {
    size_t bytes = fg_type_bytes(tensor->type);
    element value = {.i64 = 0};
    copy_element(&value, (const char *)tensor->data + index * bytes, bytes);
    switch (tensor->type) {
    case FG_TYPE_FLOAT:
        return value.f32;
    case FG_TYPE_DOUBLE:
        return value.f64;
    case FG_TYPE_FLOAT16:
        return fg_float_from_half(value.u16);
    case FG_TYPE_BFLOAT16:
        return (element){.u32 = (uint32_t)value.u16 << 16}.f32;
    case FG_TYPE_INT8:
        return value.i8;
    case FG_TYPE_INT16:
        return value.i16;
    case FG_TYPE_INT32:
        return value.i32;
    case FG_TYPE_INT64:
        return (double)value.i64;
    default:
        return value.u8;
    }
}

/* NaN becomes the lower limit. */
static int64_t to_integer(double value, double limit) {
    return (int64_t)(value > -limit ? FG_MIN(value, limit) : -limit);
}

int64_t fg_tensor_integer(const fg_tensor *tensor, size_t index) {
    return to_integer(fg_tensor_at(tensor, index), 0x1p53);
}

static fg_status allocate(fg_arena *arena, fg_type type, fg_list shape, fg_tensor *tensor, fg_error *error) {
    size_t size = 0;
    void *data = NULL;
    FG_TRY(fg_shape_check(shape, &size, error));
    FG_TRY(fg_arena_allocate(arena, size, fg_type_bytes(type), &data, error));
    *tensor = (fg_tensor){type, shape, size, data};
    return FG_OK;
}

fg_status fg_tensor_create(fg_arena *arena, fg_type type, fg_list shape, fg_tensor *tensor, fg_error *error) {
    if (type != FG_TYPE_BOOL && fg_type_bytes(type) < 4)
        type = fg_type_is_float(type) ? FG_TYPE_FLOAT : FG_TYPE_INT32;
    return allocate(arena, type, shape, tensor, error);
}

void fg_tensor_set(const fg_tensor *tensor, size_t index, double value) {
    element stored = {.f64 = value};
    if (tensor->type == FG_TYPE_FLOAT)
        stored.f32 = (float)value;
    else if (tensor->type == FG_TYPE_INT32)
        stored.i32 = (int32_t)to_integer(value, INT32_MAX);
    else if (tensor->type == FG_TYPE_INT64)
        stored.i64 = to_integer(value, 0x1p62);
    else if (tensor->type == FG_TYPE_BOOL)
        stored.u8 = value != 0;
    size_t bytes = fg_type_bytes(tensor->type);
    copy_element((char *)tensor->data + index * bytes, &stored, bytes);
}

fg_status fg_shape_broadcast(fg_list a, fg_list b, fg_list *shape, fg_error *error) {
    shape->count = FG_MAX(a.count, b.count);
    for (int back = 1; back <= shape->count; back++) {
        int64_t from_a = back <= a.count ? a.at[a.count - back] : 1;
        int64_t from_b = back <= b.count ? b.at[b.count - back] : 1;
        if (from_a != from_b && from_a != 1 && from_b != 1)
            return FG_FAIL(error, FG_BAD_INPUT, "shapes %s and %s do not broadcast", fg_list_format(a).text,
                           fg_list_format(b).text);
        shape->at[shape->count - back] = from_a == 1 ? from_b : from_a;
    }
    size_t size = 0;
    return fg_shape_check(*shape, &size, error);
}

double fg_tensor_broadcast_at(const fg_tensor *tensor, const fg_list *shape, size_t index) {
    size_t position = 0;
    size_t stride = 1;
    size_t outer_stride = 1;
    for (int back = 1; back <= tensor->shape.count; back++) {
        size_t side = (size_t)tensor->shape.at[tensor->shape.count - back];
        if (side > 1)
            position += index / outer_stride % side * stride;
        stride *= side;
        outer_stride *= (size_t)shape->at[shape->count - back];
    }
    return fg_tensor_at(tensor, position);
}

fg_pick fg_pick_whole(const fg_tensor *tensor, int axis) {
    int64_t stride = fg_list_product(tensor->shape, axis + 1, tensor->shape.count);
    return (fg_pick){.count = tensor->shape.at[axis], .stride = stride, .step = 1};
}

/* Recurses once for each axis. Returns the end of what it wrote. */
static char *copy_picked(char *to, const char *from, int64_t bytes, int rank, const fg_pick *pick) {
    for (int64_t i = 0; i < pick->count; i++) {
        const char *part =
            from + (pick->list ? pick->list[i] : pick->first + i * pick->step) * pick->stride * bytes;
        if (rank > 1) {
            to = copy_picked(to, part, bytes, rank - 1, pick + 1);
        } else {
            copy_element(to, part, (size_t)bytes);
            to += bytes;
        }
    }
    return to;
}

fg_status fg_tensor_pick(fg_arena *arena, const fg_tensor *source, int rank, const fg_pick *picks,
                         fg_tensor *result, fg_error *error) {
    fg_tensor from = *source; /* `result` may be `source` */
    fg_list shape = {.count = rank};
    for (int axis = 0; axis < rank; axis++)
        shape.at[axis] = picks[axis].count;
    FG_TRY(allocate(arena, from.type, shape, result, error));
    if (result->size)
        copy_picked((char *)result->data, from.data, (int64_t)fg_type_bytes(from.type), rank,
                    rank ? picks : &(fg_pick){.count = 1});
    return FG_OK;
}

fg_status fg_tensor_transpose(fg_arena *arena, const fg_tensor *source, fg_list order, fg_tensor *result,
                              fg_error *error) {
    fg_pick picks[FG_MAX_RANK] = {0};
    for (int axis = 0; axis < order.count; axis++)
        picks[axis] = fg_pick_whole(source, (int)order.at[axis]);
    return fg_tensor_pick(arena, source, order.count, picks, result, error);
}
