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

/* Whether a group norm would gain from the moments of its input, and whether a step can leave them. */
bool fg_takes_moments(const fg_graph *graph, fg_kernel_id kernel, const fg_node *node);
bool fg_can_leave_moments(const fg_gpu_plan *plan, const fg_gpu_program *program, const fg_gpu_step *step);

#endif
