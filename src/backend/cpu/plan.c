#include "backend/cpu/plan.h"

#include "base/clock.h"
#include "cpu/finite.h"
#include "cpu/plain.h"
#include "shared/philox.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GROUP = 32,
    GROUP_VALUES = 1 << 18,  /* in one layer's maps, unless a single image has more */
    GROUPS_PER_THREAD = 4,   /* in a default batch, so that a thread that is held up delays the rest less */
    BATCH_VALUES = 16 << 20, /* in the images of a default batch, unless one for each thread is more */
};

/* Zeros come from ReLU, and survive layers that only move values. */
static bool has_sparse_input(const fg_model *model, int index) {
    while (index-- > 0) {
        const fg_layer *before = &model->layers[index];
        if (before->activation.kind != FG_ACTIVATION_NONE)
            return before->activation.kind == FG_ACTIVATION_RELU;
        if (before->kind != FG_LAYER_RESIZE && before->kind != FG_LAYER_GATHER)
            break;
    }
    return false;
}

static bool plan_steps(fg_cpu_plan *plan) {
    size_t count = FG_MIN((size_t)MAX_GROUP, FG_CEIL_DIV(GROUP_VALUES, fg_model_input_size(plan->model)));
    for (int i = 0; i < plan->model->layer_count; i++) {
        const fg_layer *layer = &plan->model->layers[i];
        fg_cpu_step *step = &plan->steps[i];
        step->declined = fg_scatter_declines(layer);
        if (!step->declined && !fg_scatter_create(&step->scatter, layer, has_sparse_input(plan->model, i)))
            return false;
        size_t best = step->declined ? FG_CEIL_DIV(GROUP_VALUES, fg_shape_size(layer->out))
                                     : fg_scatter_best_count(&step->scatter);
        count = step->count = FG_MIN(count, best);
    }
    return true;
}

static void choose_batch(fg_cpu_plan *plan) {
    fg_device_options *options = &plan->options;
    size_t threads = (size_t)(options->threads ? options->threads : omp_get_max_threads());
    if (!options->batch) {
        size_t fitting = BATCH_VALUES / fg_shape_size(fg_model_image(plan->model)) / threads;
        options->batch = threads * FG_MIN(GROUPS_PER_THREAD * plan->steps[0].count, FG_MAX(fitting, 1));
    }
    options->threads = (int)FG_MIN(threads, options->batch);
}

static bool allocate_worker(const fg_cpu_plan *plan, fg_cpu_worker *worker) {
    size_t sums = 0;
    size_t masks = 1; /* never fewer than the sites */
    for (int i = 0; i < plan->model->layer_count; i++) {
        const fg_cpu_step *step = &plan->steps[i];
        worker->maps[i] = fg_allocate_lines(step->count * fg_shape_size(plan->model->layers[i].out));
        if (!worker->maps[i])
            return false;
        sums = FG_MAX(sums, step->count * step->scatter.sums_size);
        masks = FG_MAX(masks, step->count * fg_scatter_masks(&step->scatter));
    }
    worker->input = fg_allocate_lines(plan->steps[0].count * fg_model_input_size(plan->model));
    worker->scratch.sums = fg_allocate_lines(sums);
    worker->scratch.sites = malloc(masks * sizeof(fg_site));
    worker->scratch.masks = malloc(masks * sizeof(uint64_t));
    return worker->input && worker->scratch.sums && worker->scratch.sites && worker->scratch.masks;
}

fg_status fg_cpu_plan_create(fg_cpu_plan *plan, const fg_model *model, const fg_device_options *options,
                             fg_error *error) {
    *plan = (fg_cpu_plan){.model = model, .options = *options, .simd = fg_simd_choose(options->kernels)};
    if (!plan_steps(plan))
        return FG_FAIL(error, FG_FAILURE, "CPU: out of memory for the model's packed weights");
    choose_batch(plan);
    int threads = FG_MAX(plan->options.threads, 1);
    plan->workers = calloc((size_t)threads, sizeof(fg_cpu_worker));
    bool allocated = plan->workers != NULL;
    if (allocated) {
        /* Each thread touches its own memory first, which puts it on that thread's NUMA node. */
#pragma omp parallel for num_threads(threads) reduction(&& : allocated)
        for (int i = 0; i < threads; i++)
            allocated = allocate_worker(plan, &plan->workers[i]) && allocated;
    }
    if (!allocated)
        return FG_FAIL(error, FG_FAILURE, "CPU: out of memory for the feature maps of %d threads", threads);
    return FG_OK;
}

void fg_cpu_plan_free(fg_cpu_plan *plan) {
    for (int i = 0; i < FG_MAX_LAYERS; i++)
        fg_scatter_free(&plan->steps[i].scatter);
    for (int i = 0; plan->workers && i < plan->options.threads; i++) {
        fg_cpu_worker *worker = &plan->workers[i];
        for (int layer = 0; layer < FG_MAX_LAYERS; layer++)
            free(worker->maps[layer]);
        free(worker->input);
        free(worker->scratch.sums);
        free(worker->scratch.sites);
        free(worker->scratch.masks);
    }
    free(plan->workers);
}

void fg_cpu_plan_pack(const fg_cpu_plan *plan) {
    for (int i = 0; i < plan->model->layer_count; i++)
        if (!plan->steps[i].declined)
            fg_scatter_pack(&plan->steps[i].scatter, plan->model->parameters, plan->options.threads);
}

/* One thread's progress through a group of images. */
typedef struct {
    const fg_cpu_plan *plan;
    fg_cpu_worker *worker;
    void *images;
    size_t next;         /* position in the batch of the next image to be delivered */
    size_t first_broken; /* as fg_cpu_plan_run returns it */
} group_run;

static void write_input(const fg_model *model, const fg_batch *batch, size_t position, float *input) {
    size_t size = (size_t)model->latent_size;
    if (batch->latents)
        memcpy(input, batch->latents + position * size, size * sizeof(float));
    else
        fg_seeded_latent(batch->seeding, fg_batch_index(batch, position), size, input);
    if (model->class_count) {
        size_t label = batch->labels ? (size_t)batch->labels[position]
                                     : fg_batch_index(batch, position) % (size_t)model->class_count;
        const float *row = fg_model_label_row(model, label);
        for (size_t i = 0; i < (size_t)model->label_size; i++)
            input[size + i] = row[i] * (model->label_multiplies ? input[i] : 1);
    }
}

static void deliver(group_run *run, const float *values) {
    size_t size = fg_shape_size(fg_model_image(run->plan->model));
    fg_pixel_format format = run->plan->options.pixels;
    if (fg_first_not_finite(values, size) < size)
        run->first_broken = FG_MIN(run->first_broken, run->next);
    uint8_t *restrict bytes = (uint8_t *)run->images + run->next++ * size * fg_dtype_bytes(format.dtype);
    if (format.dtype == FG_DTYPE_FLOAT32)
        memcpy(bytes, values, size * sizeof(float));
    else
        for (size_t i = 0; i < size; i++)
            bytes[i] = fg_quantize(format.quantizer, values[i]);
}

static void run_layer(const group_run *run, int index, size_t count, const float *in) {
    const fg_cpu_plan *plan = run->plan;
    const fg_layer *layer = &plan->model->layers[index];
    size_t size = fg_shape_size(layer->out);
    float *out = run->worker->maps[index];
    double begin = plan->options.timed ? fg_clock_seconds() : 0;
    if (!plan->steps[index].declined) {
        fg_scatter_run(&plan->steps[index].scatter, plan->simd, &run->worker->scratch, count, in, out);
    } else {
        for (size_t i = 0; i < count; i++)
            fg_plain_layer(layer, plan->model->parameters, in + i * fg_shape_size(layer->in), out + i * size);
        if (layer->activation.kind != FG_ACTIVATION_NONE)
            plan->simd->activate(layer->activation, out, NULL, count * size, out);
    }
    if (plan->options.timed)
        run->worker->seconds[index] += fg_clock_seconds() - begin;
}

/* Takes `count` maps through layer `index` and all after it. It recurses once for each layer. */
static void run_from(group_run *run, int index, size_t count, const float *in) {
    const fg_model *model = run->plan->model;
    if (index == model->layer_count) {
        for (size_t i = 0; i < count; i++)
            deliver(run, in + i * fg_shape_size(fg_model_image(model)));
        return;
    }
    for (size_t parts = FG_CEIL_DIV(count, run->plan->steps[index].count); parts > 0; parts--) {
        size_t part = count / parts;
        run_layer(run, index, part, in);
        run_from(run, index + 1, part, run->worker->maps[index]);
        in += part * fg_shape_size(model->layers[index].in);
        count -= part;
    }
}

size_t fg_cpu_plan_run(const fg_cpu_plan *plan, const fg_batch *batch, void *images) {
    size_t threads = (size_t)plan->options.threads;
    size_t groups =
        FG_MIN(FG_ROUND_UP(FG_CEIL_DIV(batch->count, plan->steps[0].count), threads), batch->count);
    size_t first_broken = batch->count;
#pragma omp parallel for num_threads(plan->options.threads) schedule(dynamic) reduction(min : first_broken)
    for (size_t group = 0; group < groups; group++) {
        size_t first = group * batch->count / groups;
        size_t count = (group + 1) * batch->count / groups - first;
        group_run run = {plan, &plan->workers[omp_get_thread_num()], images, first, batch->count};
        for (size_t i = 0; i < count; i++)
            write_input(plan->model, batch, first + i,
                        run.worker->input + i * fg_model_input_size(plan->model));
        run_from(&run, 0, count, run.worker->input);
        first_broken = FG_MIN(first_broken, run.first_broken);
    }
    return first_broken;
}
