/* Models that are lists of networks, on the CPU and, where there is one, on the first GPU.
 *
 * The list makes a map from the latent, takes it through one network again and again, and ends in features
 * and an image. That network is x' = a x + b tanh(conv(x)) + c noise, with the invocation's arguments. */
#include "base/clock.h"
#include "check.h"
#include "graph/access.h"
#include "graph/reference.h"

#ifdef FG_CUDA_VERSION
#include "backend/cuda/device.h"
#endif
#include "backend/backend.h"

#include <malloc.h>
#include <pthread.h>

#define MUST(call) CHECK((call) == FG_OK, "%s", failure.message)

enum {
    LATENT = 8,
    SIDE = 4,
    CHANNELS = 64, /* enough for the tensor cores */
    MAP = SIDE * SIDE * CHANNELS,
    IMAGE = SIDE * SIDE * 3,
    FEATURES = 10,
    IMAGES = 7,
    FEW_STEPS = 6,
    MANY_STEPS = 1000,
    WEIGHT_BYTES = 9 * CHANNELS * CHANNELS * 4, /* of the network that is repeated */
};

enum {
    START,
    STEP,
    DESCRIBE,
    FINISH,
};

static const fg_shape map_shape = {SIDE, SIDE, CHANNELS};
static fg_error failure;

static int add_source(fg_builder *builder, fg_op op, fg_shape shape, int index) {
    fg_node node = fg_node_of(op, shape);
    node.source.index = index;
    return fg_builder_add_node(builder, node);
}

/* A dense layer, or a 3x3 convolution, with tanh. */
static int add_layer(fg_builder *builder, fg_op op, int input, fg_shape out) {
    fg_node node = fg_node_of(op, out);
    node.in = fg_value_shape(&builder->graph, input);
    node.y = node.x = op == FG_OP_CONV ? (fg_window){3, 1, 1, 1} : node.x;
    node.operands[FG_OPERAND_A].value = input;
    node.epilogue.activation.kind = FG_FUNCTION_TANH;
    fg_conv conv = fg_node_conv(&node);
    size_t count = fg_conv_weight_count(&conv);
    float *weights = fg_builder_add_floats(builder, count, &node.operands[FG_OPERAND_B].value);
    float bound = sqrtf(3.0f * (float)conv.out.channels / (float)count);
    for (size_t i = 0; weights && i < count; i++)
        weights[i] = bound * ((float)random_below(2001) / 1000 - 1);
    return fg_builder_add_node(builder, node);
}

/* The second operand is a map, or one number. */
static int combine(fg_builder *builder, fg_function_kind kind, int map, int other) {
    fg_node node = fg_node_of(FG_OP_ELEMENTWISE, map_shape);
    node.function.kind = kind;
    node.operands[FG_OPERAND_A].value = map;
    node.operands[FG_OPERAND_B].value = other;
    node.accesses[FG_OPERAND_A] = fg_access_run(MAP, 1);
    node.accesses[FG_OPERAND_B] = fg_access_run(MAP, builder->graph.values[other].size == MAP);
    return fg_builder_add_node(builder, node);
}

static int times_argument(fg_builder *builder, int map, int argument) {
    return combine(builder, FG_FUNCTION_MUL, map,
                   add_source(builder, FG_OP_ARGUMENT, (fg_shape){1, 1, 1}, argument));
}

static int add_step(fg_builder *builder, int x) {
    int kept = times_argument(builder, x, 0);
    int moved = times_argument(builder, add_layer(builder, FG_OP_CONV, x, map_shape), 1);
    int noise = times_argument(builder, add_source(builder, FG_OP_NOISE, map_shape, 0), 2);
    return combine(builder, FG_FUNCTION_ADD, combine(builder, FG_FUNCTION_ADD, kept, moved), noise);
}

static void add_networks(fg_model *model) {
    static const char *const names[] = {"start", "step", "describe", "finish"};
    for (int i = START, index; i <= FINISH; i++) {
        fg_builder builder =
            i == START ? fg_model_start(model, LATENT, &failure) : fg_builder_start(&failure);
        int x = i == START ? builder.graph.output : add_source(&builder, FG_OP_VARIABLE, map_shape, 0);
        builder.graph.output = i == START  ? add_layer(&builder, FG_OP_DENSE, x, map_shape)
                               : i == STEP ? add_step(&builder, x)
                               : i == DESCRIBE
                                   ? add_layer(&builder, FG_OP_DENSE, x, (fg_shape){1, 1, FEATURES})
                                   : add_layer(&builder, FG_OP_CONV, x, (fg_shape){SIDE, SIDE, 3});
        fg_network network = {0};
        MUST(fg_network_finish(&network, &builder));
        MUST(fg_model_add_network(model, &network, names[i], &index, &failure));
    }
}

/* Variables 1 and 2 take turns. A step shrinks any error, so a long list is as exact as a short one. */
static void append_steps(const fg_model *model, int steps, fg_invocation_list *list) {
    int x = 1;
    MUST(fg_invocations_append(list, (fg_invocation){.network = START, .output = x}, &failure));
    for (int step = 1; step <= steps; step++, x = 3 - x) {
        fg_invocation next = {STEP, {x}, 3 - x, {0.5f, 0.3f, 0.1f * (float)(1 + step % 3)}, step, step};
        MUST(fg_invocations_append(list, next, &failure));
    }
    MUST(fg_invocations_append(list, (fg_invocation){DESCRIBE, {x}, .output = model->features}, &failure));
    MUST(fg_invocations_append(list, (fg_invocation){FINISH, {x}, .output = 0}, &failure));
}

static fg_model *make_model(int steps) {
    fg_model *model = calloc(1, sizeof *model);
    CHECK(model, "out of memory");
    add_networks(model);
    for (int i = 0, variable; i < 2; i++)
        MUST(fg_model_add_variable(model, MAP, &variable, &failure));
    MUST(fg_model_add_variable(model, FEATURES, &model->features, &failure));
    append_steps(model, steps, &model->invocations);
    append_steps(model, FEW_STEPS, &model->calibration);
    MUST(fg_model_verify(model, &failure));
    return model;
}

static void free_model(fg_model *model) {
    fg_model_free(model);
    free(model);
}

static fg_device *start_device(const fg_backend *backend, const fg_model *model, int threads, size_t batch,
                               fg_device_progress *progress) {
    fg_device_options options = {.pixels.dtype = FG_DTYPE_FLOAT32, .threads = threads, .progress = progress};
    fg_batch_limits limits;
    fg_device *device = NULL;
    MUST(backend->open(0, &device, &failure));
    MUST(backend->plan(device, model, &options, &limits, &failure));
    CHECK(limits.lanes == 1, "a list's batches run one at a time, but there are %d lanes", limits.lanes);
    MUST(backend->reserve(device, batch, &failure));
    MUST(backend->load(device, NULL, &failure));
    return device;
}

static fg_batch batch_of(const fg_model *model, uint64_t first, size_t count) {
    return (fg_batch){.count = count, .first = first, .seeding = fg_model_seeding(model, 11)};
}

static fg_status make_images(const fg_backend *backend, fg_device *device, fg_batch batch, void *images) {
    FG_TRY(backend->submit(device, 0, &batch, images, &failure));
    return backend->wait(device, 0, NULL, &failure);
}

/* What the reference computes on its way. */
typedef struct {
    double features[FEATURES], image[IMAGE];
    size_t most_bytes; /* that the process held */
} truth;

/* Under a sanitizer, which has an allocator of its own, this stays 0. */
static size_t allocated_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void observe(void *context, const fg_node *node, double *values) {
    truth *known = context;
    size_t size = fg_shape_size(node->out);
    if (size == FEATURES || size == IMAGE)
        memcpy(size == FEATURES ? known->features : known->image, values, size * sizeof *values);
    known->most_bytes = FG_MAX(known->most_bytes, allocated_bytes());
}

static truth reference_of(const fg_model *model, uint64_t index) {
    truth known = {0};
    fg_batch batch = batch_of(model, index, 1);
    MUST(fg_reference_image(model, &batch, 0, observe, &known, &failure));
    return known;
}

static void expect_close(const fg_backend *backend, const float *found, const double *expected, size_t size) {
    double tolerance = backend == &fg_cpu_backend ? 2e-5 : 3e-4, largest = 0;
    for (size_t i = 0; i < size; i++) {
        CHECK(fabs(found[i] - expected[i]) <= tolerance, "%s: value %zu is %g (expected %g)", backend->name,
              i, (double)found[i], expected[i]);
        largest = fmax(largest, fabs(expected[i]));
    }
    CHECK(largest > 0.05, "values near 0 would hide an error");
}

static void images_and_features_meet_the_reference(const fg_backend *backend, const fg_model *model) {
    float images[IMAGES][IMAGE], features[IMAGES][FEATURES];
    fg_device_progress progress = {0};
    fg_device *device = start_device(backend, model, 2, IMAGES, &progress);
    fg_batch batch = batch_of(model, 40, IMAGES);
    batch.features = features[0];
    MUST(make_images(backend, device, batch, images));
    for (size_t i = 0; i < IMAGES; i++) {
        truth known = reference_of(model, 40 + i);
        expect_close(backend, images[i], known.image, IMAGE);
        expect_close(backend, features[i], known.features, FEATURES);
    }
    CHECK(progress.invocations == (uint64_t)(IMAGES * model->invocations.count) && progress.repeated == 0,
          "each image's invocations count once");
    backend->close(device);
}

static void bytes_do_not_depend_on_the_batch(const fg_backend *backend, const fg_model *model) {
    uint32_t whole[IMAGES][IMAGE], part[IMAGES][IMAGE];
    fg_device *large = start_device(backend, model, 1, IMAGES, NULL);
    fg_device *small = start_device(backend, model, 3, 2, NULL);
    MUST(make_images(backend, large, batch_of(model, 0, IMAGES), whole));
    for (size_t first = 0; first < IMAGES; first++) {
        size_t count = FG_MIN(1 + first % 2, IMAGES - first);
        MUST(make_images(backend, small, batch_of(model, first, count), part));
        CHECK(memcmp(part, whole[first], count * sizeof *part) == 0, "%s: image %zu", backend->name, first);
    }
    const uint64_t backwards[] = {6, 5, 4, 3, 2, 1, 0};
    fg_batch batch = batch_of(model, 0, IMAGES);
    batch.indices = backwards;
    MUST(make_images(backend, large, batch, part));
    for (size_t i = 0; i < IMAGES; i++)
        CHECK(memcmp(part[i], whole[backwards[i]], sizeof *part) == 0, "%s: position %zu", backend->name, i);
    backend->close(small);
    backend->close(large);
}

static size_t held_bytes(const fg_backend *backend, const fg_device *device, size_t host_bytes_before) {
#ifdef FG_CUDA_VERSION
    if (backend == &fg_cuda_backend)
        return device->weights_bytes;
#endif
    (void)backend, (void)device;
    return allocated_bytes() - host_bytes_before;
}

/* The bytes that a device holds for the model. It also makes an image, which must be `expected`. */
static size_t bytes_on_device(const fg_backend *backend, const fg_model *model, const truth *expected) {
    float image[IMAGE];
    size_t before = allocated_bytes();
    fg_device *device = start_device(backend, model, 1, 1, NULL);
    MUST(make_images(backend, device, batch_of(model, 0, 1), image));
    expect_close(backend, image, expected->image, IMAGE);
    size_t bytes = held_bytes(backend, device, before);
    backend->close(device);
    return bytes;
}

static void weights_are_held_once(const fg_backend *const *backends, const fg_model *few,
                                  const fg_model *many) {
    CHECK(fg_model_constant_bytes(many) == fg_model_constant_bytes(few), "the model itself");
    truth short_run = reference_of(few, 0), long_run = reference_of(many, 0);
    CHECK(long_run.most_bytes < short_run.most_bytes + WEIGHT_BYTES,
          "the reference: %zu bytes, and %zu for a short list", long_run.most_bytes, short_run.most_bytes);
    for (; *backends; backends++) {
        size_t least = bytes_on_device(*backends, few, &short_run),
               bytes = bytes_on_device(*backends, many, &long_run);
        CHECK(bytes < least + WEIGHT_BYTES, "%s: %zu bytes, and %zu for a short list", (*backends)->name,
              bytes, least);
        CHECK(least >= WEIGHT_BYTES || allocated_bytes() == 0, "%s: the weights were not counted",
              (*backends)->name);
    }
}

static void a_value_that_is_not_finite_names_its_image_and_step(const fg_backend *backend) {
    float images[IMAGES][IMAGE], latents[IMAGES][LATENT] = {[5] = {NAN}};
    fg_model *model = make_model(FEW_STEPS);
    fg_device *device = start_device(backend, model, 2, IMAGES, NULL);
    fg_batch batch = batch_of(model, 100, IMAGES);
    batch.latents = latents[0];
    CHECK(make_images(backend, device, batch, images) == FG_BAD_INPUT &&
              strstr(failure.message, "image 105 holds NaN or infinity (start)"),
          "%s", failure.message);
    MUST(make_images(backend, device, batch_of(model, 100, IMAGES), images));
    model->invocations.at[4].arguments[1] = INFINITY;
    CHECK(make_images(backend, device, batch_of(model, 100, IMAGES), images) == FG_BAD_INPUT &&
              strstr(failure.message, "image 100 holds NaN or infinity at step 4 (step)"),
          "%s", failure.message);
    backend->close(device);
    free_model(model);
}

static void *cancel_once_begun(void *context) {
    fg_device_progress *progress = context;
    while (progress->invocations == 0)
        fg_clock_sleep_until(fg_clock_seconds() + 1e-3);
    progress->cancelled = true;
    return NULL;
}

static void cancelling_ends_a_batch_early(const fg_backend *backend, const fg_model *endless) {
    for (int threads = 1; threads <= 2; threads++) {
        float image[IMAGE];
        fg_device_progress progress = {0};
        fg_device *device = start_device(backend, endless, threads, 1, &progress);
        pthread_t other;
        CHECK(pthread_create(&other, NULL, cancel_once_begun, &progress) == 0, "no thread");
        CHECK(make_images(backend, device, batch_of(endless, 0, 1), image) == FG_STOPPED, "%s",
              backend->name);
        pthread_join(other, NULL);
        CHECK(progress.invocations < (uint64_t)endless->invocations.count, "%s ran it all", backend->name);
        backend->close(device);
    }
}

static void expect_refused(fg_model *model, int *field, int wrong, const char *words) {
    int right = *field;
    *field = wrong;
    CHECK(fg_model_verify(model, &failure) == FG_FAILURE && strstr(failure.message, words),
          "expected '%s', found '%s'", words, failure.message);
    *field = right;
    MUST(fg_model_verify(model, &failure));
}

static fg_node *find_node(const fg_network *network, fg_op op) {
    fg_node *node = network->graph.nodes;
    while (node->op != op)
        node++;
    return node;
}

static void the_verifier_refuses_bad_lists(fg_model *model) {
    fg_invocation *first_step = &model->invocations.at[1];
    fg_invocation *last = &model->invocations.at[model->invocations.count - 1];
    expect_refused(model, &model->invocations.count, 0, "has no invocation");
    expect_refused(model, &first_step->network, FINISH + 1, "invocation 1 of the model names no network");
    expect_refused(model, &first_step->inputs[0], 0, "that nothing has written");
    expect_refused(model, &first_step->inputs[0], model->features, "that nothing has written");
    expect_refused(model, &first_step->output, 1, "writes a variable that it reads");
    expect_refused(model, &first_step->output, 0, "writes no variable");
    expect_refused(model, &first_step->output, model->variable_count + 1, "writes no variable");
    expect_refused(model, &first_step->output, model->features, "has an output of another size");
    expect_refused(model, &last->inputs[0], model->features, "reads a variable of another size");
    expect_refused(model, &last->output, model->features, "is the last, but writes a variable");
    expect_refused(model, &model->features, model->variable_count + 1, "the model's features");
    expect_refused(model, &model->row_size, LATENT - 1, "past the row of inputs");
    expect_refused(model, &find_node(&model->networks[STEP], FG_OP_ARGUMENT)->source.index, FG_MAX_ARGUMENTS,
                   "past its arguments");
    expect_refused(model, &model->calibration.at[1].inputs[0], 2, "invocation 1 of the calibration");
    fg_invocation *described = &model->calibration.at[model->calibration.count - 2];
    described->output = 3 - described->inputs[0];
    described->network = STEP;
    CHECK(fg_model_verify(model, &failure) == FG_FAILURE && strstr(failure.message, "'describe' is left out"),
          "%s", failure.message);
}

int main(void) {
    int gpus = 0;
    MUST(fg_cuda_backend.count(&gpus, &failure));
    const fg_backend *const backends[] = {&fg_cpu_backend, gpus ? &fg_cuda_backend : NULL, NULL};
    fg_model *few = make_model(FEW_STEPS), *many = make_model(MANY_STEPS);
    fg_model *endless = make_model(FG_MAX_INVOCATIONS / 2);
    weights_are_held_once(backends, few, many);
    for (const fg_backend *const *backend = backends; *backend; backend++) {
        images_and_features_meet_the_reference(*backend, few);
        bytes_do_not_depend_on_the_batch(*backend, few);
        a_value_that_is_not_finite_names_its_image_and_step(*backend);
        cancelling_ends_a_batch_early(*backend, endless);
    }
    the_verifier_refuses_bad_lists(few);
    free_model(endless);
    free_model(many);
    free_model(few);
    printf("passed on the CPU%s\n", gpus ? " and the GPU" : "; skipped on the GPU, as there is none");
    return 0;
}
