/* A program: a plan in one format, as a flat list of steps over buffers.
 *
 * A network has up to three programs, from the quickest to float32. Images are made by the first that the
 * probe accepts, and an image that one flags is made again by the next. */
#ifndef FG_BACKEND_GPU_PROGRAM_H
#define FG_BACKEND_GPU_PROGRAM_H

#include "backend/gpu/plan.h"
#include "backend/memory_plan.h"

enum {
    FG_MAX_PROGRAMS = 3,
    FG_OUTPUT_BUFFER = 1, /* the caller's memory for the network's output; buffer 0 stands for none */
};

typedef struct {
    int value; /* that it holds; 0 for scratch memory */
    fg_map_format format;
    fg_shape shape;           /* in a scheme */
    size_t plane_size;        /* of one image */
    int root, first_channel;  /* the buffer that owns its memory: itself, unless it is a view */
    bool holds_output_blocks; /* instead of its value: see fg_output_block */
} fg_gpu_buffer;

typedef struct {
    int index;    /* of the node whose work it is, or whose value it copies */
    fg_node node; /* a copy is an AFFINE node that changes nothing */
    bool is_copy;
    fg_kernel_id kernel;
    fg_fusions fused;
    fg_epilogue_kind epilogue_kinds[FG_MAX_TILINGS]; /* of a patch kernel, for each of its tilings */
    int launches; /* the steps that its launch runs, from this one on; 0 if an earlier step's launch runs it
                   */
    int parts;    /* of `rgb` and `output_sums`: how many shares of an earlier step it adds up */

    /* Buffers. A constant has none. */
    int operands[FG_OPERAND_COUNT], fused_operands[FG_OPERAND_COUNT], rgb_operands[FG_OPERAND_COUNT];
    int out, fused_out, rgb_out, scratch;
    int moments, moments_out; /* of its input and of its output; see sizes.h */
    int table;                /* of an epilogue that differs between images */
    size_t table_offset;      /* of any other, among the program's tables */

    size_t weights_offset;    /* among the program's packed weights */
    fg_map_format packed_for; /* the scheme that those now hold; FG_FORMAT_FLOAT before they are packed */
} fg_gpu_step;

typedef struct {
    fg_map_format format; /* the scheme of its products, or FG_FORMAT_FLOAT */
    int paired_count;     /* in `paired`, the values of lower rank have that scheme, and the others `split` */
    int step_count, buffer_count;
    fg_gpu_step *steps;
    fg_gpu_buffer *buffers;
    fg_live_range *ranges; /* of the buffers, in bytes for each image; a view has no bytes */
    size_t image_bytes;    /* that one image takes of the arena */
    size_t table_floats, weight_bytes;

    /* Set when memory is reserved. */
    int capacity;  /* images that it makes at once */
    char *weights; /* a later program than the first gets them when it is first needed */
    float *tables;
    bool tables_are_made;
} fg_gpu_program;

typedef struct {
    int count;
    fg_gpu_program at[FG_MAX_PROGRAMS]; /* the last is float32 */
} fg_gpu_programs;

/* Makes and verifies the plan's programs. Free them whether or not this succeeds. */
fg_status fg_gpu_programs_create(const fg_gpu_plan *plan, fg_gpu_programs *programs, fg_error *error);
void fg_gpu_programs_free(fg_gpu_programs *programs);

/* Changes the schemes of a program in `paired`. No step changes its kernel, and no buffer its size. */
void fg_gpu_program_limit_paired(const fg_gpu_plan *plan, int paired_count, fg_gpu_program *program);

/* Whether `paired_count` keeps a value in `split`. */
static inline bool fg_gpu_program_limits(const fg_gpu_plan *plan, const fg_gpu_program *program, int value) {
    return program->format == FG_SCHEME_PAIRED &&
           plan->values[plan->values[value].root].paired_rank >= program->paired_count;
}

static inline size_t fg_gpu_aligned(size_t bytes) {
    return FG_ROUND_UP(bytes, 128);
}

static inline bool fg_gpu_is_view(const fg_gpu_program *program, int buffer) {
    return program->buffers[buffer].root != buffer;
}

/* The scheme of a step's products; FG_FORMAT_FLOAT if it does not use the tensor cores. */
static inline fg_map_format fg_gpu_step_scheme(const fg_gpu_program *program, const fg_gpu_step *step) {
    if (fg_kernel_has(step->kernel, FG_MULTIPLIES_MAPS))
        return program->format == FG_SCHEME_HALF ? FG_SCHEME_HALF : FG_SCHEME_SPLIT;
    return fg_kernel_has(step->kernel, FG_PACKS_WEIGHTS)
               ? program->buffers[step->operands[FG_OPERAND_A]].format
               : FG_FORMAT_FLOAT;
}

/* Whether the output's scale can pass the activation, and so join the first row of the table. The GEMM's
 * epilogue takes it out again for GELU and SiLU, so that what it queues is in the range of float16. */
static inline bool fg_gpu_step_scales_first(const fg_gpu_step *step) {
    const fg_node *node = &step->node;
    fg_function activation = node->epilogue.activation;
    return (fg_is_slope(activation) || step->kernel == FG_KERNEL_CONV_GEMM_SM90) &&
           node->epilogue.gain == 1 && !fg_epilogue_clamps(&node->epilogue) &&
           !fg_node_has(node, FG_OPERAND_NOISE) && !fg_kernel_has(step->kernel, FG_NORMALIZES) &&
           !fg_fuses(&step->fused, FG_FUSION_GATE);
}

static inline fg_epilogue_needs fg_gpu_step_needs(const fg_gpu_program *program, const fg_gpu_step *step) {
    const fg_gpu_buffer *buffers = program->buffers;
    fg_map_format residual = buffers[step->operands[FG_OPERAND_RESIDUAL]].format;
    return (fg_epilogue_needs){
        .in = buffers[step->operands[FG_OPERAND_A]].format,
        .differs_by_image = step->table != 0,
        .residual_is_float = !fg_is_scheme(residual),
        .residual_has_two_planes = fg_is_scheme(residual) && fg_scheme_planes(residual) == 2,
        .has_float_output = (step->out && !fg_is_scheme(buffers[step->out].format)) ||
                            (step->fused_out && !fg_is_scheme(buffers[step->fused_out].format)),
        .makes_image = step->out == FG_OUTPUT_BUFFER,
        .makes_rgb = step->rgb_out != 0,
        .makes_output_conv = fg_fuses(&step->fused, FG_FUSION_OUTPUT_CONV)};
}

const char *fg_format_name(fg_map_format format);

/* verify.c: checks that each step reads buffers that are written, live and in a format that its kernel takes,
 * that its epilogue can do what is fused into it, and that live buffers do not overlap. */
fg_status fg_gpu_program_verify(const fg_gpu_plan *plan, const fg_gpu_program *program, fg_error *error);

/* dump.c: plans a model for the GPU named `target`, such as "sm90", and prints each program. */
fg_status fg_gpu_dump_model(const fg_model *model, const fg_device_options *options, const char *target,
                            FILE *stream, fg_error *error);

#endif
