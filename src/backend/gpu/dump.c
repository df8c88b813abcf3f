/* A model's programs as text, for `inspect --plan`. Values are named as in `inspect --graph`. */
#include "backend/gpu/program.h"

/* A view is followed by its root and its first channel there. */
static void dump_buffer(const fg_gpu_program *program, int buffer, FILE *stream) {
    const fg_gpu_buffer *own = &program->buffers[buffer];
    if (buffer == FG_OUTPUT_BUFFER)
        fprintf(stream, " output");
    else if (own->value)
        fprintf(stream, " %%%d:%s", own->value,
                own->holds_output_blocks ? "blocks" : fg_format_name(own->format));
    if (fg_gpu_is_view(program, buffer))
        fprintf(stream, "@%%%d+%d", program->buffers[own->root].value, own->first_channel);
}

static void dump_step(const fg_gpu_plan *plan, const fg_gpu_program *program, const fg_gpu_step *step,
                      FILE *stream) {
    static const char *const fusions[FG_FUSION_COUNT] = {[FG_FUSION_AFFINE] = "affine",
                                                         [FG_FUSION_POOL] = "pool",
                                                         [FG_FUSION_GATE] = "gate",
                                                         [FG_FUSION_RGB] = "rgb",
                                                         [FG_FUSION_RESIZED_RESIDUAL] = "resized_residual",
                                                         [FG_FUSION_OUTPUT_CONV] = "output_conv"};
    static const char *const epilogues[] = {[FG_EPILOGUE_GENERAL] = "general",
                                            [FG_EPILOGUE_TILE] = "tile",
                                            [FG_EPILOGUE_MERGED] = "merged",
                                            [FG_EPILOGUE_OUTPUT_CONV] = "output_conv"};
    fg_shape out = step->node.out;
    fprintf(stream, "%5td %c %-18s %dx%dx%d %s", step - program->steps, step->launches ? ' ' : '+',
            fg_gpu_kernels[step->kernel].name, out.height, out.width, out.channels,
            step->is_copy ? "copy" : fg_op_name(step->node.op));
    for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
        dump_buffer(program, step->operands[slot], stream);
    fputs(" ->", stream);
    dump_buffer(program, step->out, stream);
    dump_buffer(program, step->fused_out, stream);
    for (fg_fusion_kind kind = 0; kind < FG_FUSION_COUNT; kind++)
        if (fg_fuses(&step->fused, kind))
            fprintf(stream, " fuses_%s=%%%d", fusions[kind],
                    plan->graph->nodes[step->fused.nodes[kind]].output);
    if (step->moments_out)
        fputs(" moments", stream);
    if (step->kernel == FG_KERNEL_CONV_PATCH_SM90 || step->kernel == FG_KERNEL_CONV_WINOGRAD_SM90)
        fprintf(stream, " epilogue=%s", epilogues[step->epilogue_kinds[0]]);
    const int written[] = {step->out,     step->fused_out, step->rgb_out,
                           step->scratch, step->table,     step->moments_out};
    size_t bytes = 0;
    for (size_t i = 0; i < FG_LENGTH(written); i++)
        bytes += program->ranges[written[i]].bytes;
    fprintf(stream, " bytes=%zu\n", bytes);
}

static void dump_program(const fg_gpu_plan *plan, const fg_gpu_program *program, FILE *stream) {
    int launches = 0;
    for (int i = 0; i < program->step_count; i++)
        launches += program->steps[i].launches > 0;
    fprintf(stream, "%s in %s: %d steps, %d launches, %zu bytes an image, %zu of packed weights\n",
            plan->network->name, fg_format_name(program->format), program->step_count, launches,
            program->image_bytes, program->weight_bytes);
    for (int i = 0; i < program->step_count; i++)
        dump_step(plan, program, &program->steps[i], stream);
}

/* The probe may keep any number of values in `paired`, so both ends of that range are verified. */
static fg_status dump_network(const fg_gpu_plan *plan, fg_gpu_programs *programs, FILE *stream,
                              fg_error *error) {
    FG_TRY(fg_gpu_programs_create(plan, programs, error));
    for (int i = 0; i < programs->count; i++)
        dump_program(plan, &programs->at[i], stream);
    fg_gpu_program_limit_paired(plan, 0, programs->at);
    return fg_gpu_program_verify(plan, programs->at, error);
}

fg_status fg_gpu_dump_model(const fg_model *model, const fg_device_options *options, const char *target,
                            FILE *stream, fg_error *error) {
    static const struct {
        const char *name;
        int architecture, multiprocessors;
    } gpus[] = {{"sm80", 80, 108}, {"sm90", 90, 132}, {"sm100", 100, 148}};
    size_t gpu = 0;
    while (strcmp(target, gpus[gpu].name) != 0)
        if (++gpu == FG_LENGTH(gpus))
            return FG_FAIL(error, FG_BAD_INPUT, "--plan: found '%s' (expected sm80, sm90 or sm100)", target);
    fg_gpu_abilities abilities = fg_gpu_abilities_of(gpus[gpu].architecture, gpus[gpu].multiprocessors);
    fg_status status = FG_OK;
    for (int i = 0; status == FG_OK && i < model->network_count; i++) {
        fg_gpu_plan plan = {0};
        fg_gpu_programs programs = {0};
        status = fg_gpu_plan_network(&model->networks[i], options, abilities, &plan, error);
        if (status == FG_OK)
            status = dump_network(&plan, &programs, stream, error);
        fg_gpu_programs_free(&programs);
        fg_gpu_plan_free(&plan);
    }
    return status;
}
