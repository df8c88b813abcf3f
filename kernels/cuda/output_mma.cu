// The output convolution (output_conv.cuh) for sm_80 and later, with mma.sync.
//
// Tiles   A warp walks down one strip of one image, or a band of its rows where the batch is small.
// Warps   Independent. Each fills its own ring by cp.async, a stage being 34 pixels x 32 channels of each
//         plane in mma.cuh's layout. The block shares one copy of the weights.

#include "cuda/launch.cuh"
#include "cuda/mma.cuh"
#include "cuda/output_conv.cuh"

namespace {

constexpr int warp_count = 4, thread_count = warp_count * warp_size, stage_count = 4;
constexpr int slab_bytes = slab_pixels * row_bytes;
constexpr int wanted_warps_per_multiprocessor = 16, min_band_rows = 8;

struct Problem {
    fg_tensor_call call;
    Walks walks;
    int count, bands, band_rows;
};

constexpr int m_tiles = strip_pixels / 16, row_values = 4 * m_tiles;
constexpr int copy_pixels = warp_size / row_chunks, slab_copies = FG_CEIL_DIV(slab_pixels, copy_pixels);

// One warp's share: output comes from input rows `begin` to `end` - 1 of one strip of one image.
struct Task {
    int image, strip, begin, end;

    __device__ explicit Task(const Problem &p) {
        int index = blockIdx.x * warp_count + warp_index();
        image = index / p.walks.strips / p.bands;
        strip = index % p.walks.strips * strip_pixels;
        begin = p.walks.first + index / p.walks.strips % p.bands * p.band_rows;
        end = min(begin + p.band_rows, p.walks.end);
    }
};

// Fills a warp's ring, a channel block of one input row at a time.
template <int Planes>
struct Reader {
    static constexpr int stage_bytes = Planes * slab_bytes;
    const fg_tensor_call &call;
    const int lane = threadIdx.x % warp_size;
    const uint32_t ring;
    const uint16_t *from;
    unsigned inside = 0; // bit i: this lane's pixel of copy i is in the map
    int stages_left, channel = 0;
    uint32_t written = 0, read = 0;

    __device__ Reader(const fg_tensor_call &call, uint32_t ring, const Task &task, int first_y, int rows)
        : call(call), ring(ring), stages_left(rows * (call.packed.pitch / row_channels)) {
        const fg_shape &map = call.conv.in;
        int x = task.strip + fg_axis_lowest_offset(fg_axis_x(&call.conv)) + lane / row_chunks;
        int64_t pixel = (static_cast<int64_t>(task.image) * map.height + first_y) * map.width + x;
        from = static_cast<const uint16_t *>(call.in.data) + pixel * call.packed.pitch +
               lane % row_chunks * chunk_channels;
        for (int i = 0; i < slab_copies; i++, x += copy_pixels)
            inside |= (x >= 0 && x < map.width) << i;
    }

    __device__ static void advance(uint32_t &offset) {
        offset = offset == (stage_count - 1) * stage_bytes ? 0 : offset + stage_bytes;
    }

    __device__ void fetch() {
        const int pitch = call.packed.pitch;
        if (stages_left-- > 0) {
            uint32_t to = ring + written + chunk_offset(lane / row_chunks, lane % row_chunks);
#pragma unroll
            for (int i = 0; i < slab_copies * Planes; i++)
                if (int pixel = i / Planes * copy_pixels; pixel + lane / row_chunks < slab_pixels)
                    ptx::copy_16(to + i % Planes * slab_bytes + pixel * row_bytes,
                                 from + i % Planes * call.in.plane_size + pixel * pitch,
                                 inside >> i / Planes & 1);
            advance(written);
            from += row_channels;
            channel += row_channels;
            if (channel == pitch) {
                channel = 0;
                from += (call.conv.in.width - 1) * pitch;
            }
        }
        ptx::copy_commit();
    }

    // Returns the next stage once it has arrived, and refills the one before it.
    __device__ uint32_t next() {
        ptx::copy_wait<stage_count - 2>();
        __syncwarp();
        fetch();
        uint32_t stage = ring + read;
        advance(read);
        return stage;
    }
};

// Turns finished sums into pixels. A lane holds two neighbouring values under every eighth input pixel.
struct Writer {
    const fg_tensor_call &call;
    const OutputEpilogue epilogue;
    const int channels, row_size;
    const int first;     // this lane's first value in an output row
    const size_t origin; // of the image

    __device__ Writer(const fg_tensor_call &call, const Task &task)
        : call(call), epilogue(call), channels(call.conv.out.channels),
          row_size(call.conv.out.width * channels),
          first(epilogue.n < 2 * channels
                    ? (task.strip + threadIdx.x % warp_size / 4) * 2 * channels + epilogue.n
                    : row_size),
          origin(task.image * fg_shape_size(call.conv.out) + first) {}

    template <typename Pair, typename Convert>
    __device__ void store(int y, const float (&values)[row_values], Convert convert) const {
        Pair *to = static_cast<Pair *>(call.epilogue.out.data) + (origin + y * row_size) / 2;
#pragma unroll
        for (int i = 0; i < row_values / 2; i++)
            ptx::store_if(16 * channels * i < row_size - first, to + 8 * channels * i,
                          Pair{convert(values[2 * i]), convert(values[2 * i + 1])});
    }

    __device__ void write_row(int y, const float (&sums)[m_tiles][4]) const {
        if (y < 0 || y >= call.conv.out.height)
            return;
        float values[row_values];
        epilogue.scale(sums[0], values);
        epilogue.activate(values);
        if (call.epilogue.out.format == FG_FORMAT_FLOAT)
            store<float2>(y, values, [](float value) { return value; });
        else
            store<uchar2>(y, values,
                          [&](float value) { return fg_quantize(call.epilogue.quantizer, value); });
    }
};

// In shared memory the weights lie as [channel block][plane][shift][row].
template <int Planes, int KernelRows>
__device__ void fetch_weights(const fg_packed &packed, uint32_t to) {
    const int lane = threadIdx.x % warp_size, tiles = packed.pitch / row_channels * Planes * FG_OUTPUT_SHIFTS;
#pragma unroll 1
    for (int tile = threadIdx.x / warp_size; tile < tiles; tile += warp_count) {
        int shift = tile % FG_OUTPUT_SHIFTS, plane = tile / FG_OUTPUT_SHIFTS % Planes;
        const uint16_t *from = packed.weights + plane * fg_packed_plane_size(&packed) +
                               shift * packed.rows * packed.pitch +
                               tile / FG_OUTPUT_SHIFTS / Planes * row_channels;
        for (int row = lane / row_chunks; row < KernelRows * 8; row += copy_pixels)
            ptx::copy_16(to + tile * KernelRows * 8 * row_bytes + chunk_offset(row, lane % row_chunks),
                         from + row * packed.pitch + lane % row_chunks * chunk_channels, true);
    }
    ptx::copy_commit();
}

template <int Planes, int KernelRows>
__device__ void multiply(float (&sums)[KernelRows][m_tiles][4], uint32_t slab, uint32_t weights) {
#pragma unroll
    for (int shift = 0; shift < FG_OUTPUT_SHIFTS; shift++) {
        uint32_t a[Planes * 2 * m_tiles][4]; // [plane][half][tile]
#pragma unroll
        for (int i = 0; i < Planes * 2 * m_tiles; i++)
            load_rows(a[i], slab + i / (2 * m_tiles) * slab_bytes, shift + i % m_tiles * 16, i / m_tiles % 2);
#pragma unroll
        for (int plane = 0; plane < Planes; plane++) {
            uint32_t b[KernelRows][4];
#pragma unroll
            for (int ky = 0; ky < KernelRows; ky++)
                load_columns(b[ky], weights + (plane * FG_OUTPUT_SHIFTS + shift) * KernelRows * 8 * row_bytes,
                             8 * ky);
#pragma unroll
            for (int i = 0; i < (Planes - plane) * 2 * m_tiles; i++)
#pragma unroll
                for (int ky = 0; ky < KernelRows; ky++)
                    ptx::mma(sums[ky][i % m_tiles], a[i], b[ky][i / m_tiles % 2 * 2],
                             b[ky][i / m_tiles % 2 * 2 + 1]);
        }
    }
}

template <int Planes, int KernelRows>
__global__ __launch_bounds__(thread_count, 4 / Planes) void output_mma(const GRID_CONSTANT Problem p) {
#if __CUDA_ARCH__ >= 800
    constexpr int ring_bytes = stage_count * Reader<Planes>::stage_bytes, lead_in = (KernelRows - 1) / 2;
    extern __shared__ __align__(128) uint8_t memory[];
    const uint32_t shared = ptx::shared_address(memory), weights = shared + warp_count * ring_bytes;
    const fg_conv &conv = p.call.conv;
    const Task task(p);
    const int first_y = max(task.begin - lead_in, 0), end_y = min(task.end, conv.in.height);
    Reader<Planes> reader(p.call, shared + threadIdx.x / warp_size * ring_bytes, task, first_y,
                          task.image < p.count ? end_y - first_y : 0);

    fetch_weights<Planes, KernelRows>(p.call.packed, weights);
#pragma unroll 1
    for (int i = 1; i < stage_count; i++)
        reader.fetch();
    ptx::copy_wait<stage_count - 1>();
    __syncthreads();
    if (task.image >= p.count)
        return;

    const Writer writer(p.call, task);
    float sums[KernelRows][m_tiles][4] = {};
    for (int y = min(first_y, task.begin); y < task.end; y++) {
        if (y >= first_y && y < end_y)
            for (int block = 0; block < p.call.packed.pitch / row_channels; block++)
                multiply<Planes>(sums, reader.next(),
                                 weights + block * Planes * FG_OUTPUT_SHIFTS * KernelRows * 8 * row_bytes);
        if (y >= task.begin) {
            writer.write_row(2 * y - conv.y.pad, sums[0]);
            writer.write_row(2 * y - conv.y.pad + 1, sums[1]);
        }
        roll<2 * row_values, KernelRows * row_values>(sums[0][0]);
    }
#endif
}

static_assert(FG_OUTPUT_MMA_STAGE_BYTES == warp_count * stage_count * slab_bytes, "the planner counts on it");

} // namespace

cudaError_t fg_cuda_prepare_output_mma(int shared_limit) {
    return prepare_kernels(shared_limit, output_mma<1, 4>, output_mma<1, 5>, output_mma<2, 4>,
                           output_mma<2, 5>);
}

cudaError_t fg_cuda_output_mma(const fg_tensor_call *call, fg_launch launch) {
    const fg_conv &conv = call->conv;
    Problem p = {};
    p.call = *call;
    p.count = launch.count;
    p.walks = Walks::of(conv);
    int rows = p.walks.end - p.walks.first;
    int wanted_bands =
        FG_CEIL_DIV(launch.multiprocessors * wanted_warps_per_multiprocessor, p.count * p.walks.strips);
    p.band_rows = FG_MAX(FG_CEIL_DIV(rows, wanted_bands), min_band_rows);
    p.bands = FG_CEIL_DIV(rows, p.band_rows);

    int planes = call->in.format == FG_SCHEME_SPLIT ? 2 : 1, kernel_rows = FG_MAX(conv.y.kernel, 4);
    auto kernel = kernel_rows == 4 ? (planes == 2 ? output_mma<2, 4> : output_mma<1, 4>)
                                   : (planes == 2 ? output_mma<2, 5> : output_mma<1, 5>);
    return launch_kernel(kernel, FG_CEIL_DIV(p.count * p.walks.strips * p.bands, warp_count), thread_count,
                         fg_output_mma_shared_bytes(planes, kernel_rows, call->packed.pitch), launch.stream,
                         p);
}
