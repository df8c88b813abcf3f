/* Immutable row-major tensors, and the bounded memory that computed ones live in. */
#ifndef FG_ONNX_TENSOR_H
#define FG_ONNX_TENSOR_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FG_MAX_RANK = 8,
};

/* A stack of allocations that refuses to grow past its limit. */
typedef struct {
    struct fg_arena_block *top;
    size_t bytes, limit_bytes;
} fg_arena;

/* Zeroed. */
fg_status fg_arena_allocate(fg_arena *arena, size_t count, size_t size, void **memory, fg_error *error);
void fg_arena_pop(fg_arena *arena); /* frees the newest */
void fg_arena_clear(fg_arena *arena);

/* The numbers are ONNX's. */
typedef enum {
    FG_TYPE_FLOAT = 1,
    FG_TYPE_UINT8 = 2,
    FG_TYPE_INT8 = 3,
    FG_TYPE_INT16 = 5,
    FG_TYPE_INT32 = 6,
    FG_TYPE_INT64 = 7,
    FG_TYPE_BOOL = 9,
    FG_TYPE_FLOAT16 = 10,
    FG_TYPE_DOUBLE = 11,
    FG_TYPE_BFLOAT16 = 16,
} fg_type;

size_t fg_type_bytes(int64_t type); /* 0 for a type that is not listed above */
bool fg_type_is_float(int64_t type);

/* A shape, or any short list of integers; pads have two for each axis. */
typedef struct {
    int count;
    int64_t at[2 * FG_MAX_RANK];
} fg_list;

typedef struct {
    char text[128];
} fg_list_text;

/* For messages: fg_list_format(list).text is "[1, 3, 64, 64]". */
fg_list_text fg_list_format(fg_list list);

/* The product of entries `first` to `end` - 1 of a checked shape. */
int64_t fg_list_product(fg_list shape, int first, int end);

/* Checks a shape's rank, signs and size, and gives the last. */
fg_status fg_shape_check(fg_list shape, size_t *size, fg_error *error);

typedef struct {
    fg_type type;
    fg_list shape;
    size_t size;
    const void *data; /* not always aligned */
} fg_tensor;

double fg_tensor_at(const fg_tensor *tensor, size_t index);
int64_t fg_tensor_integer(const fg_tensor *tensor, size_t index); /* truncated, and clamped to 2^53 */

/* A zeroed tensor for fg_tensor_set. Half precision becomes FLOAT, and short integers INT32. */
fg_status fg_tensor_create(fg_arena *arena, fg_type type, fg_list shape, fg_tensor *tensor, fg_error *error);
void fg_tensor_set(const fg_tensor *tensor, size_t index, double value);

/* The shape that NumPy's broadcasting gives; and a tensor's element for one position in such a shape. */
fg_status fg_shape_broadcast(fg_list a, fg_list b, fg_list *shape, fg_error *error);
double fg_tensor_broadcast_at(const fg_tensor *tensor, const fg_list *shape, size_t index);

/* One axis of a rearranged tensor: its position i lies `stride` * (list ? list[i] : first + i * step)
 * elements into the source. Transposing, slicing, repeating and gathering are all such picks. */
typedef struct {
    int64_t count, stride, first, step;
    const int64_t *list;
} fg_pick;

/* The pick that leaves an axis as it is. */
fg_pick fg_pick_whole(const fg_tensor *tensor, int axis);

fg_status fg_tensor_pick(fg_arena *arena, const fg_tensor *source, int rank, const fg_pick *picks,
                         fg_tensor *result, fg_error *error);

/* Axis i of the result is axis order[i] of the source. */
fg_status fg_tensor_transpose(fg_arena *arena, const fg_tensor *source, fg_list order, fg_tensor *result,
                              fg_error *error);

#endif
