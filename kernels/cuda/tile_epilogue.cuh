// epilogue.cuh's arithmetic for a whole tile of conv_patch_sm90.cu at once, in the registers that hold its
// sums.
//
// Few warps are there to hide a load's latency. So the noise and the residual are asked for before the
// products begin, the table comes through shared memory, and each step runs over all of the tile before the
// next.
#pragma once

#include "cuda/epilogue.cuh"

// Whether TileEpilogue can do it. This must not depend on the batch, as it rounds a residual in its own way.
inline bool suits_tile_epilogue(const fg_tensor_call &call, const fg_patch_tiling &tiling) {
    const fg_epilogue_call &own = call.epilogue;
    const fg_conv &conv = call.conv;
    const fg_columns &columns = call.packed.columns;
    const bool four_equal_phases = conv.y.stride == 2 && conv.x.stride == 2 && conv.out.height % 2 == 0 &&
                                   conv.out.width % 2 == 0 && columns.pitch == FG_PITCH_UNIT;
    return is_simple(own) && (!own.table.stride || tiling.images == 1) &&
           (!own.residual.data || (own.residual.format < FG_SCHEME_COUNT && !own.noise.data)) &&
           (!own.rgb || columns.pitch >= FG_PITCH_UNIT) &&
           (!columns.merged || (four_equal_phases && !own.residual.data));
}

// With `Merged`, each 32 columns are the same channels of another of 2 x 2 phases.
template <int Columns, bool Merged>
struct TileEpilogue {
    static constexpr int groups = Columns / 32;
    static constexpr int early_groups = FG_MIN(groups, 3); // whose residual has registers during the products
    using Sums = float[Columns / 2];

    const fg_epilogue_call &call;
    Sums &first, &second;
    const float *const table; // in shared memory: the tile's columns of each row
    const int pitch, part;
    int pixels[site_count], residuals[site_count]; // counted across images; negative where there is no pixel
    uint4 residual[groups][site_count] = {};       // or the noise, as there is no room for both

    __device__ TileEpilogue(const fg_epilogue_call &call, Sums &first, Sums &second, const float *table,
                            int pitch, int part)
        : call(call), first(first), second(second), table(table + threadIdx.x % 4 * group_channels),
          pitch(pitch), part(part) {}

    __device__ static constexpr int channel_step(int group) {
        return Merged ? 0 : 32 * group;
    }

    __device__ int pixel_step(int group) const {
        return Merged ? group / 2 * call.shape.width + group % 2 : 0;
    }

    __device__ bool has_group(int group) const {
        return group == 0 || part * Columns + channel_step(group) < pitch;
    }

    __device__ unsigned element_of(int pixel) const {
        return pixel * pitch + part * Columns + threadIdx.x % 4 * group_channels;
    }

    __device__ __forceinline__ float &value(int group, int site, int c) const {
        return (site < 2 ? first : second)[16 * group + c / 2 * 4 + site % 2 * 2 + c % 2];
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

    template <int First = 0, int End = groups>
    __device__ __forceinline__ void load_residual(int plane) {
        const uint16_t *data =
            static_cast<const uint16_t *>(call.residual.data) + plane * call.residual.plane_size;
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            const uint16_t *from = opaque(data + (pixels[site] < 0 ? 0 : element_of(residuals[site])));
            UNROLLED_FOR (int group = First; group < End; group++)
                residual[group][site] = ptx::load_if(from + 32 * group, has_group(group));
        }
    }

    // Before the products. position_at(site) is the pixel of the first phase; its image is negative if there
    // is none.
    template <typename PositionAt>
    __device__ __forceinline__ void start(PositionAt position_at) {
        const fg_shape &shape = call.shape;
        const bool has_channels = Columns > 32 || threadIdx.x % 4 * group_channels < pitch;
        unsigned noises[site_count];
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            const fg_position at = position_at(site);
            const bool real = has_channels && at.image >= 0 && at.y < shape.height && at.x < shape.width;
            pixels[site] = real ? (at.image * shape.height + at.y) * shape.width + at.x : -1;
            residuals[site] = at.image * call.residual_pixels +
                              fg_residual_pixel(call.steps.residual_shift, shape.width, at.y, at.x);
            noises[site] =
                real ? at.image * static_cast<int>(call.noise.stride) + at.y * shape.width + at.x : 0;
        }
        if (call.noise.data)
            UNROLLED_FOR (int site = 0; site < site_count; site++)
                UNROLLED_FOR (int group = 0; group < (Merged ? groups : 1); group++)
                    residual[group][site].x =
                        __float_as_uint(__ldg(call.noise.data + (noises[site] + pixel_step(group))));
        else if (!Merged && call.residual.data)
            load_residual<0, early_groups>(0);
    }

    template <typename Decode>
    __device__ __forceinline__ void add_plane(Decode decode) const {
        with_rows<1>(FG_ROW_RESIDUAL, [&](int group, int site, const Group(&rows)[1]) {
            Group decoded;
            decode(residual[group][site], decoded);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                value(group, site, c) = fmaf(decoded[c], rows[0][c], value(group, site, c));
        });
    }

    __device__ __forceinline__ void add_residual() {
        load_residual<early_groups>(0);
        auto halves = [](const uint4 &bits, Group &to) { unpack_halves<false>(bits, to); };
        add_plane(halves);
        if (call.residual.format == FG_SCHEME_HALF)
            return;
        load_residual(1);
        if (call.residual.format == FG_SCHEME_SPLIT)
            add_plane(halves);
        else
            add_plane([](const uint4 &bits, Group &to) { unpack_fp8_lows<false>(bits, to); });
    }

    __device__ __forceinline__ void apply_slope(float slope) const {
        if (slope == 0)
            apply([](float x) { return larger(x, 0); });
        else if (slope != 1)
            apply([&](float x) { return larger(x, slope * x); });
    }

    template <fg_map_format Format>
    __device__ __forceinline__ void store(const fg_map &map, uint8_t *flags) const {
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            Peak peak;
            const int pixel = opaque(pixels[site]);
            const auto to = opaque(elements_of<Format>(map) + element_of(pixel));
            UNROLLED_FOR (int group = 0; group < groups; group++) {
                Group values;
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    values[c] = value(group, site, c);
                store_values<Format>(to + pixel_step(group) * FG_PITCH_UNIT + channel_step(group),
                                     map.plane_size, pixel >= 0 && has_group(group), values, peak);
            }
            if (__builtin_expect(pixel >= 0 && peak.exceeds(Format), false))
                flag_pixel(flags, pixel, fg_shape_pixels(call.shape));
        }
    }

    __device__ __forceinline__ void finish(int count, uint8_t *flags) {
        auto multiply_and_add = [&](int group, int site, const Group(&rows)[2]) {
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                value(group, site, c) = fmaf(value(group, site, c), rows[0][c], rows[1][c]);
        };
        with_rows<2>(FG_ROW_MULTIPLY, multiply_and_add);
        if (!Merged && call.residual.data)
            add_residual();
        else if (call.noise.data)
            UNROLLED_FOR (int i = 0; i < groups * site_count; i++)
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    value(i / site_count, i % site_count, c) +=
                        __uint_as_float(residual[Merged ? i / site_count : 0][i % site_count].x);
        apply_slope(fg_slope_of(call.steps.activation));
        if (fg_epilogue_clamps(&call.steps))
            apply([&](float x) { return clamped(call.steps, x); });
        if (!Merged && call.rgb) {
            float rgb[site_count][FG_RGB_CHANNELS] = {};
            with_rows<FG_RGB_CHANNELS>(FG_ROW_RGB, [&](int group, int site, const auto &rows) {
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    UNROLLED_FOR (int k = 0; k < FG_RGB_CHANNELS; k++)
                        rgb[site][k] = fmaf(value(group, site, c), rows[k][c], rgb[site][k]);
            });
            store_rgb(call, part, count, pixels, rgb);
        }
#pragma unroll 1
        for (int is_second = !call.out.data; is_second <= (call.second.data != nullptr); is_second++) {
            const fg_map &map = is_second ? call.second : call.out;
            if (is_second) {
                with_rows<2>(FG_ROW_SECOND_MULTIPLY, multiply_and_add);
                apply_slope(call.second_slope);
            } else if (!call.out_is_scaled_first) {
                with_rows<1>(FG_ROW_OUT, [&](int group, int site, const Group(&rows)[1]) {
                    UNROLLED_FOR (int c = 0; c < group_channels; c++)
                        value(group, site, c) *= rows[0][c];
                });
            }
            with_constant<0, FG_FORMAT_BYTE>(map.format, [&](auto format) {
                store<static_cast<fg_map_format>(format.value)>(map, flags);
            });
        }
    }
};
