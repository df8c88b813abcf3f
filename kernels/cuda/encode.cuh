// What the PNG and JPEG kernels share. An image is cut into strips. A block is one warp, and works on strip
// blockIdx.y of image blockIdx.x. The whole warp calls every function here together.
#pragma once

#include "cuda/encoders.h"
#include "cuda/launch.cuh"

// An image up to this size is one strip. A larger one has enough strips to fill the GPU in a batch of a few.
constexpr int min_strip_bytes = 16 << 10;
constexpr int max_strips = 128;

// How many of an image's `parts`, such as rows, make a strip.
inline int parts_per_strip(fg_shape shape, int parts) {
    const int strips =
        FG_MIN(FG_CEIL_DIV(static_cast<int>(fg_shape_size(shape)), min_strip_bytes), max_strips);
    return FG_CEIL_DIV(parts, strips);
}

// Encoding has phases, each of which needs the one before to be finished for the whole image. `image_phase`
// has one warp for each image, and the others one for each strip.
//
// An image of one strip passes through all phases in one launch. That matters beside a network's persistent
// kernels, where each launch waits for the running layer to end.
template <typename Kernel, typename Job>
cudaError_t launch_phases(Kernel *kernel, const Job &job, int phases, int image_phase, cudaStream_t stream) {
    const int step = job.strips == 1 ? phases : 1;
    for (int phase = 0; phase < phases; phase += step)
        CUDA_TRY(launch_kernel(kernel, dim3(job.count, phase == image_phase ? 1 : job.strips), warp_size, 0,
                               stream, job, phase, phase + step));
    return cudaSuccess;
}

// The remainder tells the compiler the range, so that it can unroll loops that start from the lane.
__device__ inline int lane_index() {
    return threadIdx.x % warp_size;
}

__device__ inline unsigned lower_lanes() {
    return (1u << lane_index()) - 1;
}

// The sum over this lane and the lower ones.
__device__ inline unsigned warp_inclusive_sum(unsigned value) {
    for (int distance = 1; distance < warp_size; distance *= 2) {
        const unsigned lower = __shfl_up_sync(whole_warp, value, distance);
        value += lane_index() >= distance ? lower : 0;
    }
    return value;
}

// The image's file, or null if the block had no room for it.
__device__ inline uint8_t *find_file(const fg_cuda_encoding &batch) {
    const fg_file_extent file = batch.files[blockIdx.x];
    return file.offset + FG_ROUND_UP(file.bytes, 4) <= batch.capacity ? batch.block + file.offset : nullptr;
}

__device__ inline uint8_t *allocate_file(const fg_cuda_encoding &batch, unsigned bytes) {
    if (lane_index() == 0)
        batch.files[blockIdx.x] = {
            atomicAdd(reinterpret_cast<unsigned long long *>(batch.used), FG_ROUND_UP(bytes, 4)), bytes};
    __syncwarp();
    return find_file(batch);
}

// Up to 64 bits, of which the lowest is written first.
struct Bits {
    uint64_t value = 0;
    unsigned count = 0;

    __device__ void append(uint64_t more, unsigned more_count) {
        value |= more << count;
        count += more_count;
    }
};

__device__ inline Bits bits_of(fg_code code) {
    return {fg_code_bits(code), fg_code_length(code)};
}

// Joins the lanes' bits, in the order of the lanes, into a stream of 32-bit words. They collect in a ring in
// shared memory and leave 32 at a time: word i goes to `store(i, word, is_partial)` on lane i % 32.
template <typename Store>
class BitWriter {
  public:
    // The first word starts with `skipped_bits` zeros.
    __device__ BitWriter(Store &store, unsigned skipped_bits) : store(store), position(skipped_bits) {
        for (int i = lane_index(); i < ring_words; i += warp_size)
            ring()[i] = 0;
        __syncwarp();
    }

    __device__ void put(Bits first, Bits second = {}) {
        const unsigned end = position + warp_inclusive_sum(first.count + second.count);
        deposit(first, end - second.count - first.count);
        deposit(second, end - second.count);
        position = __shfl_sync(whole_warp, end, warp_size - 1);
        __syncwarp();
#pragma unroll 1
        for (; position / 32 >= stored + warp_size; stored += warp_size) {
            uint32_t &word = ring()[(stored + lane_index()) % ring_words];
            store(stored + lane_index(), word, false);
            word = 0;
        }
        __syncwarp();
    }

    // Stores the rest, and returns the number of bits in the stream.
    __device__ unsigned finish() {
        const unsigned index = stored + lane_index();
        if (index < FG_CEIL_DIV(position, 32))
            store(index, ring()[index % ring_words], index == position / 32);
        return position;
    }

    __device__ unsigned bits_to_end_of_byte() const {
        return -position % 8;
    }

  private:
    static constexpr int ring_words = 256;
    static_assert(ring_words >= warp_size + 4 * warp_size, "words that wait, and 128 bits from each lane");

    __device__ static uint32_t *ring() {
        __shared__ uint32_t words[ring_words];
        return words;
    }

    __device__ static void deposit(Bits bits, unsigned at) {
        const uint32_t low = bits.value, high = bits.value >> 32;
        const uint32_t words[] = {low << at % 32, __funnelshift_l(low, high, at),
                                  __funnelshift_l(high, 0, at)};
        for (unsigned i = 0; i < FG_LENGTH(words); i++)
            if (words[i])
                atomicOr(&ring()[(at / 32 + i) % ring_words], words[i]);
    }

    Store &store;
    unsigned position;   // in bits
    unsigned stored = 0; // words
};
