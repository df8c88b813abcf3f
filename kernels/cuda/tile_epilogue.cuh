// epilogue.cuh's arithmetic for a whole tile of patch_block.cuh at once, in the registers that hold its
// sums.
//
// Few warps are there to hide a load's latency. So the noise and the residual are asked for before the
// products begin, the table comes through shared memory, and each step runs over all of the tile before the
// next. epilogue_kind.h says which steps it can take.
#pragma once

#include "cuda/fused_output_conv.cuh"
#include "cuda/staged_tile.cuh"

// The residual of the first `EarlyGroups` times 32 columns has registers during the products. If `Planes` is
// not 0, the residual and an output convolution's input have so many.
template <int Columns, fg_epilogue_kind Kind, int EarlyGroups, int Planes>
struct TileEpilogue {
    static constexpr bool merged = Kind == FG_EPILOGUE_MERGED,
                          makes_output_conv = Kind == FG_EPILOGUE_OUTPUT_CONV;
    static constexpr bool can_stage = can_stage_tiles(Kind, Planes);
    static constexpr int groups = Columns / 32;
    using Sums = float[Columns / 2];

    const fg_epilogue_call &call;
    Sums &first, &second;
    const float *const table; // in shared memory: the tile's columns of each row
    const int pitch, part;
    const bool repeats_residual; // sites 2 and 3 have the pixels of sites 0 and 1
    const Staging &staging;
    StagedTile staged = {};
    int moments_row = -1;                    // of this warp, if it leaves moments
    int output_block;                        // within its part; negative if it has no pixel
    int pixels[site_count];                  // counted across images; negative where there is no pixel
    unsigned residuals[site_count] = {};     // in elements
    uint4 residual[groups][site_count] = {}; // or the noise, as there is no room for both

    __device__ TileEpilogue(const fg_epilogue_call &call, Sums &first, Sums &second, const float *table,
                            int pitch, int part, bool repeats_residual, const Staging &staging)
        : call(call), first(first), second(second), table(table + threadIdx.x % 4 * group_channels),
          pitch(pitch), part(part), repeats_residual(repeats_residual), staging(staging) {}

    __device__ static constexpr int channel_step(int group) {
        return merged ? 0 : 32 * group;
    }

    __device__ int pixel_step(int group) const {
        return merged ? group / 2 * call.shape.width + group % 2 : 0;
    }

    __device__ bool has_group(int group) const {
        return group == 0 || part * Columns + channel_step(group) < pitch;
    }

    __device__ unsigned first_channel() const {
        return part * Columns + threadIdx.x % 4 * group_channels;
    }

    __device__ __forceinline__ float &value(int group, int site, int c) const {
        return sum_at(first, second, group, site, c);
    }

    template <typename Function>
    __device__ __forceinline__ void apply(Function function) const {
        UNROLLED_FOR (int i = 0; i < Columns / 2; i++) {
            first[i] = function(first[i]);
            second[i] = function(second[i]);
        }
    }

    // Calls visit(group, site, the values there of `Rows` rows of the table).
    template <int Rows, typename Visit>
    __device__ __forceinline__ void with_rows(int first_row, Visit visit) const {
        UNROLLED_FOR (int group = 0; group < groups; group++) {
            Group rows[Rows];
            UNROLLED_FOR (int row = 0; row < Rows; row++) {
                auto from = reinterpret_cast<const float4 *>(table + (first_row + row) * Columns +
                                                             channel_step(group));
                unpack(from[0], from[1], rows[row]);
            }
            UNROLLED_FOR (int site = 0; site < site_count; site++)
                visit(group, site, rows);
        }
    }

    // The residual is read in two rounds: plane by plane, or with `Planes` of 2 by pairs of sites.
    __device__ __forceinline__ const uint16_t *residual_at(int round, int slot) const {
        const int plane = Planes == 2 ? slot / 2 : round, site = Planes == 2 ? 2 * round + slot % 2 : slot;
        return opaque(static_cast<const uint16_t *>(call.residual.data) + plane * call.residual.plane_size +
                      opaque(residuals[site]));
    }

    __device__ bool has_second_round() const {
        return Planes == 2 ? !repeats_residual : Planes == 0 && call.residual.format != FG_SCHEME_HALF;
    }

    template <int First, int Past = groups>
    __device__ __forceinline__ void load_residual(int round) {
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            const uint16_t *from = residual_at(round, site);
            UNROLLED_FOR (int group = First; group < Past; group++)
                residual[group][site] = ptx::load_if(from + 32 * group, has_group(group));
        }
    }

    // Brings what is loaded late into the L2 cache. The lanes of a pixel take a group each.
    __device__ __forceinline__ void prefetch_residual() const {
        const int group = threadIdx.x % 4, skipped = (32 - group_channels) * group;
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            if (EarlyGroups < groups && group >= EarlyGroups && group < groups && has_group(group))
                ptx::prefetch(residual_at(0, site) + skipped);
            if (has_second_round() && group < groups && has_group(group))
                ptx::prefetch(residual_at(1, site) + skipped);
        }
    }

    // Before the products. position_at(site) is the pixel of the first phase; its image is negative if there
    // is none.
    template <typename PositionAt>
    __device__ __forceinline__ void start(PositionAt position_at) {
        const fg_shape &shape = call.shape;
        const bool has_channels = Columns > 32 || threadIdx.x % 4 * group_channels < pitch;
        fg_position at[site_count];
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            at[site] = position_at(site);
            const auto [image, y, x] = at[site];
            const bool real = has_channels && image >= 0 && y < shape.height && x < shape.width;
            pixels[site] = real ? image * shape.height * shape.width + (y * shape.width + x) : -1;
        }
        if (Kind == FG_EPILOGUE_TILE && call.pools) {
            const int y = at[0].y / 2 + at[0].x % 2, x = at[0].x / 2, height = shape.height / 2,
                      width = shape.width / 2;
            pixels[0] =
                pixels[0] >= 0 && y < height && x < width ? (at[0].image * height + y) * width + x : -1;
            pixels[1] = pixels[2] = pixels[3] = -1;
        }
        if (makes_output_conv)
            output_block = at[0].image >= 0 && at[0].y < shape.height
                               ? fg_output_block(shape, at[0].image, at[0].y, at[0].x)
                               : -1;
        if (!makes_output_conv && call.noise.data) {
            UNROLLED_FOR (int site = 0; site < site_count; site++) {
                const auto [image, y, x] = at[site];
                const unsigned own =
                    pixels[site] < 0 ? 0
                                     : image * static_cast<int>(call.noise.stride) + (y * shape.width + x);
                UNROLLED_FOR (int group = 0; group < (merged ? groups : 1); group++)
                    residual[group][site].x =
                        __float_as_uint(__ldg(call.noise.data + (own + pixel_step(group))));
            }
        } else if (!merged && call.residual.data && !(can_stage && staging.has_residual)) {
            UNROLLED_FOR (int site = 0; site < site_count; site++)
                residuals[site] =
                    pixels[site] < 0
                        ? 0
                        : first_channel() +
                              call.residual.pitch * (at[site].image * call.residual_pixels +
                                                     fg_residual_pixel(call.steps.residual_shift, shape.width,
                                                                       at[site].y, at[site].x));
            load_residual<0, EarlyGroups>(0);
            prefetch_residual();
        }
    }

    __device__ __forceinline__ void add_plane(float share) const {
        with_rows<1>(FG_ROW_RESIDUAL, [&](int group, int site, const Group(&rows)[1]) {
            Group parts;
            unpack_halves(residual[group][site], parts);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                value(group, site, c) = fmaf(parts[c], share * rows[0][c], value(group, site, c));
        });
    }

    // The registers hold both planes of two sites.
    template <int FirstSite>
    __device__ __forceinline__ void add_both_planes(float share) const {
        with_rows<1>(FG_ROW_RESIDUAL, [&](int group, int site, const Group(&rows)[1]) {
            if (site >= 2)
                return;
            Group highs, corrections;
            unpack_halves(residual[group][site], highs);
            unpack_halves(residual[group][site + 2], corrections);
            UNROLLED_FOR (int c = 0; c < group_channels; c++) {
                const float whole = fmaf(highs[c], share, corrections[c]);
                value(group, FirstSite + site, c) =
                    fmaf(whole, rows[0][c], value(group, FirstSite + site, c));
                if (FirstSite == 0 && repeats_residual)
                    value(group, site + 2, c) = fmaf(whole, rows[0][c], value(group, site + 2, c));
            }
        });
    }

    __device__ __forceinline__ void add_residual() {
        const float share = Planes == 1 ? 1 : fg_high_share(call.residual.format);
        if (can_stage && staging.has_residual) {
            UNROLLED_FOR (int i = 0; i < groups * site_count; i++)
                residual[i / site_count][i % site_count] =
                    staged.at(i / site_count, place_in_strip(i % site_count));
        } else {
            load_residual<EarlyGroups>(0);
        }
        Planes == 2 ? add_both_planes<0>(share) : add_plane(share);
        if (!has_second_round())
            return;
        load_residual<0>(1);
        Planes == 2 ? add_both_planes<2>(share) : add_plane(1);
    }

    // Two neighbouring strips make two pixels. The left one's first site gets the upper, and the right one's
    // the lower.
    __device__ __forceinline__ void pool() const {
        const bool is_right = threadIdx.x & 4;
        UNROLLED_FOR (int i = 0; i < groups * group_channels; i++) {
            auto at = [&](int y) -> float & {
                return value(i / group_channels, place_in_strip(y), i % group_channels);
            };
            const float upper = larger(at(0), at(1)), lower = larger(at(2), at(3));
            at(0) =
                larger(is_right ? lower : upper, __shfl_xor_sync(whole_warp, is_right ? upper : lower, 4));
        }
    }

    // The values have the output's scales. The eight lanes with the same channels add up their sums in three
    // exchanges, each of which halves what a lane keeps.
    __device__ __forceinline__ void store_moments() const {
        constexpr int units = groups * group_channels / FG_MOMENT_CHANNELS;
        float2 moments[units] = {};
        with_rows<1>(FG_ROW_OUT, [&](int group, int site, const Group(&rows)[1]) {
            UNROLLED_FOR (int c = 0; site == 0 && c < group_channels; c++) {
                float sum = value(group, 0, c), squares = sum * sum;
                UNROLLED_FOR (int other = 1; other < site_count; other++) {
                    sum += value(group, other, c);
                    squares = fmaf(value(group, other, c), value(group, other, c), squares);
                }
                const float unscale = inverse_of_scale(rows[0][c]);
                float2 &own = moments[(group * group_channels + c) / FG_MOMENT_CHANNELS];
                own = {fmaf(sum, unscale, own.x), fmaf(squares * unscale, unscale, own.y)};
            }
        });
        UNROLLED_FOR (int kept = units / 2; kept > 0; kept /= 2)
            UNROLLED_FOR (int i = 0; i < kept; i++) {
                const bool is_upper = threadIdx.x & 4 * kept;
                moments[i] = {exchange(is_upper, moments[i].x, moments[i + kept].x, 4 * kept),
                              exchange(is_upper, moments[i].y, moments[i + kept].y, 4 * kept)};
            }
        const int unit = threadIdx.x % warp_size / 4;
        ptx::store_if(pixels[0] >= 0,
                      call.moments +
                          (static_cast<size_t>(moments_row) * pitch + first_channel() + unit / 2 * 32) /
                              FG_MOMENT_CHANNELS +
                          unit % 2,
                      moments[0]);
    }

    __device__ __forceinline__ void apply_slope(float slope) const {
        if (slope == 0)
            apply([](float x) { return larger(x, 0); });
        else if (slope != 1)
            apply([&](float x) { return larger(x, slope * x); });
    }

    // Rounds `Sites` sites from `first_site` on to [plane][group][site], and flags their images. With `Relu`,
    // the rounding also applies that.
    template <fg_scheme Scheme, bool Relu, int Count, int Sites>
    __device__ __forceinline__ void round_sites(int first_site, uint4 (&parts)[Count][groups][Sites],
                                                uint8_t *flags) const {
        static_assert(!Relu || Scheme == FG_SCHEME_HALF, "low parts would be those of the negative values");
        Peak peaks[Sites], all;
        UNROLLED_FOR (int site = 0; site < Sites; site++) {
            UNROLLED_FOR (int group = 0; group < groups; group++) {
                Parts pairs[4];
                UNROLLED_FOR (int i = 0; i < 4; i++) {
                    const float even = value(group, first_site + site, 2 * i),
                                odd = value(group, first_site + site, 2 * i + 1);
                    pairs[i] = Relu ? Parts{ptx::round_positive(even, odd), 0}
                                    : round_pair(Scheme, false, even, odd);
                }
                peaks[site].add(pairs[0].high, pairs[1].high);
                peaks[site].add(pairs[2].high, pairs[3].high);
                parts[Count - 1][group][site] = {pairs[0].correction, pairs[1].correction,
                                                 pairs[2].correction, pairs[3].correction};
                parts[0][group][site] = {pairs[0].high, pairs[1].high, pairs[2].high, pairs[3].high};
            }
            if (site % 2)
                all.add(peaks[site - 1].pair, peaks[site].pair);
        }
        if (__builtin_expect(all.exceeds(Scheme), false))
            UNROLLED_FOR (int site = 0; site < Sites; site++)
                if (pixels[first_site + site] >= 0 && peaks[site].exceeds(Scheme))
                    flag_pixel(flags, pixels[first_site + site],
                               (call.shape.height >> call.pools) * (call.shape.width >> call.pools));
    }

    template <typename Element>
    __device__ __forceinline__ Element *place_of(Element *elements, int site, int pixel_size) const {
        return opaque(elements + (opaque(pixels[site]) * pixel_size + first_channel()));
    }

    __device__ int element_step(int group) const {
        return pixel_step(group) * FG_PITCH_UNIT + channel_step(group);
    }

    // The branch to the flags lies between the rounding and the stores. Without it the assembler passes all
    // stores through the same registers, and each waits for the one before.
    template <fg_scheme Scheme, bool Relu = false>
    __device__ __forceinline__ void store_scheme(const fg_map &map, bool is_last, uint8_t *flags) const {
        constexpr int planes = Scheme == FG_SCHEME_HALF ? 1 : 2, sites = site_count / planes;
        UNROLLED_FOR (int first_site = 0; first_site < site_count; first_site += sites) {
            uint4 parts[planes][groups][sites];
            round_sites<Scheme, Relu>(first_site, parts, flags);
            if (can_stage && planes == 1 && staging.has_output && is_last) {
                UNROLLED_FOR (int i = 0; i < groups * sites; i++)
                    staged.at(i / sites, place_in_strip(i % sites)) = parts[0][i / sites][i % sites];
                return;
            }
            UNROLLED_FOR (int site = 0; site < sites; site++) {
                uint16_t *to = place_of(elements_of<Scheme>(map), first_site + site, map.pitch);
                UNROLLED_FOR (int plane = 0; plane < planes; plane++)
                    UNROLLED_FOR (int group = 0; group < groups; group++) {
                        const uint4 &words = parts[plane][group][site];
                        ptx::store_if(pixels[first_site + site] >= 0 && has_group(group),
                                      to + plane * map.plane_size + element_step(group),
                                      {words.x, words.y, words.z, words.w});
                    }
            }
        }
    }

    __device__ __forceinline__ void store_floats(const fg_map &map) const {
        const int channels = call.shape.channels; // these maps have no padding
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            float *to = place_of(elements_of<FG_FORMAT_FLOAT>(map), site, channels);
            UNROLLED_FOR (int group = 0; group < groups; group++) {
                Group values;
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    values[c] = value(group, site, c);
                Peak unused;
                store_values<FG_FORMAT_FLOAT>(
                    to + element_step(group), 0,
                    pixels[site] >= 0 && first_channel() + channel_step(group) < channels, values, unused);
            }
        }
    }

    // The tile's strips of 4 pixels lie side by side, so each warp has one block.
    template <fg_scheme Scheme>
    __device__ __forceinline__ void multiply_output_conv(float *blocks, OutputWeights weights,
                                                         bool needs_relu, int count, uint8_t *flags) {
        constexpr int planes = Scheme == FG_SCHEME_HALF ? 1 : 2;
        uint4 parts[planes][groups][site_count];
        if (planes == 1 && needs_relu)
            round_sites<Scheme, planes == 1>(0, parts, flags);
        else
            round_sites<Scheme, false>(0, parts, flags);
        __syncwarp();
        FusedOutputConv products;
        products.multiply(parts, weights.address + part * groups * FusedOutputConv::group_bytes,
                          weights.plane_bytes);
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            if (pixels[site] < 0)
                products.clear(site);
        products.store_block(blocks + size_t{FG_OUTPUT_BLOCK_PIXELS * FG_OUTPUT_MAX_CHANNELS} *
                                          (fg_output_block(call.shape, part * count, 0, 0) + output_block),
                             output_block >= 0);
    }

    // Only a direct form, which has registers to spare, can pool or apply a gated unit.
    template <bool IsDirect>
    __device__ __forceinline__ void finish(int count, uint8_t *flags, OutputWeights output_weights) {
        auto multiply_and_add = [&](int group, int site, const Group(&rows)[2]) {
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                value(group, site, c) = fmaf(value(group, site, c), rows[0][c], rows[1][c]);
        };
        with_rows<2>(FG_ROW_MULTIPLY, multiply_and_add);
        if (!merged && call.residual.data)
            add_residual();
        else if (!makes_output_conv && call.noise.data)
            UNROLLED_FOR (int i = 0; i < groups * site_count; i++)
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    value(i / site_count, i % site_count, c) +=
                        __uint_as_float(residual[merged ? i / site_count : 0][i % site_count].x);
        const fg_function &activation = call.steps.activation;
        if (!(Kind == FG_EPILOGUE_TILE && IsDirect && Columns == FG_MAX_BLOCK_COLUMNS) ||
            !fg_is_gated_unit(activation))
            apply_slope(fg_slope_of(activation));
        else if (activation.kind == FG_FUNCTION_SILU)
            apply([](float x) { return silu(x); });
        else
            apply(Gelu(activation.kind));
        if (fg_epilogue_clamps(&call.steps))
            apply([&](float x) { return clamped(call.steps, x); });
        if (Kind == FG_EPILOGUE_TILE && IsDirect && call.pools)
            pool();
        if constexpr (Kind == FG_EPILOGUE_TILE && Columns == FG_MAX_BLOCK_COLUMNS)
            if (call.moments)
                store_moments();
        if (Kind == FG_EPILOGUE_TILE && call.rgb) {
            float rgb[site_count][FG_RGB_CHANNELS] = {};
            with_rows<FG_RGB_CHANNELS>(FG_ROW_RGB, [&](int group, int site, const auto &rows) {
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    UNROLLED_FOR (int k = 0; k < FG_RGB_CHANNELS; k++)
                        rgb[site][k] = fmaf(value(group, site, c), rows[k][c], rgb[site][k]);
            });
            store_rgb(call, part, count, pixels, rgb);
        }
        // Returns whether a ReLU is left for the rounding.
        auto scale_for = [&](bool is_fused) {
            if (is_fused) {
                with_rows<2>(FG_ROW_FUSED_MULTIPLY, multiply_and_add);
                if (call.fused_slope == 0 && call.fused_out.format == FG_SCHEME_HALF)
                    return true;
                apply_slope(call.fused_slope);
            } else if (!call.out_is_scaled_first) {
                with_rows<1>(FG_ROW_OUT, [&](int group, int site, const Group(&rows)[1]) {
                    UNROLLED_FOR (int c = 0; c < group_channels; c++)
                        value(group, site, c) *= rows[0][c];
                });
            }
            return false;
        };
        bool needs_relu = false;
#pragma unroll 1
        for (int is_fused = !call.out.data; is_fused <= (call.fused_out.data != nullptr); is_fused++) {
            const fg_map &map = is_fused ? call.fused_out : call.out;
            const bool is_last = is_fused || !call.fused_out.data;
            needs_relu = scale_for(is_fused);
            if constexpr (makes_output_conv)
                continue;
            else if (needs_relu)
                store_scheme<FG_SCHEME_HALF, true>(map, is_last, flags);
            else if (map.format == FG_FORMAT_FLOAT)
                store_floats(map);
            else
                with_constant<0, FG_SCHEME_COUNT>(map.format, [&](auto scheme) {
                    store_scheme<static_cast<fg_scheme>(scheme.value)>(map, is_last, flags);
                });
        }
        if constexpr (makes_output_conv) {
            const fg_map &map = call.out.data ? call.out : call.fused_out;
            float *blocks = static_cast<float *>(map.data);
            if (Planes == 1 || (Planes == 0 && map.format == FG_SCHEME_HALF))
                multiply_output_conv<FG_SCHEME_HALF>(blocks, output_weights, needs_relu, count, flags);
            else
                multiply_output_conv<FG_SCHEME_SPLIT>(blocks, output_weights, false, count, flags);
        }
    }
};
