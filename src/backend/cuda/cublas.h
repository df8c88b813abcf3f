/* Plain products through cuBLASLt, for GPUs whose own instructions no kernel here uses. The library is large,
 * so it is loaded only for a network that needs it. */
#ifndef FG_BACKEND_CUDA_CUBLAS_H
#define FG_BACKEND_CUDA_CUBLAS_H

#include "base/error.h"
#include "cuda/kernels.h"

typedef struct fg_cublas fg_cublas;

/* For the current device. Close it whether or not this succeeds. */
fg_status fg_cublas_open(fg_cublas **opened, fg_error *error);
void fg_cublas_close(fg_cublas *cublas); /* safe on NULL */

/* Writes the sums of a 1x1 convolution, whose weights have the layout of taps, as [pixel][channel]. */
fg_status fg_cublas_multiply(const fg_cublas *cublas, const fg_tensor_call *call, float *sums,
                             fg_launch launch, fg_error *error);

#endif
