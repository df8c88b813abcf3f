/* The kernels that encode a batch of images as files, as C sees them. Every call only launches; pointers are
 * device memory. docs/encoders.md has the design. */
#ifndef FG_CUDA_ENCODERS_H
#define FG_CUDA_ENCODERS_H

#include "shared/encoding.h"
#include "shared/jpeg.h"
#include "shared/layer.h"

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    FG_CUDA_MAX_ENCODED_IMAGE_BYTES = 1 << 26, /* the kernels count a file's bits in 32-bit integers */
    FG_CUDA_PNG_HEADER_BYTES = 33,             /* the signature and the IHDR chunk */
};

typedef struct {
    const uint8_t *pixels; /* [count][height][width][channels] */
    fg_shape shape;
    int count;
    uint8_t *work; /* [count][work_bytes] */
    size_t work_bytes;

    /* Each file takes its room in `block` by adding to `*used`, a multiple of 4. A file that would end past
     * `capacity` is counted, but not written. */
    uint8_t *block;
    uint64_t capacity;
    uint64_t *used;
    fg_file_extent *files; /* [count] */
} fg_cuda_encoding;

/* The working memory for one image. */
size_t fg_cuda_png_work_bytes(fg_shape shape);
size_t fg_cuda_jpeg_work_bytes(fg_shape shape);

/* Each loads its kernel onto the current device. */
cudaError_t fg_cuda_prepare_png(void);
cudaError_t fg_cuda_prepare_jpeg(void);

cudaError_t fg_cuda_encode_png(const fg_cuda_encoding *batch, const uint8_t *header, cudaStream_t stream);
cudaError_t fg_cuda_encode_jpeg(const fg_cuda_encoding *batch, const fg_jpeg_tables *tables,
                                cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
