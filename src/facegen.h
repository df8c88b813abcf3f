/* libfacegen: images from a generator network, on the CPU or GPUs of one machine.
 *
 * The library never prints or exits and needs no MPI. A function that returns a status returns FACEGEN_OK or
 * leaves one line for facegen_last_error. Several engines may share a model; one thread at a time may use an
 * engine. Images are stored [count][height][width][channels], and latents [count][latent size].
 *
 * Options and requests start with their own size, so a program keeps working with a later library. New fields
 * come at the end, leave no padding there, and count as zero for a program that was built without them. */
#ifndef FACEGEN_H
#define FACEGEN_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define FACEGEN_VERSION "2.0.0"
#define FACEGEN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Statuses. */
enum {
    FACEGEN_OK = 0,
    FACEGEN_BAD_INPUT = 2,
    FACEGEN_FAILURE = 3,
    FACEGEN_STOPPED = 75, /* only where the caller gave a `stop` */
};

/* Precisions. On the CPU all three are float32. */
enum {
    FACEGEN_EXACT = 0,
    FACEGEN_FAST = 1,
    FACEGEN_FP32 = 2,
};

/* Types of pixels. */
enum {
    FACEGEN_UINT8 = 0,   /* the model's range, rounded to 0..255 */
    FACEGEN_FLOAT32 = 1, /* the model's own values */
};

/* Distributions of seeded latents. */
enum {
    FACEGEN_MODELS_OWN = -1, /* uniform for a course network, normal for ONNX */
    FACEGEN_UNIFORM = 0,
    FACEGEN_NORMAL = 1,
    FACEGEN_TRUNCATED = 2, /* normal, cut at -2 and 2 */
};

enum {
    FACEGEN_MAX_AXES = 8, /* of a latent, after the batch */
};

/* In place of a CUDA stream: all the streams of the memory's GPU. */
#define FACEGEN_ALL_STREAMS                                                                                  \
    ((void *)-1) /* NOLINT(performance-no-int-to-ptr): as CUDA's own special streams */

typedef struct facegen_model facegen_model;
typedef struct facegen_engine facegen_engine;

/* The version of the library in use. */
FACEGEN_API const char *facegen_version(void);

/* Why the calling thread's last failed call failed. */
FACEGEN_API const char *facegen_last_error(void);

/* Reads a course network, an ONNX file, or a folder of diffusers, which may be named as in the Hugging Face
 * cache. With a NULL path, it reads the bundled network. */
FACEGEN_API int facegen_model_load(const char *path, facegen_model **model);

/* With a count of 0, it is not given. */
typedef struct {
    const double *values;
    size_t count;
} facegen_numbers;

/* How a diffusion or flow model is sampled. Each field is the option of `facegen generate` that has its name,
 * and is not given where it is zero. */
typedef struct {
    size_t struct_size; /* sizeof(facegen_sampling) */
    const char *scheduler, *preset, *sampler;
    int steps, guidance_channels;
    facegen_numbers timesteps;
    double eta;
    facegen_numbers guidance, guidance_interval; /* one number, and two */
    const char *guide_model, *label_order, *decoder;
    facegen_numbers latent_scale, latent_shift;
    double churn, churn_noise;
    facegen_numbers churn_interval;
} facegen_sampling;

/* What a model's file leaves open. All zero, but for the size, gives the defaults. */
typedef struct {
    size_t struct_size;      /* sizeof(facegen_model_options) */
    const char *output_name; /* which output is the image; NULL: the first */
    int latent_rank;         /* sides of the latent after the batch, where they are symbolic */
    int latent_shape[FACEGEN_MAX_AXES];
    int input_count; /* named inputs, which are then not taken for the latent or a label */
    const char *const *input_names;
    int64_t class_count; /* the labels are 0 to this less 1, and a vector of that size is one; 0: as the model
                            says */
    const facegen_sampling *sampling; /* NULL: a generator, or a pipeline with its own settings */
} facegen_model_options;

FACEGEN_API int facegen_model_load_with(const char *path, const facegen_model_options *options,
                                        facegen_model **model);

/* Only after its engines are closed. Accepts NULL. */
FACEGEN_API void facegen_model_free(facegen_model *model);

/* For a model whose file does not tell the range of its values, or whose output is flat. Both must come
 * before an engine is opened on the model. A flat output whose channels come first takes its three sides in
 * that order: channels, height, width. */
FACEGEN_API int facegen_model_set_range(facegen_model *model, float low, float high);
FACEGEN_API int facegen_model_set_image_shape(facegen_model *model, int height, int width, int channels);

FACEGEN_API int facegen_model_latent_size(const facegen_model *model);
FACEGEN_API int facegen_model_class_count(const facegen_model *model); /* 0: it takes no label */
FACEGEN_API int facegen_model_height(const facegen_model *model);
FACEGEN_API int facegen_model_width(const facegen_model *model);
FACEGEN_API int facegen_model_channels(const facegen_model *model);

/* The name that a pipeline gives a class, which belongs to the model; NULL if there is none. */
FACEGEN_API const char *facegen_model_class_name(const facegen_model *model, int label);

/* Returns the number of the latent's axes after the batch, and stores their sides. */
FACEGEN_API int facegen_model_latent_shape(const facegen_model *model, int shape[FACEGEN_MAX_AXES]);

/* Stores the values that become the bytes 0 and 255, and whether they are only a guess. An engine for bytes
 * confirms a guess by sample images at its first request, and refuses the request if they do not fit. */
FACEGEN_API int facegen_model_range(const facegen_model *model, float *low, float *high, int *is_guess);

/* Nonzero if scaling a latent does not change its image, as in StyleGAN. `truncate` is then refused. */
FACEGEN_API int facegen_model_normalizes_latent(const facegen_model *model);

/* The settings of its sampler as a JSON object, which belongs to the model; NULL if it has none. */
FACEGEN_API const char *facegen_model_sampling(const facegen_model *model);

/* For `number` from 0 until NULL is returned: what a named input is called, and in `size` its values for one
 * image; what the reader guessed or found odd. The strings belong to the model. `size` and `is_warning` may
 * be NULL. */
FACEGEN_API const char *facegen_model_input(const facegen_model *model, int number, int *size);
FACEGEN_API const char *facegen_model_note(const facegen_model *model, int number, int *is_warning);

/* `devices` is a list such as "cpu" or "0,1". NULL or "auto" takes every GPU, or the CPU if there is none. */
FACEGEN_API int facegen_engine_open(const facegen_model *model, const char *devices, int precision,
                                    int pixel_type, facegen_engine **engine);

/* All zero, but for the size, gives the defaults. */
typedef struct {
    size_t struct_size; /* sizeof(facegen_engine_options) */
    const char *devices;
    int precision, pixel_type;
    int batch;   /* images that a device makes at once; fewer need less of its memory */
    int threads; /* of the CPU */
} facegen_engine_options;

FACEGEN_API int facegen_engine_open_with(const facegen_model *model, const facegen_engine_options *options,
                                         facegen_engine **engine);

/* The images that its devices make at once. A request for fewer leaves them partly idle. 0 for NULL. */
FACEGEN_API size_t facegen_engine_batch(const facegen_engine *engine);

/* Accepts NULL. After `fork`, this is all that the child may do with its parent's engine. */
FACEGEN_API void facegen_engine_close(facegen_engine *engine);

/* Makes an image for each latent. `images_bytes` is the size of the memory at `images`. With NULL `labels`, a
 * conditional model gets those of facegen_labels. */
FACEGEN_API int facegen_generate(facegen_engine *engine, const float *latents, const int32_t *labels,
                                 size_t count, void *images, size_t images_bytes);

/* Makes images `first` to `first + count - 1` of a seed: those of `facegen generate --seed`. */
FACEGEN_API int facegen_generate_seeded(facegen_engine *engine, uint64_t seed, uint64_t first,
                                        const int32_t *labels, size_t count, void *images,
                                        size_t images_bytes);

/* The values of one of the model's named inputs. */
typedef struct {
    const char *name;
    const float *values; /* [row_count][the input's size] */
    size_t row_count;    /* 1: the same for all images; otherwise one for each */
} facegen_input;

/* How far a call is, in images. The call stores it many times a second, for another thread to read. A
 * sampler's unfinished images count in part. */
typedef struct {
    double done, total;
} facegen_progress;

/* Everything that can be asked for. Start from facegen_default_request. */
typedef struct {
    size_t struct_size;
    size_t count;

    /* At most one of these. With neither, the latents are those of `seed`, from `first` on. */
    const float *latents;
    const uint32_t *seeds; /* each gives numpy.random.RandomState(seed).randn(Z), and is its image's index */

    uint64_t seed;  /* also draws the model's random noise, with each image's index */
    uint64_t first; /* the first image's index */
    int distribution;
    float truncate; /* multiplies the latents, wherever they come from */

    const int32_t *labels; /* NULL: those of facegen_labels */
    const facegen_input *inputs;
    int input_count;

    void *images;
    size_t images_bytes;

    /* Nonzero: the pointer is to a GPU's memory. The call then begins after the work that `stream`, a
     * cudaStream_t of that GPU, has been given so far. When it returns, any stream may read the images. */
    int latents_on_gpu, images_on_gpu;
    void *stream;

    /* May be NULL. Once another thread or a signal handler has made this nonzero, the call ends soon with
     * FACEGEN_STOPPED, also within a sampler's batch. */
    const volatile int *stop;
    volatile facegen_progress *progress; /* may be NULL */
} facegen_request;

static __inline__ facegen_request facegen_default_request(void) {
    facegen_request request;
    memset(&request, 0, sizeof request);
    request.struct_size = sizeof request;
    request.distribution = FACEGEN_MODELS_OWN;
    request.truncate = 1;
    return request;
}

/* After a failure, some of the images may have been written. */
FACEGEN_API int facegen_run(facegen_engine *engine, const facegen_request *request);

/* Checks a request as facegen_run does, but for the values of its latents, and makes none of its images. If
 * you cut a request into parts, check the whole first, so that a guessed range is judged on all of it. */
FACEGEN_API int facegen_check(facegen_engine *engine, const facegen_request *request);

/* Stores the latents that the request stands for, and makes no images. */
FACEGEN_API int facegen_latents(const facegen_model *model, const facegen_request *request, float *latents);

/* Images in the host's memory. */
typedef struct {
    size_t struct_size; /* sizeof(facegen_images) */
    const void *pixels; /* [count][height][width][channels] */
    size_t count;
    int pixel_type, height, width, channels;
    const int32_t *labels; /* NULL: there are none */
    int class_count;
    uint64_t first;                 /* numbers the files of a folder or an archive */
    const char *const *class_names; /* one for each class, in UTF-8, for tars and zips; may be NULL */
} facegen_images;

/* Writes them as `facegen generate -o path` does. Arrays take either type of pixels, .txt takes float32, and
 * the other formats take bytes. */
FACEGEN_API int facegen_write(const char *path, const facegen_images *images);

/* Stores the labels of the request's images. Unless it gives them, they are each image's index modulo the
 * classes or, with a random order of labels, drawn from the seed and the index. */
FACEGEN_API int facegen_labels(const facegen_model *model, const facegen_request *request, int32_t *labels);

/* Copies GPU memory to the host after the stream's work, for labels and named inputs that lie there. */
FACEGEN_API int facegen_copy_from_gpu(void *to, const void *from, size_t bytes, void *stream);

typedef struct facegen_scorer facegen_scorer;

/* The sets that a scorer compares. */
enum {
    FACEGEN_SAMPLES = 0,
    FACEGEN_REFERENCE = 1,
};

/* Each field is the option or operand of `facegen score` that has its name, and is not given where it is
 * zero. */
typedef struct {
    size_t struct_size;              /* sizeof(facegen_score_options) */
    const char *samples, *reference; /* paths; NULL for a set whose images are added */
    int reference_is_added;
    int crop;
    const char *features, *metrics, *save_stats, *save_features;
    const char *devices;
    int precision, batch, threads;

    /* As in a request, for each set of images whose features are computed. They must outlive the scorer. */
    const volatile int *stop;
    volatile facegen_progress *progress;
} facegen_score_options;

/* Also computes the features of the sets that have a path. One thread at a time uses a scorer. */
FACEGEN_API int facegen_scorer_open(const facegen_score_options *options, facegen_scorer **scorer);

/* Computes the features of images of uint8. After a failure the scorer can only be closed. */
FACEGEN_API int facegen_scorer_add(facegen_scorer *scorer, int set, const facegen_images *images);

/* Comes once, and saves the files. `*scores` is the JSON of `facegen score --json`, and belongs to the
 * scorer. */
FACEGEN_API int facegen_scorer_finish(facegen_scorer *scorer, const char **scores);

/* Accepts NULL. */
FACEGEN_API void facegen_scorer_close(facegen_scorer *scorer);

#ifdef __cplusplus
}
#endif

#endif
