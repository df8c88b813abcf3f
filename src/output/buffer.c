#include "output/buffer.h"

#include "shared/portable.h"

#include <stdlib.h>

fg_status fg_buffer_reserve(fg_buffer *buffer, size_t more, fg_error *error) {
    if (more <= buffer->capacity - buffer->size)
        return FG_OK;
    size_t capacity = buffer->size + FG_MAX(more, buffer->size);
    uint8_t *data = realloc(buffer->data, capacity);
    if (!data)
        return FG_FAIL(error, FG_FAILURE, "out of memory for %zu bytes of output", capacity);
    buffer->data = data;
    buffer->capacity = capacity;
    return FG_OK;
}

void fg_task_buffers_free(fg_task_buffers *buffers) {
    free(buffers->pixels.data);
    free(buffers->work.data);
    free(buffers->details.data);
    free(buffers->output.data);
}
