#include "import/onnx/arena.h"

#include <stdlib.h>

struct fg_arena_block {
    struct fg_arena_block *below;
    max_align_t memory[];
};

void *fg_arena_allocate(fg_arena *arena, fg_builder *builder, size_t count, size_t size) {
    double wanted = (double)count * (double)size + sizeof(struct fg_arena_block);
    if ((double)arena->bytes + wanted > (double)arena->limit_bytes)
        FG_BUILDER_REFUSE(builder, "%zu more values would pass the reader's limit of %zu MiB for this file",
                          count, arena->limit_bytes >> 20);
    struct fg_arena_block *block =
        builder->status == FG_OK ? fg_builder_allocate(builder, (size_t)wanted, 1) : NULL;
    if (!block)
        return NULL;
    block->below = arena->top;
    arena->top = block;
    arena->bytes += (size_t)wanted;
    return block->memory;
}

void fg_arena_clear(fg_arena *arena) {
    for (struct fg_arena_block *below; arena->top; arena->top = below) {
        below = arena->top->below;
        free(arena->top);
    }
}
