/* The public interface: checks what callers pass, and hands it to the code that the program uses too. */
#include "facegen.h"
#include "backend/caller_memory.h"
#include "import/open.h"
#include "input/named_inputs.h"
#include "library/request.h"
#include "library/sampling.h"
#include "library/scorer.h"
#include "library/write.h"
#include "sampler/assemble.h"

#include <inttypes.h>
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

_Static_assert((int)FACEGEN_BAD_INPUT == FG_BAD_INPUT && (int)FACEGEN_FAILURE == FG_FAILURE &&
                   (int)FACEGEN_STOPPED == FG_STOPPED,
               "statuses");
_Static_assert((int)FACEGEN_FAST == FG_PRECISION_FAST && (int)FACEGEN_FP32 == FG_PRECISION_FP32,
               "precisions");
_Static_assert((int)FACEGEN_FLOAT32 == FG_DTYPE_FLOAT32, "types of pixels");
_Static_assert((int)FACEGEN_NORMAL == FG_DISTRIBUTION_NORMAL &&
                   (int)FACEGEN_TRUNCATED == FG_DISTRIBUTION_TRUNCATED,
               "distributions");
_Static_assert((int)FACEGEN_REFERENCE == FG_REFERENCE, "sets");
_Static_assert((int)FACEGEN_MAX_AXES == FG_MAX_AXES, "axes");

enum {
    MAX_BATCH = 1 << 24,
    MAX_THREADS = 4096,
};

static _Thread_local fg_error last_error;

static void end_openmp_team(void) {
    (void)omp_pause_resource_all(omp_pause_soft);
}

/* Loading and scoring give the caller's thread an OpenMP team. A child of fork would wait for that team's
 * threads forever, so they are ended before each fork. OpenMP starts them again when it needs them. */
__attribute__((constructor)) static void prepare_for_fork(void) {
    (void)pthread_atfork(end_openmp_team, NULL, NULL);
}

const char *facegen_version(void) {
    return FACEGEN_VERSION;
}

const char *facegen_last_error(void) {
    return last_error.message;
}

static fg_status require(const void *pointer, const char *name) {
    return pointer ? FG_OK : FG_FAIL(&last_error, FG_BAD_INPUT, "%s is NULL", name);
}

static fg_status require_between(int64_t value, int min, int max, const char *name) {
    if (value >= min && value <= max)
        return FG_OK;
    return FG_FAIL(&last_error, FG_BAD_INPUT, "%s: found %" PRId64 " (expected %d to %d)", name, value, min,
                   max);
}

/* Each of the header's structs starts with its size, and had `first_size` bytes when it was first released.
 * The fields that the caller's release lacks become zero, which gives what that release did. */
static fg_status copy_struct(const void *given, size_t first_size, size_t size, const char *name,
                             void *copy) {
    FG_TRY(require(given, name));
    size_t given_size = *(const size_t *)given;
    if (given_size < first_size || given_size > size || given_size % sizeof(size_t) != 0)
        return FG_FAIL(&last_error, FG_BAD_INPUT, "%s: struct_size is %zu (expected %zu in facegen %s)", name,
                       given_size, size, FACEGEN_VERSION);
    memcpy(memset(copy, 0, size), given, given_size);
    return FG_OK;
}

/* `last` is the last field of the struct's first release. */
#define COPY_STRUCT(type, last, given, copy)                                                                 \
    copy_struct(given, offsetof(type, last) + sizeof((copy)->last), sizeof(type), #given, copy)

static fg_status convert_options(const facegen_model_options *given, fg_model_options *options) {
    FG_TRY(require_between(given->class_count, 0, FG_MAX_CLASSES, "class_count"));
    FG_TRY(require_between(given->latent_rank, 0, FG_MAX_AXES, "latent_rank"));
    FG_TRY(require_between(given->input_count, 0, FG_MAX_INPUTS, "input_count"));
    *options = (fg_model_options){.output_name = given->output_name,
                                  .latent_rank = given->latent_rank,
                                  .input_count = given->input_count,
                                  .class_count = (int)given->class_count};
    for (int axis = 0; axis < given->latent_rank; axis++) {
        FG_TRY(require_between(given->latent_shape[axis], 1, FG_MAX_MAP_SIZE, "latent_shape"));
        options->latent_sides[axis] = given->latent_shape[axis];
    }
    for (int i = 0; i < given->input_count; i++) {
        options->input_names[i] = given->input_names ? given->input_names[i] : NULL;
        FG_TRY(require(options->input_names[i], "an input's name"));
    }
    return FG_OK;
}

static fg_status read_model(const char *path, const facegen_model_options *given, facegen_model *handle) {
    fg_model_options options;
    fg_sampler_options sampler;
    facegen_sampling sampling = {0};
    FG_TRY(convert_options(given, &options));
    if (given->sampling)
        FG_TRY(COPY_STRUCT(facegen_sampling, latent_shift, given->sampling, &sampling));
    FG_TRY(fg_library_sampler_options(&sampling, &sampler, &last_error));
    FG_TRY(fg_model_assemble(path, &options, &sampler, &handle->model, &handle->scaling_factor, &last_error));
    handle->draws_labels = handle->model.class_count > 0 && fg_sampler_draws_labels(&sampler);
    handle->truncates = fg_sampler_truncates(&sampler);
    return fg_check_stated_classes(&handle->model, options.class_count, &last_error);
}

int facegen_model_load_with(const char *path, const facegen_model_options *options, facegen_model **model) {
    FG_TRY(require(model, "model"));
    *model = NULL;
    facegen_model_options given;
    FG_TRY(COPY_STRUCT(facegen_model_options, input_names, options, &given));
    char bundled[PATH_MAX];
    if (!path)
        FG_TRY(fg_model_find_bundled(bundled, &last_error));
    facegen_model *loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return FG_FAIL(&last_error, FG_FAILURE, "out of memory for the model");
    fg_status status = read_model(path ? path : bundled, &given, loaded);
    if (status == FG_OK)
        *model = loaded;
    else
        facegen_model_free(loaded);
    return status;
}

int facegen_model_load(const char *path, facegen_model **model) {
    return facegen_model_load_with(
        path, &(facegen_model_options){.struct_size = sizeof(facegen_model_options)}, model);
}

void facegen_model_free(facegen_model *model) {
    if (model)
        fg_model_free(&model->model);
    free(model);
}

int facegen_model_set_range(facegen_model *model, float low, float high) {
    FG_TRY(require(model, "model"));
    return fg_model_set_range(&model->model, low, high, &last_error);
}

int facegen_model_set_image_shape(facegen_model *model, int height, int width, int channels) {
    FG_TRY(require(model, "model"));
    return fg_model_set_image(&model->model, (fg_shape){height, width, channels}, &last_error);
}

int facegen_model_latent_size(const facegen_model *model) {
    return model ? model->model.latent_size : 0;
}

int facegen_model_class_count(const facegen_model *model) {
    return model ? model->model.class_count : 0;
}

const char *facegen_model_class_name(const facegen_model *model, int label) {
    bool is_named = model && model->model.class_names && label >= 0 && label < model->model.class_count;
    return is_named ? model->model.class_names[label] : NULL;
}

int facegen_model_height(const facegen_model *model) {
    return model ? fg_model_image(&model->model).height : 0;
}

int facegen_model_width(const facegen_model *model) {
    return model ? fg_model_image(&model->model).width : 0;
}

int facegen_model_channels(const facegen_model *model) {
    return model ? fg_model_image(&model->model).channels : 0;
}

int facegen_model_latent_shape(const facegen_model *model, int shape[FACEGEN_MAX_AXES]) {
    if (!model || !shape)
        return 0;
    memcpy(shape, model->model.latent_sides, (size_t)model->model.latent_rank * sizeof *shape);
    return model->model.latent_rank;
}

int facegen_model_range(const facegen_model *model, float *low, float *high, int *is_guess) {
    FG_TRY(require(model, "model"));
    FG_TRY(require(low, "low"));
    FG_TRY(require(high, "high"));
    FG_TRY(require(is_guess, "is_guess"));
    *is_guess = !model->model.range_is_known;
    *low = model->model.low;
    *high = model->model.high;
    return FG_OK;
}

int facegen_model_normalizes_latent(const facegen_model *model) {
    return model && model->model.normalizes_latent;
}

const char *facegen_model_sampling(const facegen_model *model) {
    return model && fg_model_is_list(&model->model) ? model->model.recipe : NULL;
}

const char *facegen_model_input(const facegen_model *model, int number, int *size) {
    if (!model || number < 0 || number >= model->model.input_count)
        return NULL;
    if (size)
        *size = model->model.inputs[number].size;
    return model->model.inputs[number].name;
}

const char *facegen_model_note(const facegen_model *model, int number, int *is_warning) {
    if (!model || number < 0 || number >= model->model.note_count)
        return NULL;
    if (is_warning)
        *is_warning = model->model.notes[number].is_warning;
    return model->model.notes[number].text;
}

int facegen_engine_open_with(const facegen_model *model, const facegen_engine_options *options,
                             facegen_engine **engine) {
    FG_TRY(require(engine, "engine"));
    *engine = NULL;
    FG_TRY(require(model, "model"));
    facegen_engine_options given;
    FG_TRY(COPY_STRUCT(facegen_engine_options, threads, options, &given));
    FG_TRY(fg_model_check_image(&model->model, &last_error));
    FG_TRY(require_between(given.precision, FACEGEN_EXACT, FACEGEN_FP32, "precision"));
    FG_TRY(require_between(given.pixel_type, FACEGEN_UINT8, FACEGEN_FLOAT32, "pixel_type"));
    FG_TRY(require_between(given.batch, 0, MAX_BATCH, "batch"));
    FG_TRY(require_between(given.threads, 0, MAX_THREADS, "threads"));
    facegen_engine *handle = malloc(sizeof *handle);
    if (!handle)
        return FG_FAIL(&last_error, FG_FAILURE, "out of memory for the engine");
    fg_error error; /* also filled when there merely is no GPU */
    fg_status status = fg_library_start_engine(handle, model, &given, &error);
    if (status == FG_OK) {
        *engine = handle;
    } else {
        last_error = error;
        facegen_engine_close(handle);
    }
    return status;
}

int facegen_engine_open(const facegen_model *model, const char *devices, int precision, int pixel_type,
                        facegen_engine **engine) {
    facegen_engine_options options = {
        .struct_size = sizeof options, .devices = devices, .precision = precision, .pixel_type = pixel_type};
    return facegen_engine_open_with(model, &options, engine);
}

size_t facegen_engine_batch(const facegen_engine *engine) {
    size_t batch = 0;
    for (int i = 0; engine && i < fg_engine_device_count(engine->engine); i++)
        batch += fg_engine_queue(engine->engine, i)->capacity.batch;
    return batch;
}

/* A child of fork has none of the engine's threads, which alone could free the devices. */
void facegen_engine_close(facegen_engine *engine) {
    if (engine && engine->process == getpid())
        fg_engine_close(engine->engine);
    free(engine);
}

static fg_status accept_request(const facegen_engine *engine, const facegen_request *request,
                                facegen_request *copy) {
    FG_TRY(require(engine, "engine"));
    FG_TRY(COPY_STRUCT(facegen_request, stream, request, copy));
    if (engine->process != getpid())
        return FG_FAIL(&last_error, FG_FAILURE,
                       "the engine was opened before fork, and its threads are gone (open one in the child)");
    return FG_OK;
}

int facegen_run(facegen_engine *engine, const facegen_request *request) {
    facegen_request given;
    FG_TRY(accept_request(engine, request, &given));
    return fg_request_run(engine, &given, &last_error);
}

int facegen_check(facegen_engine *engine, const facegen_request *request) {
    facegen_request given;
    FG_TRY(accept_request(engine, request, &given));
    return fg_request_check(engine, &given, &last_error);
}

int facegen_latents(const facegen_model *model, const facegen_request *request, float *latents) {
    facegen_request given;
    FG_TRY(require(model, "model"));
    FG_TRY(COPY_STRUCT(facegen_request, stream, request, &given));
    FG_TRY(require(latents, "latents"));
    return fg_request_latents(&model->model, &given, latents, &last_error);
}

int facegen_labels(const facegen_model *model, const facegen_request *request, int32_t *labels) {
    facegen_request given;
    FG_TRY(require(model, "model"));
    FG_TRY(COPY_STRUCT(facegen_request, stream, request, &given));
    FG_TRY(require(labels, "labels"));
    return fg_request_labels(model, &given, labels, &last_error);
}

int facegen_write(const char *path, const facegen_images *images) {
    facegen_images given;
    FG_TRY(require(path, "path"));
    FG_TRY(COPY_STRUCT(facegen_images, first, images, &given));
    return fg_library_write(path, &given, &last_error);
}

int facegen_copy_from_gpu(void *to, const void *from, size_t bytes, void *stream) {
    FG_TRY(require(to, "to"));
    FG_TRY(require(from, "from"));
    FG_TRY(fg_library_check_gpus_usable(&last_error));
    return fg_caller_memory_fetch(to, from, bytes, stream, &last_error);
}

static facegen_request request_for(const int32_t *labels, size_t count, void *images, size_t images_bytes) {
    facegen_request request = facegen_default_request();
    request.labels = labels;
    request.count = count;
    request.images = images;
    request.images_bytes = images_bytes;
    return request;
}

int facegen_generate(facegen_engine *engine, const float *latents, const int32_t *labels, size_t count,
                     void *images, size_t images_bytes) {
    FG_TRY(require(engine, "engine"));
    if (count > 0)
        FG_TRY(require(latents, "latents"));
    facegen_request request = request_for(labels, count, images, images_bytes);
    request.latents = latents;
    return facegen_run(engine, &request);
}

int facegen_generate_seeded(facegen_engine *engine, uint64_t seed, uint64_t first, const int32_t *labels,
                            size_t count, void *images, size_t images_bytes) {
    facegen_request request = request_for(labels, count, images, images_bytes);
    request.seed = seed;
    request.first = first;
    return facegen_run(engine, &request);
}

int facegen_scorer_open(const facegen_score_options *options, facegen_scorer **scorer) {
    FG_TRY(require(scorer, "scorer"));
    *scorer = NULL;
    facegen_score_options given;
    FG_TRY(COPY_STRUCT(facegen_score_options, threads, options, &given));
    FG_TRY(require_between(given.precision, FACEGEN_EXACT, FACEGEN_FP32, "precision"));
    FG_TRY(require_between(given.crop, 0, FG_MAX_CROP, "crop"));
    FG_TRY(require_between(given.batch, 0, MAX_BATCH, "batch"));
    FG_TRY(require_between(given.threads, 0, MAX_THREADS, "threads"));
    facegen_scorer *handle = calloc(1, sizeof *handle);
    if (!handle)
        return FG_FAIL(&last_error, FG_FAILURE, "out of memory for the scorer");
    fg_error error; /* also filled when there merely is no GPU */
    fg_status status = fg_library_open_scorer(handle, &given, &error);
    if (status == FG_OK) {
        *scorer = handle;
    } else {
        last_error = error;
        facegen_scorer_close(handle);
    }
    return status;
}

static fg_status require_open(const facegen_scorer *scorer) {
    FG_TRY(require(scorer, "scorer"));
    return scorer->has_ended ? FG_FAIL(&last_error, FG_BAD_INPUT, "the scorer has finished or failed")
                             : FG_OK;
}

int facegen_scorer_add(facegen_scorer *scorer, int set, const facegen_images *images) {
    facegen_images given;
    FG_TRY(require_open(scorer));
    FG_TRY(require_between(set, FACEGEN_SAMPLES, FACEGEN_REFERENCE, "set"));
    FG_TRY(COPY_STRUCT(facegen_images, first, images, &given));
    fg_status status = fg_library_add_images(scorer, (fg_side)set, &given, &last_error);
    scorer->has_ended = status != FG_OK;
    return status;
}

int facegen_scorer_finish(facegen_scorer *scorer, const char **scores) {
    FG_TRY(require_open(scorer));
    FG_TRY(require(scores, "scores"));
    scorer->has_ended = true;
    FG_TRY(fg_library_finish_scorer(scorer, &last_error));
    *scores = scorer->result;
    return FG_OK;
}

void facegen_scorer_close(facegen_scorer *scorer) {
    if (scorer)
        fg_library_close_scorer(scorer);
    free(scorer);
}
