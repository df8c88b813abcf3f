/* The kernels that run once for a model, as C sees them. */
#ifndef FG_CUDA_CALIBRATION_H
#define FG_CUDA_CALIBRATION_H

#include "cuda/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t fg_cuda_prepare_calibration(void);

/* Raises each of `peaks` to the largest magnitude of its channel, then applies `activation` to the values in
 * position. */
cudaError_t fg_cuda_measure(float *values, size_t image_size, fg_scales peaks, fg_function activation,
                            fg_launch launch);

typedef enum {
    FG_SCALING_BY_CHANNEL,
    FG_SCALING_SPARSE,  /* the same, but a channel may have been cut to zero by chance */
    FG_SCALING_UNIFORM, /* all channels get the scale of the largest */
} fg_scaling;

/* Turns peaks into scales. With `flags_late`, a map in `paired` flags its image only where one in another
 * scheme would. */
cudaError_t fg_cuda_choose_scales(fg_scales peaks, fg_scaling scaling, bool flags_late, cudaStream_t stream);

/* Truncation takes the share `loss` from the first product of an output's sum. `bias` may be NULL. `scratch`
 * takes a float for each output channel. */
cudaError_t fg_cuda_pack(const fg_conv *conv, fg_scheme scheme, float loss, fg_array weights,
                         const float *bias, fg_scales in, fg_scales out, const fg_packed *packed,
                         float *scratch, cudaStream_t stream);

/* Keeps `sample_size` values of each image as its reference, or compares the image with those. */
typedef struct {
    float *reference;
    int image_size, sample_size;
    float *differences; /* each image's largest absolute difference, or when keeping its largest magnitude;
                           infinity where a value is not finite */
    bool keeps;
    bool averages; /* the mean difference instead */
} fg_sampling;

cudaError_t fg_cuda_sample(const float *images, fg_sampling sampling, fg_launch launch);

/* Adds a checksum of the bytes, a multiple of 8, to `*sum`. */
cudaError_t fg_cuda_checksum(const void *data, size_t bytes, unsigned long long *sum, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
