// Direct convolutions and transposed convolutions on Hopper, in patch_block.cuh's thread block.
//
// Taps     A slot of weights is 64 input channels of one tap. The swizzle follows the address, so a tap's
//          rows are the same patch from a later pixel on, and one load serves all taps.
// Weights  They stay in shared memory if all fit.
// Passes   As in conv_sm90.cu: the scheme's corrections first, the high parts last.

#include "cuda/patch_launch.cuh"

namespace {

// All of them at once: the high parts, and after them the corrections.
__device__ void load_weights(const Problem &p, Ring ring) {
    const int bytes = p.call.packed.columns.plane_size * 2 * fg_scheme_planes(p.call.in.format);
    ring.expect(bytes);
    ptx::bulk_load(ring.slot(), p.call.packed.weights, bytes, ring.full());
}

template <int Consumers>
__device__ void stream_weights(const Problem &p, Ring ring) {
    const fg_columns &columns = p.call.packed.columns;
    const fg_scheme scheme = p.call.in.format;
    for_each_item<Consumers>(p, [&](const Item &item) {
        const int taps = columns.y[item.block.run_y].count * columns.x[item.block.run_x].count;
        for_each_pass(scheme, [&](int, int plane) {
            const uint16_t *block = p.call.packed.weights + plane * columns.plane_size + item.block.weights;
            for (int channel = 0; channel < p.call.conv.in.channels; channel += chunk_channels) {
                const int bytes = min(columns.depth - channel, chunk_channels) * columns.width * 2;
                for (int tap = 0; tap < taps; tap++)
                    fill_weights(p, ring, block + (tap * columns.depth + channel) * columns.width, bytes);
            }
        });
    });
    await_readers(ring);
}

// With `Streams` the weights pass through their ring, and otherwise its one slot holds them all.
template <int Columns, bool Streams>
struct DirectLoop : Consumer<Columns> {
    using Base = Consumer<Columns>;
    using Base::Base, Base::p, Base::patches, Base::weights, Base::first, Base::second, Base::count_slots,
        Base::block_at;
    static constexpr bool streams = Streams, in_strips = false;
    static constexpr int early_groups = FG_MIN(Columns / 32, 3);
    uint32_t held_patch = 0;

    template <int Consumers>
    __device__ static void produce_weights(const Problem &p, Ring ring) {
        Streams ? stream_weights<Consumers>(p, ring) : load_weights(p, ring);
    }

    __device__ __forceinline__ void hold(uint32_t weights_barrier) {
        Base::hold_weights(weights_barrier);
        arrive_for_warp(held_patch);
        held_patch = 0;
    }

    // `rows` and `block` are the low words of the operands' descriptors, in which an address counts 16 bytes.
    template <int Steps>
    __device__ __forceinline__ void multiply_tap(uint32_t rows, uint32_t block) {
        const fg_patch_tiling &tiling = p.tiling;
        const uint64_t a = ptx::wgmma_operand(0, tiling.group_stride * column_bytes),
                       b = ptx::wgmma_unswizzled_operand(0, 0);
        const uint32_t later_rows = rows + tiling.half_stride * (column_bytes / 16);
        ptx::wgmma_fence();
        UNROLLED_FOR (uint32_t k = 0; k < Steps; k++) {
            const uint64_t b_step = b | (block + k * Columns * step_bytes / 16);
            ptx::wgmma(first, a | (rows + k * step_bytes / 16), b_step, true);
            ptx::wgmma(second, a | (later_rows + k * step_bytes / 16), b_step, true);
        }
        ptx::wgmma_commit();
        count_slots(1);
    }

    // Narrow blocks are limited by reading their rows from shared memory. In registers, rows serve more than
    // one tap: the second half of an interleaved tile is the first half, one row further down.
    template <int Steps, int Side>
    __device__ __forceinline__ void multiply_square(int step_x, uint32_t block) {
        const int width = p.tiling.patch_width, lane = threadIdx.x % warp_size;
        const int row = threadIdx.x % warpgroup_size / warp_size * 4 + lane / 8 % 2 * 2;
        // In an eighth of a pixel's address, bits 4 to 6 are what the swizzle mixes in.
        const uint32_t first_eighth = patches.slot() / 8 + (row * width + lane % 8) * 16;
        uint32_t lines[Side + 1], rows[2][Side + 1][4];
        auto load = [&](int turn) {
            UNROLLED_FOR (int y = 0; y <= Side; y++) {
                const uint32_t eighth = first_eighth + (y * width + turn / Steps * step_x) * 16;
                if (turn % Steps == 0)
                    lines[y] = eighth * 8 + ((eighth & 0x70) ^ (lane & 16));
                ptx::load_matrices(rows[turn % 2][y], lines[y] ^ turn % Steps * step_bytes);
            }
        };
        patches.await();
        load(0);
        UNROLLED_FOR (int turn = 0; turn < Side * Steps; turn++) {
            ptx::wgmma_fence();
            UNROLLED_FOR (int y = 0; y < Side; y++) {
                const uint64_t b =
                    ptx::wgmma_unswizzled_operand(0, 0) |
                    (block + (y * Side + turn / Steps) * p.call.packed.columns.depth * (Columns * 2 / 16) +
                     turn % Steps * Columns * step_bytes / 16);
                ptx::wgmma(first, rows[turn % 2][y], b, true);
                ptx::wgmma(second, rows[turn % 2][y + 1], b, true);
            }
            ptx::wgmma_commit();
            if ((turn + 1) % Steps == 0)
                count_slots(Side);
            ptx::wgmma_wait<1>();
            if (turn + 1 < Side * Steps)
                load(turn + 1);
        }
        ptx::wgmma_wait<0>();
        ptx::fence_async(); // TMA refills the slot that ldmatrix has read
    }

    // Returns false, having done nothing, for a patch that multiply_square cannot take.
    template <int Steps>
    __device__ __forceinline__ bool multiply_from_registers(const fg_tap_run &y, const fg_tap_run &x,
                                                            uint32_t block) {
        if constexpr (Columns <= 64 && Steps > 1) {
            const bool interleaved = p.tiling.group_stride == 2 * p.tiling.patch_width &&
                                     p.tiling.half_stride == p.tiling.patch_width;
            const int side = interleaved && y.step == 1 && y.count == x.count ? x.count : 0;
            with_constant<2, 4>(side,
                                [&](auto known) { multiply_square<Steps, known.value>(x.step, block); });
            return side == 2 || side == 3;
        } else {
            return false;
        }
    }

    // Narrow layers are limited by the number of instructions, so these loops hold as few as can be.
    template <typename Visit>
    __device__ __forceinline__ void for_each_tap(const fg_tap_run &y, const fg_tap_run &x, Visit visit) {
        const uint32_t pixel = p.tiling.pixel_stride * (column_bytes / 16), step_x = x.step * pixel,
                       step_y = y.step * p.tiling.patch_width * pixel;
        uint32_t line = (Streams ? offset_in_block(patches.slot()) : patches.slot()) / 16;
        const uint32_t end = line + y.count * step_y;
        patches.await();
#pragma unroll 1
        do {
            uint32_t rows = line;
            const uint32_t line_end = line + x.count * step_x;
#pragma unroll 1
            do
                visit(rows);
            while ((rows += step_x) != line_end);
        } while ((line += step_y) != end);
    }

    // `resident` is where the first tap's weights lie if they stay in shared memory.
    template <int Steps>
    __device__ __forceinline__ void multiply_patch(const fg_tap_run &y, const fg_tap_run &x,
                                                   uint32_t resident) {
        if constexpr (Streams) {
            for_each_tap(y, x, [&](uint32_t rows) {
                weights.await();
                multiply_tap<Steps>(rows, block_at(weights.slot()));
                ptx::wgmma_wait<1>();
                hold(weights.empty());
                weights.advance();
            });
            held_patch = patches.empty();
        } else {
            uint32_t block = block_at(resident);
            if (!multiply_from_registers<Steps>(y, x, block)) {
                for_each_tap(y, x, [&](uint32_t rows) {
                    multiply_tap<Steps>(rows, block);
                    block += p.call.packed.columns.depth * (Columns * 2 / 16);
                });
                ptx::wgmma_wait<0>();
            }
            arrive_for_warp(patches.empty());
        }
        patches.advance();
    }

    __device__ __forceinline__ void drain() {
        ptx::wgmma_wait<0>();
        hold(0);
        Base::pin_sums();
    }

    __device__ __forceinline__ void multiply_tile(const fg_column_block &block) {
        const fg_columns &columns = p.call.packed.columns;
        const fg_tap_run y = columns.y[block.run_y], x = columns.x[block.run_x];
        Base::start_tile(y.count * x.count * p.tile_patches);
        for_each_pass(p.call.in.format, [&](int, int plane) {
            const uint32_t resident = weights.slots + 2 * (plane * columns.plane_size + block.weights);
            int channel = 0;
#pragma unroll 1
            for (; p.call.conv.in.channels - channel > 2 * step_channels; channel += chunk_channels)
                multiply_patch<4>(y, x, resident + channel * Columns * 2);
            drain();
            if (p.call.conv.in.channels - channel > step_channels) {
                multiply_patch<2>(y, x, resident + channel * Columns * 2);
                drain();
            } else if (p.call.conv.in.channels > channel) {
                multiply_patch<1>(y, x, resident + channel * Columns * 2);
                drain();
            }
        });
    }
};

template <bool Streams, fg_epilogue_kind Kind>
auto kernel_of_width(int width) {
    return width == 32   ? convolve_patches<DirectLoop<32, Streams>, Kind>
           : width == 64 ? convolve_patches<DirectLoop<64, Streams>, Kind>
           : width == 96 ? convolve_patches<DirectLoop<96, Streams>, Kind>
                         : convolve_patches<DirectLoop<128, Streams>, Kind>;
}

template <bool Streams>
auto kernel_for(int width, fg_epilogue_kind kind) {
    if (kind == FG_EPILOGUE_OUTPUT_CONV)
        return width == 64   ? convolve_patches<DirectLoop<64, Streams>, FG_EPILOGUE_OUTPUT_CONV>
               : width == 96 ? convolve_patches<DirectLoop<96, true>, FG_EPILOGUE_OUTPUT_CONV>
                             : convolve_patches<DirectLoop<128, true>, FG_EPILOGUE_OUTPUT_CONV>;
    return kind == FG_EPILOGUE_MERGED ? convolve_patches<DirectLoop<128, Streams>, FG_EPILOGUE_MERGED>
           : kind == FG_EPILOGUE_TILE ? kernel_of_width<Streams, FG_EPILOGUE_TILE>(width)
                                      : kernel_of_width<Streams, FG_EPILOGUE_GENERAL>(width);
}

} // namespace

cudaError_t fg_cuda_conv_patch_sm90(const fg_tensor_call *call, fg_launch launch) {
    const int width = call->packed.columns.width;
    for (int i = 0; i < call->patches.count; i++)
        CUDA_TRY(launch_patches(call, call->patches.tilings[i], call->epilogue_kinds[i], launch,
                                [&](bool streams, fg_epilogue_kind kind) {
                                    return streams ? kernel_for<true>(width, kind)
                                                   : kernel_for<false>(width, kind);
                                }));
    return cudaSuccess;
}
