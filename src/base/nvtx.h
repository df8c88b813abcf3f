/* NVTX ranges for Nsight. They do nothing in a build without CUDA, or whose toolkit lacks the header. */
#ifndef FG_BASE_NVTX_H
#define FG_BASE_NVTX_H

#if defined(FG_CUDA_VERSION) && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) (void)(name)
#define nvtxRangePop() (void)0
#endif

#endif
