/* The pipeline's stage between computing and writing: it turns a device's batch of pixels into files in host
 * memory. A GPU encodes on a stream of its own, ahead of the batches that wait to be computed, and downloads
 * only the files. One thread at a time uses an encoder. */
#ifndef FG_BACKEND_ENCODER_H
#define FG_BACKEND_ENCODER_H

#include "backend/backend.h"
#include "codecs/encoded_batch.h"

typedef struct {
    fg_encoding encoding; /* fg_encoding_check has accepted it for `image` */
    fg_shape image;
    size_t batch; /* the most images in one call */
    int threads;  /* on the host; 0: all that OpenMP offers */
} fg_encoder_options;

typedef struct {
    fg_span encode, download;
} fg_encoder_times;

typedef struct fg_batch_encoder fg_batch_encoder; /* each backend's own */

typedef struct {
    /* `ordinal` is the device's, as in fg_backend. */
    fg_status (*open)(int ordinal, const fg_encoder_options *options, fg_batch_encoder **encoder,
                      fg_error *error);

    /* Host memory that `encode` fills at full speed. Free it before `close`. */
    fg_status (*allocate)(fg_batch_encoder *encoder, size_t bytes, void **memory, fg_error *error);
    void (*release)(fg_batch_encoder *encoder, void *memory);

    /* `pixels` are whole uint8 images in the device's own memory (FG_MEMORY_DEVICE). `files` is any host
     * memory of fg_encoded_batch_capacity(image, count) bytes. Returns when the files are whole. */
    fg_status (*encode)(fg_batch_encoder *encoder, const uint8_t *pixels, size_t count,
                        fg_encoded_batch *files, fg_encoder_times *times, fg_error *error);

    /* Safe on NULL. */
    void (*close)(fg_batch_encoder *encoder);
} fg_encoder_backend;

extern const fg_encoder_backend fg_host_encoder;
extern const fg_encoder_backend fg_cuda_encoder; /* only in a build with nvcc */

/* The encoder that reads the images of this backend's devices where they are. */
const fg_encoder_backend *fg_encoder_for(const fg_backend *backend);

#endif
