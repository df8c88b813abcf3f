// What Hopper's kernels share: rings of shared-memory slots, and TMA's maps of planes and weights.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/ptx.cuh"
#include "cuda/rounding.cuh"

#include <cudaTypedefs.h>

constexpr int warpgroup_size = 128, warpgroup_warps = warpgroup_size / warp_size;

// Operands are columns of 64 channels; a product takes 32 bytes of each.
constexpr int column_bytes = FG_TILE_CHANNELS * 2, step_bytes = 32;

// A block takes all the shared memory that it can have. The barriers lie at its end.
constexpr int shared_bytes = 227 << 10, swizzle_bytes = 1024, barriers_offset = shared_bytes - 1024;
constexpr int slot_barrier_bytes = 16, max_stages = 8, ring_barrier_bytes = max_stages * slot_barrier_bytes;

static_assert(column_bytes == 128 && swizzle_bytes == 8 * column_bytes,
              "the operands use the 128-byte swizzle");
static_assert(barriers_offset % swizzle_bytes == 0, "slots are aligned to the swizzle's period");

// One thread's position in a ring of slots.
struct Ring {
    uint32_t slots, barriers;
    int slot_bytes, stages;
    int stage = 0;
    uint32_t lap = 0;

    __device__ uint32_t slot() const {
        return slots + stage * slot_bytes;
    }
    __device__ uint32_t full() const {
        return barriers + stage * slot_barrier_bytes;
    }
    __device__ uint32_t empty() const {
        return full() + slot_barrier_bytes / 2;
    }
    __device__ void advance() {
        if (++stage == stages) {
            stage = 0;
            lap ^= 1;
        }
    }
    __device__ void init(int writers, int readers) const {
        for (Ring ring = *this; ring.lap == 0; ring.advance()) {
            ptx::barrier_init(ring.full(), writers);
            ptx::barrier_init(ring.empty(), readers);
        }
    }
    // Waits until the slot is empty, and announces the bytes that a copy will bring.
    __device__ void expect(int bytes) const {
        ptx::barrier_wait(empty(), lap ^ 1);
        ptx::barrier_arrive_expecting(full(), bytes);
    }
    __device__ void fill(const CUtensorMap &map, int c0, int c1, int c2, int c3, int c4) {
        expect(slot_bytes);
        ptx::tma_load(slot(), map, full(), c0, c1, c2, c3, c4);
        advance();
    }
    __device__ void await() const {
        ptx::barrier_wait(full(), lap);
    }
};

// The block's ring number `index`, whose slots start at `offset`.
__device__ inline Ring ring_at(uint32_t shared, int index, int offset, int slot_bytes, int stages) {
    return {shared + offset, shared + barriers_offset + index * ring_barrier_bytes, slot_bytes, stages};
}

// A thread block must not end while the other of its cluster still arrives at its barriers.
__device__ inline void await_readers(Ring ring) {
    for (int i = 0; i < ring.stages; i++, ring.advance())
        ptx::barrier_wait(ring.empty(), ring.lap ^ 1);
}

// In a cluster, the upper bits of an address hold its block's rank.
__device__ __forceinline__ uint32_t offset_in_block(uint32_t address) {
    return address & 0x3ffff;
}

// One arrival for the whole warp, unless the barrier is 0.
__device__ inline void arrive_for_warp(uint32_t barrier) {
    if (barrier && threadIdx.x % warp_size == 0)
        ptx::barrier_arrive(barrier);
}

// Calls visit(plane of the input, plane of the weights).
template <typename Visit>
__device__ __forceinline__ void for_each_pass(fg_scheme scheme, Visit visit) {
#pragma unroll 1
    for (int pass = scheme; pass >= 0; pass--)
        visit(fg_input_plane(scheme, pass), fg_weight_plane(pass));
}

// A function of the driver, found through the runtime so that the program does not link libcuda.
inline void *driver_function(const char *name) {
    void *found = nullptr;
#if CUDART_VERSION >= 12050
    cudaError_t result = cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault);
#else
    cudaError_t result = cudaGetDriverEntryPoint(name, &found, cudaEnableDefault);
#endif
    return result == cudaSuccess ? found : nullptr;
}

inline PFN_cuTensorMapEncodeTiled_v12000 map_encoder() {
    static void *const function = driver_function("cuTensorMapEncodeTiled");
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

struct Dimension {
    int size = 1;
    size_t stride = 16; // in elements
    int box = 1;
};

// Maps of 16-bit elements are operands, and so swizzled: their boxes have rows of 128 or 64 bytes.
// Maps of bytes and floats are images.
inline cudaError_t encode_map(CUtensorMap &map, void *data, size_t element_bytes,
                              const Dimension (&dimensions)[5]) {
    cuuint64_t sizes[5], strides[5];
    cuuint32_t box[5], steps[5];
    for (int i = 0; i < 5; i++) {
        sizes[i] = dimensions[i].size;
        strides[i] = dimensions[i].stride * element_bytes;
        box[i] = dimensions[i].box;
        steps[i] = 1;
    }
    bool operand = element_bytes == 2;
    CUtensorMapDataType type = operand              ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                               : element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                                    : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    CUresult result =
        map_encoder()(&map, type, 5, data, sizes, strides + 1, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                      !operand                     ? CU_TENSOR_MAP_SWIZZLE_NONE
                      : box[0] == FG_TILE_CHANNELS ? CU_TENSOR_MAP_SWIZZLE_128B
                                                   : CU_TENSOR_MAP_SWIZZLE_64B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// Every `phases`-th column of a feature map from column `phase` on, as (channel, image, x, y, plane).
inline cudaError_t encode_planes(CUtensorMap &map, fg_map planes, fg_shape shape, int count, int phase,
                                 int phases, int box_images, int box_pixels) {
    size_t pitch = fg_pitch(shape.channels), row = shape.width * pitch;
    return encode_map(map, static_cast<uint16_t *>(planes.data) + phase * pitch, sizeof(uint16_t),
                      {{static_cast<int>(pitch), 1, FG_TILE_CHANNELS},
                       {count, shape.height * row, box_images},
                       {FG_CEIL_DIV(shape.width - phase, phases), phases * pitch, box_pixels},
                       {shape.height, row},
                       {2, planes.plane_size}});
}

// Packed weights as (channel, row, tap, plane, 0).
inline cudaError_t encode_weights(CUtensorMap &map, const fg_packed &packed, int box_rows, int box_taps = 1) {
    size_t plane_size = fg_packed_plane_size(&packed);
    return encode_map(map, packed.weights, sizeof *packed.weights,
                      {{packed.pitch, 1, FG_TILE_CHANNELS},
                       {packed.rows, static_cast<size_t>(packed.pitch), box_rows},
                       {packed.taps, plane_size / packed.taps, box_taps},
                       {2, plane_size},
                       {}});
}
