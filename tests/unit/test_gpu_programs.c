/* The GPU's planner, without a GPU: the verifier refuses damaged programs, and a generation's GPUs are alike.
 */
#include "backend/gpu/program.h"
#include "check.h"
#include "import/synthetic.h"

#define MUST(call) CHECK((call) == FG_OK, "%s", failure.message)

static fg_error failure;

typedef struct {
    fg_gpu_plan plan;
    fg_gpu_programs programs;
} planned;

static void plan_for(const fg_model *model, fg_gpu_abilities abilities, planned *result) {
    *result = (planned){0};
    MUST(fg_gpu_plan_network(model->networks, &(fg_device_options){0}, abilities, &result->plan, &failure));
    MUST(fg_gpu_programs_create(&result->plan, &result->programs, &failure));
}

static void free_planned(planned *result) {
    fg_gpu_programs_free(&result->programs);
    fg_gpu_plan_free(&result->plan);
}

typedef enum {
    READS_NO_BUFFER,
    READS_ANOTHER_VALUE,
    READS_TOO_EARLY,
    READS_TOO_LATE,
    READS_FLOATS_ON_TENSOR_CORES,
    READS_A_SCHEME_IN_FLOAT32,
    WRITES_BEFORE_IT_IS_LIVE,
    WRITES_NOTHING,
    FUSES_WITHOUT_AN_EPILOGUE,
    POOLS_IN_THE_WRONG_EPILOGUE,
    HAS_THE_WRONG_EPILOGUE,
    MAKES_NO_OUTPUT,
    OVERLAPS,
    DAMAGE_COUNT,
} damage;

/* Harms the step of a layer in the middle, and returns what the verifier must say. */
static const char *harm(fg_gpu_program *program, damage kind) {
    fg_gpu_step *step = program->steps;
    while (step->node.op != FG_OP_TCONV)
        step++;
    int *input = &step->operands[FG_OPERAND_A];
    fg_gpu_step before = step[-1];
    switch (kind) {
    case READS_NO_BUFFER:
        *input = 0;
        return "reads a value that no buffer holds";
    case READS_ANOTHER_VALUE:
        *input = before.operands[FG_OPERAND_A];
        return "reads a value that no buffer holds";
    case READS_TOO_EARLY:
        step[-1] = *step;
        *step = before;
        return "not written, or no longer live";
    case READS_TOO_LATE:
        program->ranges[*input].last--;
        return "not written, or no longer live";
    case READS_FLOATS_ON_TENSOR_CORES:
        step[-1].kernel = FG_KERNEL_CONV_MMA;
        program->buffers[*input].format = FG_FORMAT_FLOAT;
        return "reads a format that its kernel does not take";
    case READS_A_SCHEME_IN_FLOAT32:
        step->kernel = FG_KERNEL_CONV_FP32;
        return "reads a format that its kernel does not take";
    case WRITES_BEFORE_IT_IS_LIVE:
        program->ranges[step->out].first++;
        return "writes a buffer that is not live";
    case WRITES_NOTHING:
        step->out = 0;
        return "writes nothing";
    case FUSES_WITHOUT_AN_EPILOGUE:
        program->steps[0].fused_out = step->out;
        return "has a fused output, but no epilogue";
    case POOLS_IN_THE_WRONG_EPILOGUE:
        step->fused.nodes[FG_FUSION_POOL] = 0;
        step->epilogue_kinds[0] = FG_EPILOGUE_GENERAL;
        return "pools, which its epilogue cannot";
    case HAS_THE_WRONG_EPILOGUE:
        step->epilogue_kinds[0] = FG_EPILOGUE_OUTPUT_CONV;
        return "disagree about the output convolution";
    case MAKES_NO_OUTPUT:
        program->step_count--;
        return "does not make the output";
    case OVERLAPS:
    default:
        program->ranges[step->out].offset = program->ranges[*input].offset;
        return "overlap";
    }
}

static void damaged_programs_are_refused(const fg_model *model, int architecture) {
    for (damage kind = 0; kind < DAMAGE_COUNT; kind++) {
        planned own;
        plan_for(model, fg_gpu_abilities_of(architecture, 100), &own);
        fg_gpu_program *split = &own.programs.at[own.programs.count - 2];
        MUST(fg_gpu_program_verify(&own.plan, split, &failure));
        const char *words = harm(split, kind);
        failure = (fg_error){0};
        CHECK(fg_gpu_program_verify(&own.plan, split, &failure) == FG_FAILURE &&
                  strstr(failure.message, words),
              "sm%d, damage %d: expected '%s', found '%s'", architecture, kind, words, failure.message);
        free_planned(&own);
    }
}

static void expect_alike(const fg_model *model, fg_gpu_abilities a, fg_gpu_abilities b) {
    CHECK(a.family == b.family && a.shared_bytes == b.shared_bytes && a.truncation_loss == b.truncation_loss,
          "abilities");
    planned first, second;
    plan_for(model, a, &first);
    plan_for(model, b, &second);
    for (int i = 0; i < first.plan.graph->node_count; i++)
        CHECK(first.plan.nodes[i].kernel == second.plan.nodes[i].kernel, "the kernel of node %d", i);
    free_planned(&first);
    free_planned(&second);
}

static void a_generation_is_alike(const fg_model *model) {
    const fg_gpu_abilities a100 = fg_gpu_abilities_of(80, 108), h100 = fg_gpu_abilities_of(90, 132);
    expect_alike(model, a100, fg_gpu_abilities_of(86, 28));
    expect_alike(model, a100, fg_gpu_abilities_of(89, 142));
    expect_alike(model, h100, fg_gpu_abilities_of(90, 16));
    expect_alike(model, fg_gpu_abilities_of(70, 80), fg_gpu_abilities_of(75, 40));
    expect_alike(model, fg_gpu_abilities_of(100, 148), fg_gpu_abilities_of(103, 160));
    CHECK(fg_gpu_abilities_of(75, 40).family == FG_FAMILY_FP32 && a100.family == FG_FAMILY_MMA &&
              h100.family == FG_FAMILY_SM90 && fg_gpu_abilities_of(100, 148).family == FG_FAMILY_CUBLAS,
          "families");
    CHECK(a100.truncation_loss > h100.truncation_loss, "generation 8 truncates twice as often");
    CHECK(fg_gpu_abilities_of(100, 148).truncation_loss == h100.truncation_loss, "later ones truncate alike");
}

int main(void) {
    static fg_model model;
    MUST(fg_model_synthesize("64,4x4x128,k4:128,c3:128,k4:64,c3:64,k4:3", 0, &model, &failure));
    damaged_programs_are_refused(&model, 80);
    damaged_programs_are_refused(&model, 90);
    a_generation_is_alike(&model);
    fg_model_free(&model);
    return 0;
}
