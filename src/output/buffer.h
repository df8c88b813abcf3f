/* Memory that tasks encode into. It grows to what they need, and is used again. */
#ifndef FG_OUTPUT_BUFFER_H
#define FG_OUTPUT_BUFFER_H

#include "base/crc32.h"
#include "base/error.h"

/* All zero is empty. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
} fg_buffer;

/* Makes room for `more` bytes after the first `size`, which it keeps. It may move `data`. */
fg_status fg_buffer_reserve(fg_buffer *buffer, size_t more, fg_error *error);

static inline uint8_t *fg_buffer_end(const fg_buffer *buffer) {
    return buffer->data + buffer->size;
}

/* After writing into the reserved room, up to `end`. */
static inline void fg_buffer_set_end(fg_buffer *buffer, const uint8_t *end) {
    buffer->size = (size_t)(end - buffer->data);
}

typedef struct fg_task_buffers {
    fg_buffer pixels, work; /* working memory: their sizes stay 0 */
    fg_buffer details;      /* what else the task's first step leaves for its second */
    fg_buffer output;       /* what the task appends to its file */
    fg_checksum sum;        /* of all that the task writes */
} fg_task_buffers;

void fg_task_buffers_free(fg_task_buffers *buffers);

#endif
