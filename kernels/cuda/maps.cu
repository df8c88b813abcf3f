// The kernels that pass once over a map and end in the epilogue: the epilogue alone, resizing, and small
// filters.
//
// A thread takes eight channels of one column, four rows at a time. Neighbouring threads take neighbouring
// channels and then neighbouring columns, so that a warp reads and writes whole lines.

#include "cuda/epilogue.cuh"

namespace {

constexpr int thread_count = 128, fir_rows = 16, taps = FG_MAX_FIR_TAPS;

struct Place {
    int image, y, x, channel;

    __host__ __device__ static unsigned per_image(fg_shape shape, int rows) {
        return FG_CEIL_DIV(shape.height, rows) * shape.width * (fg_pitch(shape.channels) / group_channels);
    }

    __device__ Place(fg_shape shape, int rows) {
        const unsigned index = blockIdx.x * thread_count + threadIdx.x,
                       groups = fg_pitch(shape.channels) / group_channels;
        const unsigned column = index / groups, strip = column / shape.width,
                       strips = FG_CEIL_DIV(shape.height, rows);
        channel = index % groups * group_channels;
        x = column % shape.width;
        y = strip % strips * rows;
        image = strip / strips;
    }

    __device__ void set_sites(Epilogue &epilogue, int first_y) const {
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            epilogue.set_site(site, image, first_y + site, x);
    }
};

__global__ __launch_bounds__(thread_count, 4) void affine(const GRID_CONSTANT fg_map_call call, int count,
                                                          uint8_t *flags) {
    const fg_shape shape = call.epilogue.shape;
    const Place at(shape, site_count);
    if (at.image >= count)
        return;
    Epilogue epilogue(call.epilogue, flags);
    at.set_sites(epilogue, at.y);
    Groups values = {};
    if (call.rgb_parts == 0)
        load_groups(call.in, shape.channels, epilogue.pixels, at.channel, values);
    for (int part = 0; part < call.rgb_parts; part++)
        UNROLLED_FOR (int site = 0; site < site_count; site++) {
            const float4 *parts =
                static_cast<const float4 *>(call.in.data) + part * (count * fg_shape_pixels(shape));
            const float4 share = epilogue.pixels[site] < 0 ? float4{} : __ldg(parts + epilogue.pixels[site]);
            values[site][0] += share.x, values[site][1] += share.y, values[site][2] += share.z;
        }
    epilogue.finish(at.channel, values);
}

// The input position and the weight of a tap, as shared/node.h lays them out.
__device__ float2 tap_of(const float *tables, int first, int count, int out, int tap) {
    return count ? __ldg(reinterpret_cast<const float2 *>(tables) + first + out * count + tap)
                 : float2{static_cast<float>(out), 1};
}

__global__ __launch_bounds__(thread_count, 4) void resize(const GRID_CONSTANT fg_map_call call, int count,
                                                          uint8_t *flags) {
    const fg_node &node = call.node;
    const Place at(node.out, site_count);
    if (at.image >= count)
        return;
    Groups values = {};
    for (int i = 0; i < max(node.y.kernel, 1); i++) {
        float2 rows[site_count];
        UNROLLED_FOR (int site = 0; site < site_count; site++)
            rows[site] =
                tap_of(call.resize_tables, 0, node.y.kernel, min(at.y + site, node.out.height - 1), i);
        for (int j = 0; j < max(node.x.kernel, 1); j++) {
            const float2 column =
                tap_of(call.resize_tables, node.out.height * node.y.kernel, node.x.kernel, at.x, j);
            int pixels[site_count];
            UNROLLED_FOR (int site = 0; site < site_count; site++)
                pixels[site] =
                    rows[site].x < 0 || column.x < 0
                        ? -1
                        : (at.image * node.in.height + static_cast<int>(rows[site].x)) * node.in.width +
                              static_cast<int>(column.x);
            Groups in;
            load_groups(call.in, node.in.channels, pixels, at.channel, in);
            UNROLLED_FOR (int site = 0; site < site_count; site++)
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    values[site][c] = fmaf(in[site][c], rows[site].y * column.y, values[site][c]);
        }
    }
    Epilogue epilogue(call.epilogue, flags);
    at.set_sites(epilogue, at.y);
    epilogue.finish(at.channel, values);
}

// A thread walks down its column, and keeps the last rows that it has filtered along x. With the format
// known, the loads of several rows are in flight at once.
template <fg_map_format Format>
__global__ __launch_bounds__(thread_count, 3) void fir(const GRID_CONSTANT fg_map_call call, int count,
                                                       uint8_t *flags) {
    const fg_node &node = call.node;
    const Place at(node.out, fir_rows);
    if (at.image >= count)
        return;
    // Outside the map it reads the nearest pixel with a weight of zero, so that no load waits for a branch.
    constexpr bool is_half = Format == FG_SCHEME_HALF;
    const int pitch = (is_half ? fg_pitch(node.in.channels) / 2 : node.in.channels) / 4; // in 16 bytes
    const uint4 *const in = static_cast<const uint4 *>(call.in.data) +
                            min(at.channel, node.in.channels - group_channels) / (is_half ? 8 : 4);
    int columns[taps];
    std::conditional_t<is_half, __half2, float> weights[taps];
    UNROLLED_FOR (int i = 0; i < taps; i++) {
        const int x = at.x - node.x.pad + i, nearest = min(max(x, 0), node.in.width - 1);
        const float weight = x == nearest ? node.taps_x[i] : 0;
        columns[i] = (at.image * node.in.height * node.in.width + nearest) * pitch;
        if constexpr (is_half)
            weights[i] = __float2half2_rn(weight);
        else
            weights[i] = weight;
    }
    auto filter_row = [&](int y, Group &sums) {
        const int nearest = min(max(y, 0), node.in.height - 1), row = nearest * node.in.width * pitch;
        if constexpr (is_half) { // rounded much as the map was; a sum that overflows flags its image in the
                                 // end
            __half2 halves[4] = {};
            UNROLLED_FOR (int i = 0; i < taps; i++) {
                const uint4 bits = __ldg(in + (row + columns[i]));
                const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
                UNROLLED_FOR (int k = 0; k < 4; k++)
                    halves[k] = __hfma2(halves_of(words[k]), weights[i], halves[k]);
            }
            const uint32_t kept = y == nearest ? ~0u : 0;
            unpack_halves<false>({bits_of(halves[0]) & kept, bits_of(halves[1]) & kept,
                                  bits_of(halves[2]) & kept, bits_of(halves[3]) & kept},
                                 sums);
        } else {
            UNROLLED_FOR (int i = 0; i < taps; i++) {
                const float4 *from = reinterpret_cast<const float4 *>(in + (row + columns[i]));
                Group values;
                unpack(__ldg(from), __ldg(from + 1), values);
                UNROLLED_FOR (int c = 0; c < group_channels; c++)
                    sums[c] = fmaf(y == nearest ? weights[i] : 0, values[c], i > 0 ? sums[c] : 0);
            }
        }
    };
    Group rows[site_count + taps - 1];
    UNROLLED_FOR (int i = 0; i < taps - 1; i++)
        filter_row(at.y - node.y.pad + i, rows[i]);
    Epilogue epilogue(call.epilogue, flags);
#pragma unroll 1
    for (int y = at.y; y < min(at.y + fir_rows, node.out.height); y += site_count) {
        at.set_sites(epilogue, y);
        UNROLLED_FOR (int i = taps - 1; i < site_count + taps - 1; i++)
            filter_row(y - node.y.pad + i, rows[i]);
        Groups values;
        UNROLLED_FOR (int c = 0; c < group_channels; c++) {
            UNROLLED_FOR (int site = 0; site < site_count; site++) {
                values[site][c] = node.taps_y[0] * rows[site][c];
                UNROLLED_FOR (int i = 1; i < taps; i++)
                    values[site][c] = fmaf(node.taps_y[i], rows[site + i][c], values[site][c]);
            }
            UNROLLED_FOR (int i = 0; i < taps - 1; i++)
                rows[i][c] = rows[site_count + i][c];
        }
        epilogue.finish(at.channel, values);
    }
}

template <typename Kernel>
cudaError_t run(Kernel kernel, int rows, const fg_map_call *call, fg_launch launch) {
    size_t threads = static_cast<size_t>(launch.count) * Place::per_image(call->epilogue.shape, rows);
    return launch_kernel(kernel, static_cast<unsigned>(FG_CEIL_DIV(threads, thread_count)), thread_count, 0,
                         launch.stream, *call, launch.count, launch.flags);
}

} // namespace

cudaError_t fg_cuda_prepare_maps() {
    return prepare_kernels(0, affine);
}

cudaError_t fg_cuda_affine(const fg_map_call *call, fg_launch launch) {
    return run(affine, site_count, call, launch);
}

cudaError_t fg_cuda_resize(const fg_map_call *call, fg_launch launch) {
    return run(resize, site_count, call, launch);
}

// Corrections are kept only for a tensor kernel that reads the map too, which is rare before a filter.
cudaError_t fg_cuda_fir(const fg_map_call *call, fg_launch launch) {
    if (call->in.format != FG_SCHEME_HALF && call->in.format != FG_FORMAT_FLOAT)
        return fg_cuda_resize(call, launch);
    return run(call->in.format == FG_SCHEME_HALF ? fir<FG_SCHEME_HALF> : fir<FG_FORMAT_FLOAT>, fir_rows, call,
               launch);
}
