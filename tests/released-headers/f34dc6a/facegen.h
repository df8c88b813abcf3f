/* libfacegen: images from a DCGAN-style generator, on the CPU or GPUs of one machine.
 *
 * The library never prints or exits and needs no MPI. A function that returns a status returns FACEGEN_OK or
 * leaves one line for facegen_last_error. Several engines may share a model; one thread at a time may use an
 * engine. Images are stored [count][height][width][channels], and latents [count][latent size]. */
#ifndef FACEGEN_H
#define FACEGEN_H

#include <stddef.h>
#include <stdint.h>

#define FACEGEN_VERSION "1.0.0"
#define FACEGEN_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Statuses. */
enum {
    FACEGEN_OK = 0,
    FACEGEN_BAD_INPUT = 2,
    FACEGEN_FAILURE = 3,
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

typedef struct facegen_model facegen_model;
typedef struct facegen_engine facegen_engine;

/* The version of the library in use. */
FACEGEN_API const char *facegen_version(void);

/* Why the calling thread's last failed call failed. */
FACEGEN_API const char *facegen_last_error(void);

/* Reads a course network or an ONNX file; with a NULL path, the bundled network. */
FACEGEN_API int facegen_model_load(const char *path, facegen_model **model);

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

/* `devices` is a list such as "cpu" or "0,1". NULL or "auto" takes every GPU, or the CPU if there is none. */
FACEGEN_API int facegen_engine_open(const facegen_model *model, const char *devices, int precision,
                                    int pixel_type, facegen_engine **engine);

/* Accepts NULL. */
FACEGEN_API void facegen_engine_close(facegen_engine *engine);

/* Makes an image for each latent. `images_bytes` is the size of the memory at `images`. With NULL `labels`, a
 * conditional model gets each image's index modulo its classes. */
FACEGEN_API int facegen_generate(facegen_engine *engine, const float *latents, const int32_t *labels,
                                 size_t count, void *images, size_t images_bytes);

/* Makes images `first` to `first + count - 1` of a seed: those of `facegen generate --seed`. */
FACEGEN_API int facegen_generate_seeded(facegen_engine *engine, uint64_t seed, uint64_t first,
                                        const int32_t *labels, size_t count, void *images,
                                        size_t images_bytes);

#ifdef __cplusplus
}
#endif

#endif
