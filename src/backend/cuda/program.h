/* A plan in one arithmetic, as a flat list of launches over buffers. Calls no CUDA. */
#ifndef FG_BACKEND_CUDA_PROGRAM_H
#define FG_BACKEND_CUDA_PROGRAM_H

#include "backend/cuda/plan.h"
#include "backend/memory_plan.h"

/* The arithmetic of a program: an fg_scheme, or float32. A model has up to three tiers. Images are made on
 * the first that its probe accepts, and an image that a tier flags is made again on the next. */
typedef fg_map_format fg_tier;
enum {
    FG_MAX_TIERS = 3,
};

const char *fg_tier_name(fg_tier tier);

/* Buffer 0 stands for none. */
enum {
    FG_IMAGE_BUFFER = 1, /* the caller's images */
};

typedef struct {
    int value; /* that it holds; 0 for scratch memory */
    fg_map_format format;
    size_t plane_size;      /* of one image */
    bool holds_head_blocks; /* instead of its value: see fg_head_block */
} fg_gpu_buffer;

typedef struct {
    int index;    /* of the node whose work it is, or whose value it converts */
    fg_node node; /* a conversion is an AFFINE node that changes nothing */
    const fg_gpu_kernel *kernel;
    int second, rgb, resize; /* as in fg_gpu_node, if they are fused in this program */
    int launches; /* steps that its launch runs, from this one on; 0 if an earlier step's runs it */
    int parts;    /* not 0: it adds up so many parts of another step's `rgb`, or of its head's blocks */
    int head;     /* the node of a last 3x3 convolution whose products its epilogue makes */

    /* Buffers. A constant has none. */
    int operands[FG_OPERAND_COUNT], second_operands[FG_OPERAND_COUNT], rgb_operands[FG_OPERAND_COUNT];
    int out, second_out, rgb_out, scratch;
    int table;           /* of an epilogue that differs between images */
    size_t table_offset; /* of any other, among the program's tables */
} fg_gpu_step;

typedef struct {
    fg_tier tier;
    int paired_count; /* on the tier `paired`, the values of lower rank have that scheme, and the others
                         `split` */
    int step_count, buffer_count;
    fg_gpu_step *steps;
    fg_gpu_buffer *buffers;
    fg_live_range *ranges; /* of the buffers, in bytes for each image */
    size_t image_bytes;    /* that one image takes of the arena */
    size_t table_floats;

    /* Set when memory is reserved. */
    int capacity; /* images that it makes at once */
    float *tables;
    bool tables_are_made;
} fg_gpu_program;

/* False if memory ran out. Free the program either way. */
bool fg_gpu_program_create(const fg_gpu_plan *plan, fg_tier tier, fg_gpu_program *program);
void fg_gpu_program_free(fg_gpu_program *program);

/* Whether `paired_count` keeps the value from `paired`. */
static inline bool fg_gpu_program_withholds(const fg_gpu_program *program, const fg_gpu_value *value) {
    return program->tier == FG_SCHEME_PAIRED && value->paired_rank >= program->paired_count;
}

/* Changes the schemes of the tier `paired`. No buffer changes its size. */
void fg_gpu_program_limit_paired(const fg_gpu_plan *plan, int paired_count, fg_gpu_program *program);

/* The AFFINE node that scales the input of a fused 1x1 convolution, or NULL. */
const fg_node *fg_gpu_rgb_scaling(const fg_gpu_plan *plan, int rgb);

#endif
