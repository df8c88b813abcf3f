/* Takes a batch through a model's list on the CPU's threads. plan.h says how they share the work. */
#include "backend/cpu/plan.h"

#include "base/clock.h"
#include "base/finite.h"

#include <omp.h>
#include <string.h>

/* One thread's progress through a batch. */
typedef struct {
    const fg_cpu_plan *plan;
    fg_cpu_worker *worker;
    const fg_batch *batch;
    void *images;
    char *arena;
    size_t thread, threads; /* in the team; 0 and 1 for a thread that works alone */
    bool first_is_busy;     /* the team's first thread has worked alone since the last barrier */
    bool stopped;           /* the batch was cancelled before this thread's images were whole */
    size_t barriers;        /* that this thread has reached */
    _Atomic size_t
        *last_barrier;    /* the team's: where it stops, once its first thread has seen the batch cancelled */
    uint64_t first_fault; /* of the values that are not finite: the least position * FG_MAX_INVOCATIONS +
                             invocation */

    /* The invocation that runs. Steps are numbered as in the plan. */
    const fg_invocation *invocation;
    const fg_network *network;
    int first_step, end_step;
} thread_run;

static const uint64_t no_fault = UINT64_MAX;

/* The output of a step for the image at this position of the batch. */
static float *output_of(const thread_run *run, int index, size_t position) {
    return (float *)(run->arena + run->plan->buffers[index].offset) +
           (position - run->worker->firsts[index]) * fg_shape_size(run->plan->steps[index].node->out);
}

static float *variable_of(const thread_run *run, int variable, size_t position) {
    return run->plan->variables[variable] + position * run->plan->model->variable_sizes[variable];
}

/* Moves the network's output to its variable, or to the caller's images. */
static void deliver(thread_run *run, size_t position) {
    const float *values = output_of(run, run->end_step - 1, position);
    size_t size = fg_shape_size(fg_network_output(run->network));
    fg_pixel_format format = run->plan->options.pixels;
    if (fg_first_not_finite(values, size) < size)
        run->first_fault =
            FG_MIN(run->first_fault, position * FG_MAX_INVOCATIONS +
                                         (size_t)(run->invocation - run->plan->model->invocations.at));
    if (run->invocation->output) {
        memcpy(variable_of(run, run->invocation->output, position), values, size * sizeof(float));
        return;
    }
    int features = run->plan->model->features;
    size_t feature_count = run->plan->model->variable_sizes[features];
    if (features && run->batch->features)
        memcpy(run->batch->features + position * feature_count, variable_of(run, features, position),
               feature_count * sizeof(float));
    uint8_t *restrict bytes = (uint8_t *)run->images + position * size * fg_dtype_bytes(format.dtype);
    if (format.dtype == FG_DTYPE_FLOAT32)
        memcpy(bytes, values, size * sizeof(float));
    else
        for (size_t i = 0; i < size; i++)
            bytes[i] = fg_quantize(format.quantizer, values[i]);
}

static void read_source(const thread_run *run, int index, size_t position) {
    const fg_node *node = run->plan->steps[index].node;
    float *out = output_of(run, index, position);
    if (node->op == FG_OP_VARIABLE)
        memcpy(out, variable_of(run, run->invocation->inputs[node->source.index], position),
               fg_shape_size(node->out) * sizeof *out);
    else
        fg_source_values(run->plan->model, run->invocation, node, run->batch, position, out);
}

static void compute(const thread_run *run, int index, size_t first, size_t count, size_t threads) {
    const fg_cpu_step *step = &run->plan->steps[index];
    if (fg_node_is_source(step->node)) {
        for (size_t i = first; i < first + count; i++)
            read_source(run, index, i);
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
        const fg_value *value = &run->network->graph.values[operand.value];
        bool constant = value->producer == FG_NO_NODE;
        call.operands[slot] = constant
                                  ? fg_network_constant(run->network, operand).data
                                  : output_of(run, run->first_step + value->producer, first) + operand.offset;
        call.strides[slot] = constant ? 0 : (size_t)value->size;
    }
    fg_cpu_step_run(step, &call);
}

static bool is_cancelled(const thread_run *run) {
    return run->plan->options.progress && run->plan->options.progress->cancelled;
}

/* A team's threads must all stop at the same barrier, so the first thread decides for all. */
static void wait_for_team(thread_run *run) {
    run->barriers++;
    if (run->thread == 0 && is_cancelled(run))
        *run->last_barrier = run->barriers;
#pragma omp barrier
    run->first_is_busy = false;
    run->stopped = *run->last_barrier == run->barriers;
}

/* A team leaves a small step to its first thread, and the others go on to the next large one. */
static void run_step(thread_run *run, int index, size_t first, size_t count) {
    const fg_cpu_plan *plan = run->plan;
    const fg_cpu_step *step = &plan->steps[index];
    bool shared = run->threads > 1 && step->is_large;
    if (shared && run->first_is_busy)
        wait_for_team(run);
    if (run->stopped)
        return;
    double begin = plan->options.timed ? fg_clock_seconds() : 0;
    run->worker->firsts[index] = first;
    if (shared || run->thread == 0)
        compute(run, index, first, count, shared ? run->threads : 1);
    if (plan->options.timed)
        run->worker->seconds[index] += fg_clock_seconds() - begin;
    if (shared)
        wait_for_team(run);
    const fg_observer *observer = run->invocation->network == 0 ? plan->options.observer : NULL;
    run->first_is_busy = !shared || observer;
    for (size_t i = first; observer && run->thread == 0 && i < first + count; i++)
        observer->observe(observer->context, step->node->output, i, output_of(run, index, i));
}

/* Takes `count` images through step `index` and all after it. It recurses where a step takes fewer. */
static void run_from(thread_run *run, int index, size_t first, size_t count) {
    const fg_cpu_plan *plan = run->plan;
    for (; index < run->end_step && plan->steps[index].count >= count; index++) {
        run->stopped |= run->threads == 1 && is_cancelled(run);
        if (!run->stopped)
            run_step(run, index, first, count);
    }
    if (run->stopped)
        return;
    if (index == run->end_step) {
        for (size_t i = first; run->thread == 0 && i < first + count; i++)
            deliver(run, i);
        if (run->thread == 0 && plan->options.progress)
            plan->options.progress->invocations += count;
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

static void run_list(thread_run *run, size_t first, size_t count) {
    const fg_model *model = run->plan->model;
    for (int i = 0; i < model->invocations.count && !run->stopped; i++) {
        run->invocation = &model->invocations.at[i];
        run->network = &model->networks[run->invocation->network];
        run->first_step = run->plan->first_steps[run->invocation->network];
        run->end_step = run->plan->first_steps[run->invocation->network + 1];
        run_from(run, run->first_step, first, count);
    }
}

/* A team makes those images of a short batch that would leave a third of the threads or more idle. */
static size_t count_team_images(size_t count, size_t threads) {
    size_t left_over = count % threads;
    return count < FG_CPU_GROUPS_PER_THREAD * threads && 3 * left_over <= 2 * threads ? left_over : 0;
}

fg_status fg_cpu_plan_run(const fg_cpu_plan *plan, const fg_batch *batch, void *images, fg_error *error) {
    size_t team_images =
        plan->has_large_steps ? count_team_images(batch->count, (size_t)plan->worker_count) : 0;
    size_t others = batch->count - team_images, next_group = 0;
    size_t groups = FG_MIN(FG_ROUND_UP(FG_CEIL_DIV(others, plan->group), (size_t)plan->arena_count), others);
    uint64_t first_fault = no_fault;
    _Atomic size_t last_barrier = 0;
    bool stopped = false;
#pragma omp parallel num_threads(plan->worker_count) reduction(min : first_fault) reduction(|| : stopped)
    {
        fg_cpu_worker *worker = &plan->workers[omp_get_thread_num()];
        thread_run alone = {
            plan, worker, batch, images, worker->arena, .threads = 1, .first_fault = no_fault};
        thread_run team = alone;
        team.last_barrier = &last_barrier;
        team.arena = plan->workers[0].arena;
        team.thread = (size_t)omp_get_thread_num();
        team.threads = (size_t)omp_get_num_threads();
        if (team_images)
            run_list(&team, others, team_images);
        for (size_t group;
             alone.arena && (group = __atomic_fetch_add(&next_group, 1, __ATOMIC_RELAXED)) < groups;) {
            size_t first = group * others / groups;
            run_list(&alone, first, (group + 1) * others / groups - first);
        }
        first_fault = FG_MIN(team.first_fault, alone.first_fault);
        stopped = team.stopped || alone.stopped;
    }
    if (stopped)
        return FG_FAIL(error, FG_STOPPED, "the batch was cancelled");
    if (first_fault == no_fault)
        return FG_OK;
    return fg_batch_not_finite(plan->model, &plan->model->invocations.at[first_fault % FG_MAX_INVOCATIONS],
                               batch, first_fault / FG_MAX_INVOCATIONS, error);
}
