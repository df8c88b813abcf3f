#include "backend/cpu/plan.h"

#include "backend/sources.h"
#include "base/clock.h"
#include "cpu/finite.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GROUP = 32,
    GROUPS_PER_THREAD = 4,   /* in the fastest batch, so that a thread that is held up delays the rest less */
    BATCH_VALUES = 16 << 20, /* in the images of that batch, unless one for each thread is more */
    LINE_BYTES = FG_LINE * sizeof(float),
};

static fg_status out_of_memory(const char *what, fg_error *error) {
    return FG_FAIL(error, FG_FAILURE, "CPU: out of memory for %s", what);
}

/* A batch is also what a stopped job must finish, so a thread's part is a second or two of work at most. */
static size_t fastest_batch(const fg_cpu_plan *plan) {
    const double thread_flops = 1e11;
    size_t threads = (size_t)plan->options.threads;
    size_t fitting = BATCH_VALUES / fg_shape_size(fg_model_image(plan->model)) / threads;
    size_t affordable = (size_t)(thread_flops / FG_MAX(fg_model_flops(plan->model), 1));
    size_t images = FG_MIN(fitting, affordable);
    return threads * FG_MIN(GROUPS_PER_THREAD * plan->steps[0].count, FG_MAX(images, 1));
}

fg_status fg_cpu_plan_create(fg_cpu_plan *plan, const fg_model *model, const fg_device_options *options,
                             fg_batch_limits *limits, fg_error *error) {
    const fg_graph *graph = &model->graph;
    *plan = (fg_cpu_plan){.model = model, .options = *options};
    plan->options.threads = options->threads ? options->threads : omp_get_max_threads();
    plan->steps = calloc((size_t)graph->node_count, sizeof *plan->steps);
    if (!plan->steps)
        return out_of_memory("the plan", error);
    size_t count = MAX_GROUP;
    while (plan->step_count < graph->node_count) {
        fg_cpu_step *step = &plan->steps[plan->step_count];
        if (!fg_cpu_step_create(graph, &graph->nodes[plan->step_count++], fg_simd_choose(options->kernels),
                                step))
            return out_of_memory("the model's packed weights", error);
        count = step->count = FG_MIN(count, step->count);
        plan->has_large_steps |= step->is_large;
    }
    *limits = (fg_batch_limits){fastest_batch(plan), INT32_MAX, 1};
    return FG_OK;
}

/* Kernels work in whole vectors, so each buffer has a spare line after it. */
static size_t padded(size_t bytes) {
    return FG_ROUND_UP(bytes, LINE_BYTES) + LINE_BYTES;
}

/* A step that takes fewer images than the step that made its operand runs several times, with all later steps
 * in between. Such an operand lives to the end. */
static void find_live_ranges(fg_cpu_plan *plan) {
    const fg_graph *graph = &plan->model->graph;
    for (int i = 0; i < plan->step_count; i++) {
        const fg_cpu_step *step = &plan->steps[i];
        plan->buffers[i] =
            (fg_live_range){padded(step->count * fg_shape_size(step->node->out) * sizeof(float)), i, i, 0};
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
            int producer = graph->values[step->node->operands[slot].value].producer;
            if (producer != FG_NO_NODE)
                plan->buffers[producer].last =
                    plan->steps[producer].count > step->count ? plan->step_count : i;
        }
    }
}

static bool allocate_worker(const fg_cpu_plan *plan, size_t arena_bytes, size_t scratch_size,
                            fg_cpu_worker *worker) {
    worker->arena = arena_bytes ? (char *)fg_allocate_lines(arena_bytes / sizeof(float)) : NULL;
    worker->scratch = fg_allocate_lines(scratch_size);
    worker->firsts = calloc((size_t)plan->step_count, sizeof *worker->firsts);
    worker->seconds = calloc((size_t)plan->step_count, sizeof *worker->seconds);
    return (worker->arena || !arena_bytes) && worker->scratch && worker->firsts && worker->seconds;
}

fg_status fg_cpu_plan_reserve(fg_cpu_plan *plan, size_t batch, fg_error *error) {
    int threads = plan->options.threads;
    size_t arena_bytes = 0, scratch_size = 0;
    plan->arena_count = (int)FG_MIN((size_t)threads, batch);
    for (fg_cpu_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        step->count = FG_MIN(step->count, FG_CEIL_DIV(batch, (size_t)plan->arena_count));
        scratch_size = FG_MAX(scratch_size, fg_cpu_step_scratch_size(step));
    }
    plan->buffers = calloc((size_t)plan->step_count, sizeof *plan->buffers);
    plan->workers = calloc((size_t)threads, sizeof *plan->workers);
    if (!plan->buffers || !plan->workers)
        return out_of_memory("the plan", error);
    plan->worker_count = threads;
    find_live_ranges(plan);
    bool allocated = fg_plan_memory(plan->buffers, (size_t)plan->step_count, &arena_bytes);
    /* Each thread touches its own memory first, which puts it on that thread's NUMA node. */
#pragma omp parallel for num_threads(threads) schedule(static, 1) reduction(&& : allocated)
    for (int i = 0; i < threads; i++)
        allocated =
            allocate_worker(plan, i < plan->arena_count ? arena_bytes : 0, scratch_size, &plan->workers[i]) &&
            allocated;
    if (!allocated)
        return FG_FAIL(error, FG_FAILURE, "CPU: out of memory for the feature maps of %d threads",
                       plan->arena_count);
    return FG_OK;
}

void fg_cpu_plan_free(fg_cpu_plan *plan) {
    for (int i = 0; i < plan->step_count; i++)
        fg_cpu_step_free(&plan->steps[i]);
    for (int i = 0; i < plan->worker_count; i++) {
        free(plan->workers[i].arena);
        free(plan->workers[i].scratch);
        free(plan->workers[i].firsts);
        free(plan->workers[i].seconds);
    }
    free(plan->workers);
    free(plan->buffers);
    free(plan->steps);
}

void fg_cpu_plan_pack(const fg_cpu_plan *plan) {
    for (const fg_cpu_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        fg_cpu_step_pack(plan->model, step, plan->options.threads);
}

/* One thread's progress through a batch. */
typedef struct {
    const fg_cpu_plan *plan;
    fg_cpu_worker *worker;
    const fg_batch *batch;
    void *images;
    size_t first_broken; /* as fg_cpu_plan_run returns it */
    char *arena;
    size_t thread, threads; /* in the team; 0 and 1 for a thread that works alone */
    bool first_is_busy;     /* the team's first thread has worked alone since the last barrier */
} thread_run;

/* The output of a step for the image at this position of the batch. */
static float *output_of(const thread_run *run, int index, size_t position) {
    return (float *)(run->arena + run->plan->buffers[index].offset) +
           (position - run->worker->firsts[index]) * fg_shape_size(run->plan->steps[index].node->out);
}

static void deliver(thread_run *run, size_t position) {
    const float *values = output_of(run, run->plan->step_count - 1, position);
    size_t size = fg_shape_size(fg_model_image(run->plan->model));
    fg_pixel_format format = run->plan->options.pixels;
    if (fg_first_not_finite(values, size) < size)
        run->first_broken = FG_MIN(run->first_broken, position);
    uint8_t *restrict bytes = (uint8_t *)run->images + position * size * fg_dtype_bytes(format.dtype);
    if (format.dtype == FG_DTYPE_FLOAT32)
        memcpy(bytes, values, size * sizeof(float));
    else
        for (size_t i = 0; i < size; i++)
            bytes[i] = fg_quantize(format.quantizer, values[i]);
}

static void compute(const thread_run *run, int index, size_t first, size_t count, size_t threads) {
    const fg_model *model = run->plan->model;
    const fg_cpu_step *step = &run->plan->steps[index];
    if (step->node->op <= FG_OP_NOISE) {
        for (size_t i = first; i < first + count; i++)
            fg_source_values(model, step->node, run->batch, i, output_of(run, index, i));
        return;
    }
    fg_cpu_call call = {.node = step->node,
                        .simd = step->simd,
                        .count = count,
                        .out = output_of(run, index, first),
                        .scratch = run->worker->scratch,
                        .thread = run->thread,
                        .threads = threads};
    for (fg_operand_slot slot = 0; slot < FG_OPERAND_COUNT; slot++) {
        if (!fg_node_has(step->node, slot))
            continue;
        fg_operand operand = step->node->operands[slot];
        const fg_value *value = &model->graph.values[operand.value];
        bool constant = value->producer == FG_NO_NODE;
        call.operands[slot] = constant ? fg_model_constant(model, operand)
                                       : output_of(run, value->producer, first) + operand.offset;
        call.strides[slot] = constant ? 0 : (size_t)value->size;
    }
    fg_cpu_step_run(step, &call);
}

static void wait_for_team(thread_run *run) {
#pragma omp barrier
    run->first_is_busy = false;
}

/* A team leaves a small step to its first thread, and the others go on to the next large one. */
static void run_step(thread_run *run, int index, size_t first, size_t count) {
    const fg_cpu_plan *plan = run->plan;
    const fg_cpu_step *step = &plan->steps[index];
    bool shared = run->threads > 1 && step->is_large;
    if (shared && run->first_is_busy)
        wait_for_team(run);
    double begin = plan->options.timed ? fg_clock_seconds() : 0;
    run->worker->firsts[index] = first;
    if (shared || run->thread == 0)
        compute(run, index, first, count, shared ? run->threads : 1);
    if (plan->options.timed)
        run->worker->seconds[index] += fg_clock_seconds() - begin;
    if (shared)
        wait_for_team(run);
    const fg_observer *observer = plan->options.observer;
    run->first_is_busy = !shared || observer;
    for (size_t i = first; observer && run->thread == 0 && i < first + count; i++)
        observer->observe(observer->context, step->node->output, i, output_of(run, index, i));
}

/* Takes `count` images through step `index` and all after it. It recurses where a step takes fewer. */
static void run_from(thread_run *run, int index, size_t first, size_t count) {
    const fg_cpu_plan *plan = run->plan;
    for (; index < plan->step_count && plan->steps[index].count >= count; index++)
        run_step(run, index, first, count);
    if (index == plan->step_count) {
        for (size_t i = first; run->thread == 0 && i < first + count; i++)
            deliver(run, i);
        run->first_is_busy = true;
        return;
    }
    for (size_t parts = FG_CEIL_DIV(count, plan->steps[index].count); parts > 0; parts--) {
        size_t part = count / parts;
        run_from(run, index, first, part);
        first += part;
        count -= part;
    }
}

/* A team makes those images of a short batch that would leave a third of the threads or more idle. */
static size_t count_team_images(size_t count, size_t threads) {
    size_t left_over = count % threads;
    return count < GROUPS_PER_THREAD * threads && 3 * left_over <= 2 * threads ? left_over : 0;
}

size_t fg_cpu_plan_run(const fg_cpu_plan *plan, const fg_batch *batch, void *images) {
    size_t team_images =
        plan->has_large_steps ? count_team_images(batch->count, (size_t)plan->worker_count) : 0;
    size_t others = batch->count - team_images, first_broken = batch->count, next_group = 0;
    size_t groups =
        FG_MIN(FG_ROUND_UP(FG_CEIL_DIV(others, plan->steps[0].count), (size_t)plan->arena_count), others);
#pragma omp parallel num_threads(plan->worker_count) reduction(min : first_broken)
    {
        size_t thread = (size_t)omp_get_thread_num();
        thread_run team = {plan,         &plan->workers[thread], batch,  images,
                           batch->count, plan->workers[0].arena, thread, (size_t)omp_get_num_threads(),
                           false};
        thread_run alone = {plan, team.worker, batch, images, batch->count, team.worker->arena, 0, 1, false};
        if (team_images)
            run_from(&team, 0, others, team_images);
        for (size_t group;
             alone.arena && (group = __atomic_fetch_add(&next_group, 1, __ATOMIC_RELAXED)) < groups;) {
            size_t first = group * others / groups;
            run_from(&alone, 0, first, (group + 1) * others / groups - first);
        }
        first_broken = FG_MIN(first_broken, FG_MIN(team.first_broken, alone.first_broken));
    }
    return first_broken;
}
