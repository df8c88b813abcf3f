/* Lets one kernel do the work of several nodes. plan.h lists the kinds. */
#ifndef FG_BACKEND_GPU_FUSION_H
#define FG_BACKEND_GPU_FUSION_H

#include "backend/gpu/program.h"

/* After the kernels are chosen. */
void fg_gpu_fuse_nodes(fg_gpu_plan *plan);

/* After the readers' needs are known: makes the operands of concatenations views where they can be. */
void fg_gpu_find_views(fg_gpu_plan *plan);

/* After a program's steps are made. */
void fg_gpu_fuse_output_conv(const fg_gpu_plan *plan, fg_gpu_program *program);

#endif
