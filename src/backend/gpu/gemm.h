/* Which convolutions leave the kernel that the table gave them for a plain GEMM: conv_gemm_sm90 or cuBLASLt.
 * Their epilogues do less, so this is decided once the fusions are known. */
#ifndef FG_BACKEND_GPU_GEMM_H
#define FG_BACKEND_GPU_GEMM_H

#include "backend/gpu/plan.h"

bool fg_gemm_can_take(const fg_gpu_plan *plan, int index);
void fg_gemm_take(fg_gpu_plan *plan, int index);

/* Takes the node if it can, and would compute it sooner. */
void fg_gemm_take_if_quicker(fg_gpu_plan *plan, int index);

void fg_cublas_take_if_large(fg_gpu_plan *plan, int index);

#endif
