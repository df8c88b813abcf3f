#include "backend/cpu/plan.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GROUP = 32,
    BATCH_VALUES = 16 << 20, /* in the images of the fastest batch, unless one for each thread is more */
    LINE_BYTES = FG_LINE * sizeof(float),
};

static fg_status out_of_memory(const char *what, fg_error *error) {
    return FG_FAIL(error, FG_FAILURE, "CPU: out of memory for %s", what);
}

/* A thread's part of a batch is a second or two of work at most, so that images are delivered steadily. */
static size_t fastest_batch(const fg_cpu_plan *plan) {
    const double thread_flops = 1e11;
    size_t threads = (size_t)plan->options.threads;
    size_t fitting = BATCH_VALUES / fg_shape_size(fg_model_image(plan->model)) / threads;
    size_t affordable = (size_t)(thread_flops / FG_MAX(fg_model_flops(plan->model), 1));
    size_t images = FG_MIN(fitting, affordable);
    return threads * FG_MIN(FG_CPU_GROUPS_PER_THREAD * plan->group, FG_MAX(images, 1));
}

static bool plan_network(fg_cpu_plan *plan, const fg_graph *graph) {
    size_t count = MAX_GROUP;
    for (int i = 0; i < graph->node_count; i++) {
        fg_cpu_step *step = &plan->steps[plan->step_count++];
        if (!fg_cpu_step_create(graph, &graph->nodes[i], fg_simd_choose(plan->options.kernels), step))
            return false;
        count = step->count = FG_MIN(count, step->count);
        plan->group = FG_MAX(plan->group, count);
        plan->has_large_steps |= step->is_large;
    }
    return true;
}

fg_status fg_cpu_plan_create(fg_cpu_plan *plan, const fg_model *model, const fg_device_options *options,
                             fg_batch_limits *limits, fg_error *error) {
    *plan = (fg_cpu_plan){.model = model, .options = *options, .group = 1};
    plan->options.threads = options->threads ? options->threads : omp_get_max_threads();
    for (int i = 0; i < model->network_count; i++)
        plan->first_steps[i + 1] = plan->first_steps[i] + model->networks[i].graph.node_count;
    plan->steps = calloc((size_t)plan->first_steps[model->network_count] + 1, sizeof *plan->steps);
    if (!plan->steps)
        return out_of_memory("the plan", error);
    for (int i = 0; i < model->network_count; i++)
        if (!plan_network(plan, &model->networks[i].graph))
            return out_of_memory("the model's packed weights", error);
    *limits = (fg_batch_limits){fastest_batch(plan), INT32_MAX, 1, 1};
    return FG_OK;
}

/* Kernels work in whole vectors, so each buffer has a spare line after it. */
static size_t padded(size_t bytes) {
    return FG_ROUND_UP(bytes, LINE_BYTES) + LINE_BYTES;
}

/* A step that takes fewer images than the step that made its operand runs several times, with all later steps
 * in between. Such an operand lives to the end. */
static bool place_buffers(fg_cpu_plan *plan, int network, size_t *arena_bytes) {
    const fg_graph *graph = &plan->model->networks[network].graph;
    const fg_cpu_step *steps = plan->steps + plan->first_steps[network];
    fg_live_range *buffers = plan->buffers + plan->first_steps[network];
    for (int i = 0; i < graph->node_count; i++) {
        const fg_cpu_step *step = &steps[i];
        buffers[i] =
            (fg_live_range){padded(step->count * fg_shape_size(step->node->out) * sizeof(float)), i, i, 0};
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
            int producer = graph->values[step->node->operands[slot].value].producer;
            if (producer != FG_NO_NODE)
                buffers[producer].last = steps[producer].count > step->count ? graph->node_count : i;
        }
    }
    size_t bytes = 0;
    bool placed = fg_plan_memory(buffers, (size_t)graph->node_count, &bytes);
    *arena_bytes = FG_MAX(*arena_bytes, bytes);
    return placed;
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
    plan->group = FG_MIN(plan->group, FG_CEIL_DIV(batch, (size_t)plan->arena_count));
    bool allocated = true;
    for (int i = 0; i < plan->model->network_count; i++)
        allocated &= place_buffers(plan, i, &arena_bytes);
    for (int i = 1; i <= plan->model->variable_count; i++)
        allocated &=
            (plan->variables[i] = calloc(batch, plan->model->variable_sizes[i] * sizeof(float))) != NULL;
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
    for (size_t i = 0; i < FG_LENGTH(plan->variables); i++)
        free(plan->variables[i]);
    free(plan->workers);
    free(plan->buffers);
    free(plan->steps);
}

fg_status fg_cpu_plan_pack(const fg_cpu_plan *plan, fg_error *error) {
    for (int network = 0; network < plan->model->network_count; network++)
        for (int i = plan->first_steps[network]; i < plan->first_steps[network + 1]; i++)
            if (!fg_cpu_step_pack(&plan->model->networks[network], &plan->steps[i], plan->options.threads))
                return out_of_memory("packing the weights", error);
    return FG_OK;
}
