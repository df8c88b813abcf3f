// The one epilogue: scale and shift, noise, residual, activation and clamp, then up to three results. Those
// are the node's own map, the map of an AFFINE node that reads it, and its share of a 1x1 convolution to RGB.
//
// A thread works on a *group* of eight neighbouring channels at each of four pixels, its *sites*, so that it
// moves 16 bytes at a time in every format, and so that each test of what the epilogue holds serves 32
// values.
#pragma once

#include <type_traits>

#include "cuda/activations.cuh"
#include "cuda/launch.cuh"
#include "cuda/ptx.cuh"
#include "cuda/rounding.cuh"

constexpr int site_count = 4, group_channels = FG_GROUP_CHANNELS;

using Group = float[group_channels];
using Groups = Group[site_count];

// Calls visit(index) for an index from First to below End, as a constant. After a loop's `if (i == index)`
// the compiler would use the variable for i, and an array with a variable index leaves the registers.
template <int First, int End, typename Visit>
__device__ __forceinline__ void with_constant(int index, Visit visit) {
    if constexpr (First < End) {
        if (index == First)
            visit(std::integral_constant<int, First>{});
        with_constant<First + 1, End>(index, visit);
    }
}

// The same value, of which the compiler then knows nothing. What follows from it is not computed any earlier,
// and so takes no registers before it is needed.
template <typename Value>
__device__ __forceinline__ Value opaque(Value value) {
    if constexpr (sizeof value == 8)
        asm volatile("" : "+l"(value));
    else
        asm volatile("" : "+r"(value));
    return value;
}

__device__ __forceinline__ void unpack(const float4 &first, const float4 &second, Group &to) {
    to[0] = first.x, to[1] = first.y, to[2] = first.z, to[3] = first.w;
    to[4] = second.x, to[5] = second.y, to[6] = second.z, to[7] = second.w;
}

__device__ __forceinline__ void unpack_halves(const uint4 &bits, Group &to) {
    const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        to[2 * i] = __low2float(halves_of(words[i]));
        to[2 * i + 1] = __high2float(halves_of(words[i]));
    }
}

// Eight channels of each of some pixels, which are counted across images, still with the map's scales. A
// negative pixel and a channel past the last give zeros.
template <int Count>
__device__ __forceinline__ void load_groups(const fg_map &map, int channels, const int (&pixels)[Count],
                                            int channel, Group (&to)[Count]) {
    if (fg_is_scheme(map.format)) {
        const uint16_t *data = static_cast<const uint16_t *>(map.data) + channel;
        const int pitch = map.pitch;
        uint4 bits[Count];
        auto load_plane = [&](const uint16_t *plane) {
            UNROLLED_FOR (int i = 0; i < Count; i++)
                bits[i] = pixels[i] < 0 ? uint4{}
                                        : __ldg(reinterpret_cast<const uint4 *>(plane + pixels[i] * pitch));
        };
        load_plane(data);
        UNROLLED_FOR (int i = 0; i < Count; i++)
            unpack_halves(bits[i], to[i]);
        if (map.format == FG_SCHEME_HALF)
            return;
        load_plane(data + map.plane_size);
        UNROLLED_FOR (int i = 0; i < Count; i++) {
            Group corrections;
            unpack_halves(bits[i], corrections);
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                to[i][c] = fmaf(to[i][c], fg_high_share(map.format), corrections[c]);
        }
        return;
    }
    const float *data = static_cast<const float *>(map.data) + channel;
    if (channels % group_channels == 0) {
        UNROLLED_FOR (int i = 0; i < Count; i++) {
            const float4 *from = reinterpret_cast<const float4 *>(data + pixels[i] * channels);
            const bool real = pixels[i] >= 0 && channel < channels;
            unpack(real ? __ldg(from) : float4{}, real ? __ldg(from + 1) : float4{}, to[i]);
        }
        return;
    }
    UNROLLED_FOR (int i = 0; i < Count; i++)
        UNROLLED_FOR (int c = 0; c < group_channels; c++)
            to[i][c] = pixels[i] >= 0 && channel + c < channels ? __ldg(data + pixels[i] * channels + c) : 0;
}

// The largest magnitude among some high parts. Float16 magnitudes order as their bits do, and NaN lies above
// them all.
struct Peak {
    uint32_t pair = 0;

    __device__ __forceinline__ void add(uint32_t first, uint32_t second) {
#if __CUDA_ARCH__ >= 800
        pair = bits_of(
            __hmax2_nan(halves_of(pair), __hmax2_nan(__habs2(halves_of(first)), __habs2(halves_of(second)))));
#else
        pair = __vimax3_u16x2(pair, first & 0x7fff7fff, second & 0x7fff7fff);
#endif
    }

    __device__ __forceinline__ bool exceeds(fg_map_format format) const {
        const uint32_t limit = bits_of(__float2half2_rn(activation_limit(format)));
        return __vmaxu2(pair, limit) != limit;
    }
};

template <fg_map_format Format>
__device__ __forceinline__ auto elements_of(const fg_map &map) {
    return static_cast<std::conditional_t<Format == FG_FORMAT_FLOAT, float, uint16_t> *>(map.data);
}

// Stores four or eight channels, if they are `wanted`.
template <fg_map_format Format, typename Element, int Count>
__device__ __forceinline__ void store_values(Element *to, size_t plane_size, bool wanted,
                                             const float (&values)[Count], Peak &peak) {
    if constexpr (Format == FG_FORMAT_FLOAT) {
        UNROLLED_FOR (int c = 0; c < Count; c += 4)
            ptx::store_if(wanted, to + c,
                          {__float_as_uint(values[c]), __float_as_uint(values[c + 1]),
                           __float_as_uint(values[c + 2]), __float_as_uint(values[c + 3])});
    } else {
        uint32_t high[Count / 2], corrections[Count / 2];
        UNROLLED_FOR (int i = 0; i < Count / 2; i++) {
            const Parts parts = round_pair(Format, false, values[2 * i], values[2 * i + 1]);
            high[i] = parts.high;
            corrections[i] = parts.correction;
            if (i % 2)
                peak.add(high[i - 1], high[i]);
        }
        ptx::store_if(wanted, to, high);
        if (Format != FG_SCHEME_HALF)
            ptx::store_if(wanted, to + plane_size, corrections);
    }
}

// The image is found by a division, which only this rare path should hold.
__device__ __forceinline__ void flag_pixel(uint8_t *flags, unsigned pixel, unsigned image_pixels) {
    flags[pixel / opaque(image_pixels)] = 1;
}

// Of two lanes `distance` apart, one gets the sum of their first values, and the other that of their second.
__device__ __forceinline__ float exchange(bool keeps_second, float first, float second, int distance) {
    return (keeps_second ? second : first) +
           __shfl_xor_sync(whole_warp, keeps_second ? first : second, distance);
}

// The four lanes that share these pixels add up their channels, and each stores one pixel.
__device__ __forceinline__ void store_rgb(const fg_epilogue_call &call, int part, int count,
                                          const int (&pixels)[site_count],
                                          const float (&rgb)[site_count][FG_RGB_CHANNELS]) {
    const bool odd = threadIdx.x & 1, upper = threadIdx.x & 2;
    float sums[FG_RGB_CHANNELS];
    UNROLLED_FOR (int k = 0; k < FG_RGB_CHANNELS; k++)
        sums[k] = exchange(upper, exchange(odd, rgb[0][k], rgb[1][k], 1),
                           exchange(odd, rgb[2][k], rgb[3][k], 1), 2);
    const int pixel = upper ? (odd ? pixels[3] : pixels[2]) : (odd ? pixels[1] : pixels[0]);
    if (pixel >= 0)
        call.rgb[part * (count * fg_shape_pixels(call.shape)) + pixel] = {sums[0], sums[1], sums[2], 0};
}

// The gain, then the clamp. NaN stays NaN.
__device__ __forceinline__ float clamped(const fg_epilogue &steps, float x) {
    return -larger(-larger(x * steps.gain, steps.low), -steps.high);
}

template <int Sites, int Channels, typename Function>
__device__ __forceinline__ void apply(float (&values)[Sites][Channels], Function function) {
    UNROLLED_FOR (auto &group : values)
        UNROLLED_FOR (float &value : group)
            value = function(value);
}

// The same with the function's code for only one channel: each passes through the first position in turn.
template <int Sites, int Channels, typename Function>
__device__ __forceinline__ void apply_in_turn(float (&values)[Sites][Channels], Function function) {
#pragma unroll 1
    for (int turn = 0; turn < Channels; turn++)
        UNROLLED_FOR (auto &group : values) {
            const float result = function(group[0]);
            UNROLLED_FOR (int c = 1; c < Channels; c++)
                group[c - 1] = group[c];
            group[Channels - 1] = result;
        }
}

// Only the first `channels` matter. An activation with no quicker code here takes the shared formula.
template <int Sites, int Channels>
__device__ __forceinline__ void activate(const fg_function &f, float (&values)[Sites][Channels],
                                         int channels) {
    if (f.kind == FG_FUNCTION_NONE)
        return;
    if (f.kind == FG_FUNCTION_RELU)
        apply(values, [](float x) { return larger(x, 0); });
    else if (f.kind == FG_FUNCTION_LEAKY_RELU && f.a > 0 && f.a <= 1)
        apply(values, [&](float x) { return larger(x, f.a * x); });
    else if (f.kind == FG_FUNCTION_LEAKY_RELU)
        apply(values, [&](float x) { return x < 0 ? f.a * x : x; });
    else if (f.kind == FG_FUNCTION_SIGMOID || f.kind == FG_FUNCTION_SILU)
        apply(values, [&](float x) {
            return __fdividef(f.kind == FG_FUNCTION_SILU ? x : 1, 1 + __expf(fminf(-x, 80)) + 0 * x);
        });
    else if (f.kind == FG_FUNCTION_TANH)
        UNROLLED_FOR (int c = 0; c < Channels; c++) // often of an image, which has few channels
            UNROLLED_FOR (auto &group : values)
                group[c] = c < channels ? tanhf(group[c]) : 0;
    else if (f.kind == FG_FUNCTION_GELU || f.kind == FG_FUNCTION_GELU_TANH)
        apply(values, Gelu(f.kind));
    else
        apply_in_turn(values, [&](float x) { return activation_by_formula(f, x); });
}

// One float, or one byte of the image.
__device__ __forceinline__ void store_value(const fg_epilogue_call &call, const fg_map &map, int index,
                                            float value, uint8_t *flag) {
    if (call.out_is_image && !isfinite(value))
        *flag = 1;
    if (map.format == FG_FORMAT_BYTE)
        static_cast<uint8_t *>(map.data)[index] = fg_quantize(call.quantizer, value);
    else
        static_cast<float *>(map.data)[index] = value;
}

// One thread's four pixels of the output.
struct Epilogue {
    const fg_epilogue_call &call;
    uint8_t *const flags;
    int images[site_count];                        // always one of the batch
    int pixels[site_count], residuals[site_count]; // counted across images; negative where there is no pixel
    float noise[site_count];
    float rgb[site_count][FG_RGB_CHANNELS] = {};

    __device__ Epilogue(const fg_epilogue_call &call, uint8_t *flags) : call(call), flags(flags) {}

    // A negative image, or a position outside the map, leaves the site unused.
    __device__ __forceinline__ void set_site(int site, int image, int y, int x) {
        const fg_shape &shape = call.shape;
        const bool real = image >= 0 && y < shape.height && x < shape.width;
        images[site] = real ? image : site > 0 ? images[site - 1] : 0;
        pixels[site] = real ? (image * shape.height + y) * shape.width + x : -1;
        residuals[site] = real ? image * call.residual_pixels +
                                     fg_residual_pixel(call.steps.residual_shift, shape.width, y, x)
                               : -1;
        noise[site] =
            real && call.noise.data
                ? __ldg(call.noise.data + (image * static_cast<int>(call.noise.stride) + y * shape.width + x))
                : 0;
    }

    // Calls visit(site, the site's values of `Rows` rows of the table). Sites of one image share the loads.
    template <int Rows, typename Visit>
    __device__ __forceinline__ void with_rows(int first_row, int channel, Visit visit) const {
        const int pitch = fg_pitch(call.shape.channels), stride = call.table.stride;
        const float *table = call.table.data + first_row * pitch + channel;
        Group rows[Rows];
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            if (site == 0 || (stride != 0 && images[site] != images[site - 1]))
                UNROLLED_FOR (int row = 0; row < Rows; row++) {
                    const float4 *from = reinterpret_cast<const float4 *>(
                        table + static_cast<size_t>(images[site]) * stride + row * pitch);
                    unpack(__ldg(from), __ldg(from + 1), rows[row]);
                }
            visit(site, rows);
        }
    }

    template <fg_map_format Format>
    __device__ __forceinline__ void store_groups(const fg_map &map, int channel, const Groups &values) const {
        const int channels = Format == FG_FORMAT_FLOAT ? call.shape.channels : fg_pitch(call.shape.channels);
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            Peak peak;
            store_values<Format>(
                elements_of<Format>(map) +
                    (pixels[site] * (Format == FG_FORMAT_FLOAT ? channels : map.pitch) + channel),
                map.plane_size, pixels[site] >= 0 && channel < channels, values[site], peak);
            if (pixels[site] >= 0 && peak.exceeds(Format))
                flags[images[site]] = 1;
        }
    }

    // One channel at a time, after which the channels rotate. That serves any number of channels with little
    // code.
    __device__ __forceinline__ void store_singly(const fg_map &map, int first_channel, Groups &values) const {
        // Only a fused output needs the channels back in their positions.
        const int end =
            min(first_channel + group_channels, call.fused_out.data ? INT32_MAX : call.shape.channels);
#pragma unroll 1
        for (int channel = first_channel; channel < end; channel++)
            UNROLLED_FOR (int site = 0; site < site_count; site++) {
                const float value = values[site][0];
                const int index = pixels[site] * call.shape.channels + channel;
                if (pixels[site] >= 0 && channel < call.shape.channels)
                    store_value(call, map, index, value, flags + images[site]);
                UNROLLED_FOR (int c = 1; c < group_channels; c++)
                    values[site][c - 1] = values[site][c];
                values[site][group_channels - 1] = value;
            }
    }

    // The two outputs share this code, which keeps the epilogue small enough for the instruction cache.
    __device__ __forceinline__ void store_outputs(int channel, Groups &values) const {
#pragma unroll 1
        for (int is_fused = !call.out.data; is_fused <= (call.fused_out.data != nullptr); is_fused++) {
            const fg_map &map = is_fused ? call.fused_out : call.out;
            if (is_fused)
                with_rows<2>(FG_ROW_FUSED_MULTIPLY, channel, [&](int site, const Group(&rows)[2]) {
                    UNROLLED_FOR (int c = 0; c < group_channels; c++)
                        values[site][c] = fmaf(values[site][c], rows[0][c], rows[1][c]);
                });
            else if (!call.out_is_scaled_first)
                with_rows<1>(FG_ROW_OUT, channel, [&](int site, const Group(&rows)[1]) {
                    UNROLLED_FOR (int c = 0; c < group_channels; c++)
                        values[site][c] *= rows[0][c];
                });
            if (is_fused && call.fused_slope == 0)
                apply(values, [](float x) { return larger(x, 0); });
            else if (is_fused && call.fused_slope != 1)
                apply(values, [&](float x) { return activate_slope(x, call.fused_slope); });
            if (map.format == FG_SCHEME_HALF)
                store_groups<FG_SCHEME_HALF>(map, channel, values);
            else if (map.format == FG_SCHEME_SPLIT)
                store_groups<FG_SCHEME_SPLIT>(map, channel, values);
            else if (map.format == FG_SCHEME_PAIRED)
                store_groups<FG_SCHEME_PAIRED>(map, channel, values);
            else if (!call.out_is_image && call.shape.channels % group_channels == 0)
                store_groups<FG_FORMAT_FLOAT>(map, channel, values);
            else
                store_singly(map, channel, values);
        }
    }

    // `channel` is the first of the eight, and lies within the pitch.
    template <bool WithRgb = false>
    __device__ __forceinline__ void finish(int channel, Groups &values) {
        with_rows<2>(FG_ROW_MULTIPLY, channel, [&](int site, const Group(&rows)[2]) {
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[site][c] = fmaf(values[site][c], rows[0][c], rows[1][c]);
        });
        if (call.noise.data)
            UNROLLED_FOR (int site = 0; site < site_count; site++)
                UNROLLED_FOR (float &value : values[site])
                    value += noise[site];
        if (call.residual.data) {
            Groups residual;
            load_groups(call.residual, call.shape.channels, residuals, channel, residual);
            with_rows<1>(FG_ROW_RESIDUAL, channel, [&](int site, const Group(&rows)[1]) {
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    values[site][c] = fmaf(residual[site][c], rows[0][c], values[site][c]);
            });
        }
        activate(call.steps.activation, values, call.shape.channels);
        if (fg_epilogue_clamps(&call.steps))
            apply(values, [&](float x) { return clamped(call.steps, x); });
        if (WithRgb && call.rgb)
            UNROLLED_FOR (int k = 0; k < FG_RGB_CHANNELS; k++)
                with_rows<1>(FG_ROW_RGB + k, channel, [&](int site, const Group(&rows)[1]) {
                    UNROLLED_FOR (int c = 0; c < group_channels; c++)
                        rgb[site][k] = fmaf(values[site][c], rows[0][c], rgb[site][k]);
                });
        store_outputs(channel, values);
    }
};

// Where a thread's two tiles of 16 rows hold channel `c` of its group in each 32 columns.
template <typename Sums>
__device__ __forceinline__ auto &sum_at(Sums &first, Sums &second, int group, int site, int c) {
    return (site < 2 ? first : second)[16 * group + c / 2 * 4 + site % 2 * 2 + c % 2];
}

// The epilogue of a tensor-core kernel's thread, whose sums are two tiles of 16 rows by `Columns` columns in
// the layout that mma.sync and wgmma share. `first_column` is the first of those in their block, and
// row_at(site) the position in its phase of row 8 site + lane / 4.
template <int Columns, typename RowAt>
__device__ __forceinline__ void
finish_sums(const fg_tensor_call &call, fg_column_block block, int first_column, float (&first)[Columns / 2],
            float (&second)[Columns / 2], int count, uint8_t *flags, RowAt row_at) {
    static_assert(site_count == 4 && group_channels == 8,
                  "a thread has two rows of each tile, and 8 of each 32 columns");
    const fg_columns &columns = call.packed.columns;
    const int phases_y = fg_axis_y(&call.conv).phases, phases_x = fg_axis_x(&call.conv).phases;
    Epilogue epilogue(call.epilogue, flags);
    Groups values;
    auto take_group = [&](auto group) {
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            UNROLLED_FOR (int c = 0; c < group_channels; c++)
                values[site][c] = sum_at(first, second, group.value, site, c);
    };
    take_group(
        std::integral_constant<int, 0>{}); // before the loop, so that its sums' registers are free within it
#pragma unroll 1
    for (int group = 0; group < Columns / 32; group++) {
        const fg_column column = fg_column_at(&columns, block, phases_x,
                                              first_column + 32 * group + threadIdx.x % 4 * group_channels);
        if (group == 0 || columns.merged)
            UNROLLED_FOR (int site = 0; site < site_count; site++) {
                const fg_position row = row_at(site);
                epilogue.set_site(site, row.image, row.y * phases_y + column.phase_y,
                                  row.x * phases_x + column.phase_x);
            }
        if (column.channel < columns.pitch && column.phase_y < phases_y)
            epilogue.finish<true>(column.channel, values);
        with_constant<1, Columns / 32>(group + 1, take_group);
    }
    if (call.epilogue.rgb)
        store_rgb(call.epilogue, (block.part * columns.width + first_column) / Columns, count,
                  epilogue.pixels, epilogue.rgb);
}
