// winograd.h's convolution in patch_block.cuh's thread block. Wide layers run at the GPU's power limit, so
// only fewer products make them faster.
//
// Rows     A warp reads eight strips of the patch into registers, and adds or subtracts their pixels there.
// Sums     During the outer products, the two halves of a tile are the outputs y0 and y1. During the inner
//          ones they are a and b, or with two taps y0 and y1 - y0. They change form once in each chunk.
// Weights  A slot holds two products for each of two steps: twice 16 channels, or two planes of 16.

#include "cuda/patch_launch.cuh"

namespace {

constexpr int slot_steps = 2, slot_products = 2 * slot_steps,
              tap_slots = chunk_channels / step_channels / slot_steps;

static_assert(FG_WINOGRAD_STEP == step_channels && slot_products * step_channels == chunk_channels,
              "a slot is as large as one of the direct kernel");

// Two channels of a pixel, or of a sum of pixels, for each step of a slot.
struct Steps {
    __half2 first, second;
};

// With two planes, the corrections also take what rounding took from the sum of the high parts. Dekker's
// formula gives that exactly. It runs on two kinds of pipe, and so is quicker than Knuth's, which needs no
// comparison.
template <fg_scheme Scheme>
__device__ __forceinline__ Steps sum_of(Steps a, Steps b, bool subtracts) {
    auto with_sign = [&](__half2 pair) { return subtracts ? -pair : pair; };
    const Steps sum = {a.first + with_sign(b.first), a.second + with_sign(b.second)};
    if (Scheme == FG_SCHEME_HALF)
        return sum;
    const __half2 larger = halves_of(ptx::larger_magnitude(bits_of(a.first), bits_of(b.first))),
                  smaller = halves_of(ptx::smaller_magnitude(bits_of(a.first), bits_of(b.first)));
    const __half2 of_magnitude = __habs2(larger) - __habs2(sum.first) + with_sign(smaller),
                  lost = halves_of(bits_of(of_magnitude) ^ (bits_of(sum.first) & 0x80008000));
    return {sum.first, __hfma2(lost, __float2half2_rn(fg_high_share(Scheme)), sum.second)};
}

// After a plain copy, the assembler would make each product wait for the one before.
__device__ __forceinline__ Steps copy_of(Steps a) {
    return {a.first + halves_of(0), a.second + halves_of(0)};
}

template <int Columns, int Taps, fg_scheme Scheme>
struct WinogradLoop : Consumer<Columns> {
    using Base = Consumer<Columns>;
    using Base::Base, Base::p, Base::patches, Base::weights, Base::first, Base::second;
    static constexpr bool streams = true, in_strips = true;
    static constexpr int early_groups = Columns > 96 ? 1 : 2, patch_planes = Scheme == FG_SCHEME_HALF ? 1 : 2;

    // The pixel of the patch at the top of this lane's strip.
    const int strip = fg_patch_pixel(
        &p.tiling, fg_strip_row(&p.tiling, threadIdx.x % warpgroup_size / warp_size * 16 + threadIdx.x % 8));
    uint32_t rows[tap_slots][slot_steps][2][4];

    template <int Consumers>
    __device__ static void produce_weights(const Problem &p, Ring ring) {
        constexpr int slot_size = Columns * chunk_channels;
        const int slots = p.call.packed.winograd.block_products / slot_products;
        for_each_item<Consumers>(p, [&](const Item &item) {
            const uint16_t *from = p.call.packed.weights + size_t{item.block_index} * slots * slot_size;
#pragma unroll 1
            for (int slot = 0; slot < slots; slot++, from += slot_size)
                fill_weights(p, ring, from, slot_size * 2);
        });
        await_readers(ring);
    }

    // Each load brings 16 channels of two pixels of the strips: [step][load][channels / 8][pixel].
    template <bool Outer, int Loads>
    __device__ __forceinline__ static void transform(const uint32_t (&loaded)[slot_steps][Loads][4],
                                                     uint32_t (&to)[slot_steps][2][4]) {
        UNROLLED_FOR (int i = 0; i < 4; i++) {
            auto steps_at = [&](int load, int index) {
                return Steps{halves_of(loaded[0][load][index]), halves_of(loaded[1][load][index])};
            };
            auto input = [&](int y) { return steps_at(i % 2 + y / 2, i / 2 * 2 + y % 2); };
            UNROLLED_FOR (int product = 0; product < 2; product++) {
                const Steps operands = Outer ? sum_of<Scheme>(input(product), input(Taps - 1 + product), true)
                                       : Taps == 3 ? sum_of<Scheme>(input(0), input(1), product)
                                                   : copy_of(steps_at(product, i));
                to[0][product][i] = bits_of(operands.first);
                to[1][product][i] = bits_of(operands.second);
            }
        }
    }

    // The inner or the outer products of the patch at hand. The rows of the next slot are loaded, and then
    // transformed, while the tensor cores work on this one.
    template <bool Outer>
    __device__ __forceinline__ void multiply_patch() {
        constexpr bool across = !Outer && Taps == 2; // the two products are those of two taps along x
        constexpr int loads = Outer ? 3 : 2;
        const int lane = threadIdx.x % warp_size, lower = lane / 8 % 2;
        // In an eighth of a pixel's address, these bits are what the swizzle mixes in.
        constexpr int pixel = column_bytes / patch_planes / 8, swizzled = patch_planes == 1 ? 0x70 : 0x30;
        const int right = p.tiling.pixel_stride * pixel, down = p.tiling.patch_width * right;
        uint32_t eighth = patches.slot() / 8 + strip * pixel +
                          (Outer    ? lower
                           : across ? 1 + 2 * lower
                                    : 1 + lower) *
                              down;
        uint32_t lines[loads], loaded[slot_steps][loads][4];
        auto load = [&](int slot) {
            UNROLLED_FOR (int i = 0; i < loads; i++) {
                // With two taps, the sixth pixel is not needed, and may lie past the patch.
                const uint32_t own =
                    eighth + i * (across ? right : 2 * down) - (Taps == 2 && i == 2 ? lower * down : 0);
                if (slot == 0)
                    lines[i] = own * 8 + ((own & swizzled) ^ (lane & 16));
            }
            UNROLLED_FOR (int step = 0; step < slot_steps; step++)
                UNROLLED_FOR (int i = 0; i < loads; i++)
                    ptx::load_matrices(loaded[step][i],
                                       patch_planes == 1 ? lines[i] ^ (slot * slot_steps + step) * step_bytes
                                                         : (lines[i] ^ slot * step_bytes) +
                                                               step * (p.patch_slot_bytes / 2));
        };
        load(0);
        int taps_left = across ? 1 : p.call.packed.columns.x[0].count;
#pragma unroll 1
        do {
            taps_left--;
            eighth += right;
            UNROLLED_FOR (int slot = 0; slot < tap_slots; slot++) {
                weights.await();
                transform<Outer>(loaded, rows[slot]);
                if (slot + 1 < tap_slots || taps_left > 0)
                    load((slot + 1) % tap_slots);
                const uint32_t block = Base::block_at(weights.slot());
                ptx::wgmma_fence();
                auto multiply = [&](int row_step, int weight_step) {
                    UNROLLED_FOR (int i = 0; i < 2; i++)
                        ptx::wgmma(across || i == 0 ? first : second, rows[slot][row_step][i],
                                   ptx::wgmma_unswizzled_operand(0, 0) |
                                       (block + (2 * weight_step + i) * Columns * step_bytes / 16),
                                   true);
                };
                multiply(0, 0);
                if (Scheme == FG_SCHEME_SPLIT)
                    multiply(0, 1);
                multiply(1, Scheme != FG_SCHEME_SPLIT);
                ptx::wgmma_commit();
                const uint32_t barrier = weights.empty();
                weights.advance();
                ptx::wgmma_wait<1>();
                Base::hold_weights(barrier);
            }
            Base::count_slots(tap_slots);
        } while (taps_left > 0);
    }

    __device__ __forceinline__ void drain() {
        ptx::wgmma_wait<0>();
        Base::hold_weights(0);
        Base::pin_sums();
    }

    template <bool ToOutputs>
    __device__ __forceinline__ void change_form() {
        UNROLLED_FOR (int i = 0; i < Columns / 2; i++) {
            if constexpr (Taps == 2) {
                second[i] += ToOutputs ? first[i] : -first[i];
            } else if constexpr (ToOutputs) {
                first[i] = fmaf(second[i], 0.5f, first[i]);
                second[i] = first[i] - second[i];
            } else {
                second[i] = first[i] - second[i];
                first[i] = fmaf(second[i], -0.5f, first[i]);
            }
        }
        Base::pin_sums();
    }

    // A chunk's two kinds of products are its two `halves`. This runs those of one kind that follow each
    // other: the end of one chunk and the start of the next.
    template <bool Outer>
    __device__ __forceinline__ void multiply_halves(int &half, int end) {
#pragma unroll 1
        do {
            if (half % 2 == 0)
                patches.await();
            multiply_patch<Outer>();
            if (half % 2) {
                ptx::fence_async(); // TMA refills the slot that ldmatrix has read
                __syncwarp();
                arrive_for_warp(patches.empty());
                patches.advance();
            }
        } while (++half % 2 == 0 && half < end);
        drain();
    }

    __device__ __forceinline__ void multiply_tile(const fg_column_block &) {
        Base::start_tile(p.call.packed.winograd.block_products / slot_products);
        const int end = 2 * p.tile_patches;
        int half = 0;
#pragma unroll 1
        do {
            if (half > 0)
                change_form<false>();
            multiply_halves<false>(half, end);
            change_form<true>();
            if (half < end)
                multiply_halves<true>(half, end);
        } while (half < end);
    }
};

template <int Columns, int Taps, fg_scheme Scheme>
auto kernel_of_kind(fg_epilogue_kind kind) {
    if constexpr (Taps == 3)
        if (kind == FG_EPILOGUE_OUTPUT_CONV)
            return convolve_patches<WinogradLoop<Columns, Taps, Scheme>, FG_EPILOGUE_OUTPUT_CONV>;
    return kind == FG_EPILOGUE_TILE
               ? convolve_patches<WinogradLoop<Columns, Taps, Scheme>, FG_EPILOGUE_TILE>
               : convolve_patches<WinogradLoop<Columns, Taps, Scheme>, FG_EPILOGUE_GENERAL>;
}

template <fg_scheme Scheme>
auto kernel_for(int columns, int taps, fg_epilogue_kind kind) {
    return taps == 2        ? kernel_of_kind<128, 2, Scheme>(kind)
           : columns == 128 ? kernel_of_kind<128, 3, Scheme>(kind)
                            : kernel_of_kind<96, 3, Scheme>(kind);
}

} // namespace

cudaError_t fg_cuda_conv_winograd_sm90(const fg_tensor_call *call, fg_launch launch) {
    const fg_winograd_plan &plan = call->packed.winograd;
    const int columns = call->packed.columns.width;
    const fg_scheme scheme = call->in.format;
    return launch_patches(
        call, plan.tiling, call->epilogue_kinds[0], launch, [&](bool, fg_epilogue_kind kind) {
            return (scheme == FG_SCHEME_HALF     ? kernel_for<FG_SCHEME_HALF>
                    : scheme == FG_SCHEME_PAIRED ? kernel_for<FG_SCHEME_PAIRED>
                                                 : kernel_for<FG_SCHEME_SPLIT>)(columns, plan.taps, kind);
        });
}
