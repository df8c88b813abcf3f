// Filters of up to four taps an axis, with a simple epilogue and one output.
//
// A thread takes 16 bytes of channels in two neighbouring columns, and walks down them. It filters each row
// along x, keeps the last rows for the filter along y, and has the loads of the next row in flight meanwhile.
// Its part of the epilogue's table stays in registers.

#include "cuda/vectors.cuh"

namespace {

constexpr int thread_count = 128, taps = FG_MAX_FIR_TAPS, columns = 2, prefetch_rows = 6;
constexpr int strip_rows = 8 * taps + 1; // with the rows before its first, a whole number of turns

template <fg_map_format In>
constexpr int own_channels = In == FG_SCHEME_HALF ? 8 : 4;

struct Problem {
    fg_map_call call;
    fg_map out;
    uint8_t *flags;
    int count, pitch, groups, strips_x, strips_y;
    // Between pixels, in 16 bytes and in elements. Either map may be part of a wider one.
    int in_step, out_step;
};

// Outside the map it reads the nearest pixel with a weight of zero, so that no load waits for a branch.
template <fg_map_format In>
struct RowFilter {
    static constexpr int channels = own_channels<In>, span = columns + taps - 1;
    using Row = float[columns][channels];
    const fg_node &node;
    const uint4 *const in;
    const int row_step;
    int offsets[span];
    std::conditional_t<In == FG_SCHEME_HALF, __half2, float> weights[columns][taps];

    __device__ RowFilter(const Problem &p, int image, int first_x, int group)
        : node(p.call.node), in(static_cast<const uint4 *>(p.call.in.data)),
          row_step(node.in.width * p.in_step) {
        UNROLLED_FOR (int i = 0; i < span; i++) {
            const int x = first_x - node.x.pad + i, nearest = min(max(x, 0), node.in.width - 1);
            offsets[i] = image * node.in.height * row_step + nearest * p.in_step + group;
            UNROLLED_FOR (int column = max(i - taps + 1, 0); column < min(i + 1, columns); column++) {
                const float weight = x == nearest ? node.resize.taps_x[i - column] : 0;
                if constexpr (In == FG_SCHEME_HALF)
                    weights[column][i - column] = __float2half2_rn(weight);
                else
                    weights[column][i - column] = weight;
            }
        }
    }

    __device__ __forceinline__ void load(int y, uint4 (&bits)[span]) const {
        const int row = min(max(y, 0), node.in.height - 1) * row_step;
        UNROLLED_FOR (int i = 0; i < span; i++)
            bits[i] = __ldg(in + (row + offsets[i]));
    }

    __device__ __forceinline__ void prefetch(int y) const {
        const int row = min(max(y, 0), node.in.height - 1) * row_step;
        UNROLLED_FOR (int i = 1; i <= columns; i++)
            ptx::prefetch(in + (row + offsets[i]));
    }

    // Float16 sums are rounded much as the map was. One that overflows flags its image in the end.
    __device__ __forceinline__ void filter(const uint4 (&bits)[span], Row &row) const {
        UNROLLED_FOR (int column = 0; column < columns; column++)
            UNROLLED_FOR (int k = 0; k < 4; k++) {
                auto word = [&](int i) {
                    return reinterpret_cast<const uint32_t(&)[4]>(bits[column + i])[k];
                };
                if constexpr (In == FG_SCHEME_HALF) {
                    __half2 sum = __hmul2(halves_of(word(0)), weights[column][0]);
                    UNROLLED_FOR (int i = 1; i < taps; i++)
                        sum = __hfma2(halves_of(word(i)), weights[column][i], sum);
                    row[column][2 * k] = __low2float(sum);
                    row[column][2 * k + 1] = __high2float(sum);
                } else {
                    row[column][k] = __uint_as_float(word(0)) * weights[column][0];
                    UNROLLED_FOR (int i = 1; i < taps; i++)
                        row[column][k] = fmaf(__uint_as_float(word(i)), weights[column][i], row[column][k]);
                }
            }
    }
};

// One thread's part of the epilogue.
template <int Channels>
struct PixelEpilogue {
    const fg_epilogue_call &call;
    // max(x, slope x) is mean x + bend |mean x|, which takes one instruction instead of two.
    const float mean, bend;
    float multiply[Channels], add[Channels], last_multiply[Channels], last_add[Channels];

    __device__ PixelEpilogue(const Problem &p, int image, int channel)
        : call(p.call.epilogue), mean((1 + fg_slope_of(call.steps.activation)) / 2), bend(1 / mean - 1) {
        const float *table = call.table.data + image * call.table.stride + channel;
        UNROLLED_FOR (int c = 0; c < Channels; c++) {
            auto at = [&](int row) { return __ldg(table + row * p.pitch + c); };
            multiply[c] = mean * at(FG_ROW_MULTIPLY);
            add[c] = mean * at(FG_ROW_ADD);
            last_multiply[c] = call.fused_out.data        ? at(FG_ROW_FUSED_MULTIPLY)
                               : call.out_is_scaled_first ? 1
                                                          : at(FG_ROW_OUT);
            last_add[c] = call.fused_out.data ? at(FG_ROW_FUSED_ADD) : 0;
        }
    }

    __device__ __forceinline__ void apply(float (&values)[Channels], float noise) const {
        UNROLLED_FOR (int c = 0; c < Channels; c++) {
            const float linear = fmaf(values[c], multiply[c], add[c]) + mean * noise;
            values[c] = fmaf(fabsf(linear), bend, linear);
        }
        if (fg_epilogue_clamps(&call.steps))
            UNROLLED_FOR (float &value : values)
                value = clamped(call.steps, value);
        UNROLLED_FOR (int c = 0; c < Channels; c++)
            values[c] = fmaf(values[c], last_multiply[c], last_add[c]);
    }
};

template <fg_map_format In, fg_map_format Out>
__global__ __launch_bounds__(thread_count, 3) void fir(const GRID_CONSTANT Problem p) {
    using Filter = RowFilter<In>;
    const fg_node &node = p.call.node;
    const fg_floats &noise = p.call.epilogue.noise;
    const unsigned index = blockIdx.x * thread_count + threadIdx.x, group = index % p.groups,
                   strip = index / p.groups, band = strip / p.strips_x;
    const int x = strip % p.strips_x * columns, first_y = band % p.strips_y * strip_rows,
              image = band / p.strips_y, end_y = min(first_y + strip_rows, node.out.height);
    if (image >= p.count)
        return;
    const Filter filter(p, image, x, group);
    const PixelEpilogue<Filter::channels> epilogue(p, image, group * Filter::channels);
    uint4 bits[Filter::span];
    float noises[columns] = {};
    typename Filter::Row rows[taps];

    // Step y takes the last row of the input that row y of the output needs.
    auto load = [&](int y) {
        y = min(y, end_y - 1);
        filter.load(y - node.y.pad + taps - 1, bits);
        UNROLLED_FOR (int column = 0; column < columns; column++)
            if (noise.data)
                noises[column] =
                    __ldg(noise.data + (image * static_cast<int>(noise.stride) + max(y, 0) * node.out.width +
                                        min(x + column, node.out.width - 1)));
        filter.prefetch(y + prefetch_rows);
    };
    load(first_y - (taps - 1));
    Peak peak;
#pragma unroll 1
    for (int top = first_y - (taps - 1); top < end_y; top += taps)
        UNROLLED_FOR (int turn = 0; turn < taps; turn++) {
            const int y = top + turn;
            filter.filter(bits, rows[turn]);
            float row_noise[columns], weights[taps];
            UNROLLED_FOR (int column = 0; column < columns; column++)
                row_noise[column] = noises[column];
            load(y + 1);
            if (y < first_y || y >= end_y)
                continue;
            UNROLLED_FOR (int i = 0; i < taps; i++)
                weights[i] =
                    static_cast<unsigned>(y - node.y.pad + i) < node.in.height ? node.resize.taps_y[i] : 0;
            UNROLLED_FOR (int column = 0; column < columns; column++) {
                float values[Filter::channels];
                UNROLLED_FOR (int c = 0; c < Filter::channels; c++) {
                    values[c] = weights[0] * rows[(turn + 1) % taps][column][c];
                    UNROLLED_FOR (int i = 1; i < taps; i++)
                        values[c] = fmaf(weights[i], rows[(turn + 1 + i) % taps][column][c], values[c]);
                }
                epilogue.apply(values, row_noise[column]);
                const int pixel = (image * node.out.height + y) * node.out.width + x + column;
                store_values<Out>(elements_of<Out>(p.out) + (pixel * p.out_step + group * Filter::channels),
                                  p.out.plane_size, x + column < node.out.width, values, peak);
            }
        }
    if (peak.exceeds(Out))
        p.flags[image] = 1;
}

template <fg_map_format In, fg_map_format Out>
cudaError_t run(const fg_map_call &call, fg_map out, fg_launch launch) {
    const fg_shape shape = call.node.out;
    const int pitch = fg_pitch(shape.channels);
    const Problem p = {call,
                       out,
                       launch.flags,
                       launch.count,
                       pitch,
                       pitch / own_channels<In>,
                       FG_CEIL_DIV(shape.width, columns),
                       FG_CEIL_DIV(shape.height, strip_rows),
                       pixel_stride(call.in, pitch) / own_channels<In>,
                       pixel_stride(out, pitch)};
    const size_t threads = static_cast<size_t>(launch.count) * p.strips_y * p.strips_x * p.groups;
    return launch_kernel(fir<In, Out>, static_cast<unsigned>(FG_CEIL_DIV(threads, thread_count)),
                         thread_count, 0, launch.stream, p);
}

// Whether the activation is a slope, and the channels of every float map come in whole groups.
bool is_simple(const fg_epilogue_call &call) {
    bool whole_groups = true;
    for (const fg_map &map : {call.residual, call.out, call.fused_out})
        whole_groups &= !map.data || fg_is_scheme(map.format) || call.shape.channels % group_channels == 0;
    return whole_groups && !call.out_is_image && fg_is_slope(call.steps.activation);
}

} // namespace

// Anything else is rare, and gets the slower kernel for any resizing.
cudaError_t fg_cuda_fir(const fg_map_call *call, fg_launch launch) {
    const fg_epilogue_call &own = call->epilogue;
    const fg_map out = own.fused_out.data ? own.fused_out : own.out;
    const bool suits = is_simple(own) && fg_slope_of(own.steps.activation) >= 0 && !own.residual.data &&
                       own.shape.channels == fg_pitch(own.shape.channels) &&
                       (!own.fused_out.data || (!own.out.data && own.fused_slope == 1));
    if (suits && call->in.format == FG_SCHEME_HALF && out.format == FG_SCHEME_HALF)
        return run<FG_SCHEME_HALF, FG_SCHEME_HALF>(*call, out, launch);
    if (suits && call->in.format == FG_FORMAT_FLOAT && out.format == FG_SCHEME_PAIRED)
        return run<FG_FORMAT_FLOAT, FG_SCHEME_PAIRED>(*call, out, launch);
    if (suits && call->in.format == FG_FORMAT_FLOAT && out.format == FG_SCHEME_SPLIT)
        return run<FG_FORMAT_FLOAT, FG_SCHEME_SPLIT>(*call, out, launch);
    if (suits && call->in.format == FG_FORMAT_FLOAT && out.format == FG_FORMAT_FLOAT)
        return run<FG_FORMAT_FLOAT, FG_FORMAT_FLOAT>(*call, out, launch);
    return fg_cuda_resize(call, launch);
}
