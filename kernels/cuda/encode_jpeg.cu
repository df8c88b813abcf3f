// Baseline JPEG files with the bytes of libjpeg-turbo's defaults, grey or with colour at half the resolution.
//
// A file is a sequence of MCUs: a block of 8 x 8 grey samples, or the 4 blocks of brightness and 2 of colour
// that cover 16 x 16 pixels. A warp takes a group of 12 blocks at a time, and a strip is a range of groups.
//
// 1. A strip's warp converts and transforms its blocks in shared memory, and writes their Huffman codes to
//    working memory. Lane l codes coefficients 2 l and 2 l + 1 of a block.
// 2. Now that it knows at which bit it starts, it counts its bytes. JPEG puts a zero after each byte of 0xff.
// 3. An image's warp allocates the file, and writes its header and its end.
// 4. A strip's warp writes its bytes: those whose first bit is its own.

#include "cuda/encode.cuh"
#include "cuda/jpeg_dct.cuh"

namespace {

enum Phase {
    code_phase,
    measure_phase,
    allocate_phase,
    write_phase,
    phase_count
};

constexpr int group_blocks = 12, colour_mcu_blocks = 6, first_colour_block = 4;
constexpr int end_of_block = 0x00, sixteen_zeros = 0xf0; // symbols

// The padding keeps the columns of neighbouring blocks in different banks.
struct alignas(16) Block {
    int16_t values[FG_JPEG_BLOCK_SAMPLES + 8];
};

// An image's working memory is its Strips, and then the codes of each.
struct Strip {
    unsigned bits, bytes;
};

struct Job : fg_cuda_encoding {
    const fg_jpeg_tables *tables;
    bool grey;
    int mcu_side, mcu_columns, mcus, group_mcus, strip_mcus, strips;
    unsigned strip_bytes; // of working memory, with a word to spare for reading past the codes

    Job(const fg_cuda_encoding &batch, const fg_jpeg_tables *tables)
        : fg_cuda_encoding(batch), tables(tables), grey(shape.channels == 1), mcu_side(grey ? 8 : 16),
          mcu_columns(FG_CEIL_DIV(shape.width, mcu_side)),
          mcus(mcu_columns * FG_CEIL_DIV(shape.height, mcu_side)),
          group_mcus(grey ? group_blocks : group_blocks / colour_mcu_blocks),
          strip_mcus(parts_per_strip(shape, FG_CEIL_DIV(mcus, group_mcus)) * group_mcus),
          strips(FG_CEIL_DIV(mcus, strip_mcus)),
          strip_bytes(strip_mcus / group_mcus * group_blocks * FG_JPEG_MAX_BLOCK_BYTES + 4) {}

    __device__ Strip &strip(int index) const {
        return reinterpret_cast<Strip *>(work + blockIdx.x * work_bytes)[index];
    }
    __device__ uint8_t *codes(int index) const {
        return reinterpret_cast<uint8_t *>(&strip(strips)) + index * strip_bytes;
    }
    // Past the right and the bottom edge, the edge is repeated.
    __device__ const uint8_t *pixel(int y, int x) const {
        return pixels + blockIdx.x * fg_shape_size(shape) +
               (min(y, shape.height - 1) * shape.width + min(x, shape.width - 1)) * shape.channels;
    }
};
static_assert(group_blocks * FG_JPEG_MAX_BLOCK_BYTES % 4 == 0, "a strip's codes start on a word");

struct Corner {
    int y, x;
};

__device__ Corner corner_of(const Job &job, int mcu) {
    return {mcu / job.mcu_columns * job.mcu_side, mcu % job.mcu_columns * job.mcu_side};
}

// Makes colour sample `slot` of an MCU, and the four samples of brightness that it covers. libjpeg fills the
// rows below the image after halving the colour, so there the colour repeats the last two rows' mean.
__device__ void load_colour(const Job &job, Corner corner, int slot, Block *blocks) {
    const int y = slot / 8 * 2, x = slot % 8 * 2;
    const int top = min(corner.y + y, (job.shape.height - 1) & ~1);
    int brightness[4], cb = 0, cr = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint8_t *pixel = job.pixel(top + i / 2, corner.x + x + i % 2);
        const YCbCr sample = to_ycbcr(__ldg(pixel), __ldg(pixel + 1), __ldg(pixel + 2));
        brightness[i] = sample.y;
        cb += sample.cb;
        cr += sample.cr;
    }
    int16_t *to = &blocks[y / 8 * 2 + x / 8].values[y % 8 * 8 + x % 8];
#pragma unroll
    for (int i = 0; i < 4; i++)
        to[i / 2 * 8 + i % 2] = (top == corner.y + y ? brightness[i] : brightness[2 + i % 2]) - 128;
    const int bias = 1 + slot % 2; // means are rounded down and up in turn
    blocks[first_colour_block].values[slot] = (cb + bias) / 4 - 128;
    blocks[first_colour_block + 1].values[slot] = (cr + bias) / 4 - 128;
}

// MCUs past the image's last are made too, from its edge, and never coded.
__device__ void transform_group(const Job &job, int first_mcu, Block *blocks) {
    __syncwarp();
    if (job.grey) {
#pragma unroll 4
        for (int i = 0; i < group_blocks; i++) {
            const Corner corner = corner_of(job, first_mcu + i);
            for (int slot = lane_index(); slot < FG_JPEG_BLOCK_SAMPLES; slot += warp_size)
                blocks[i].values[slot] = __ldg(job.pixel(corner.y + slot / 8, corner.x + slot % 8)) - 128;
        }
    } else {
#pragma unroll
        for (int i = 0; i < group_blocks / colour_mcu_blocks * 2; i++)
            load_colour(job, corner_of(job, first_mcu + i / 2), i % 2 * warp_size + lane_index(),
                        blocks + i / 2 * colour_mcu_blocks);
    }
    __syncwarp();
    for (int i = lane_index(); i < 8 * group_blocks; i += warp_size)
        transform_8<1>(&blocks[i / 8].values[i % 8 * 8]);
    __syncwarp();
    for (int i = lane_index(); i < 8 * group_blocks; i += warp_size)
        transform_8<8>(&blocks[i / 8].values[i % 8]);
    __syncwarp();
}

struct CodeStore {
    uint32_t *words;

    __device__ void operator()(unsigned index, uint32_t word, bool) {
        words[index] = word;
    }
};

// The symbol says how many zeros came before and how many bits the level has. Those bits follow, inverted for
// a negative level. With the symbols for longer runs of zeros before it, that is at most 3 x 11 + 16 + 10
// bits.
__device__ Bits code_level(const fg_code *codes, unsigned zeros, int level) {
    const unsigned size = 32 - __clz(abs(level));
    const fg_code code = __ldg(&codes[zeros % 16 << 4 | size]);
    const unsigned level_bits = __funnelshift_l(__brev(level - (level < 0)), 0, size);
    Bits bits = {fg_code_bits(code) | level_bits << fg_code_length(code), fg_code_length(code) + size};
#pragma unroll 1
    for (; zeros >= 16; zeros -= 16) {
        Bits longer = bits_of(__ldg(&codes[sixteen_zeros]));
        longer.append(bits.value, bits.count);
        bits = longer;
    }
    return bits;
}

// Codes the blocks of one component: brightness, or one of the two colours.
class BlockCoder {
  public:
    __device__ BlockCoder(const fg_jpeg_tables &tables, const fg_jpeg_component &component)
        : component(component), slots{tables.zigzag[2 * lane_index()], tables.zigzag[2 * lane_index() + 1]},
          quantizers{Quantizer(component.steps[2 * lane_index()]),
                     Quantizer(component.steps[2 * lane_index() + 1])} {}

    // The first coefficient is coded as its difference from that of the block before. A block that lies
    // outside the image repeats that one and has no others. Without `writes`, the coefficient is only
    // remembered.
    __device__ void code(BitWriter<CodeStore> &writer, const Block &block, bool outside, bool writes) {
        const int lane = lane_index();
        int even = 0, odd = 0;
        if (!outside) {
            const int level = quantizers[0](block.values[slots[0]]);
            even = lane == 0 ? level - level_before : level;
            odd = quantizers[1](block.values[slots[1]]);
            level_before = level;
        }
        if (!writes)
            return;
        const bool has_even = even != 0 || lane == 0;
        const unsigned evens = __ballot_sync(whole_warp, has_even) & lower_lanes();
        const unsigned odds = __ballot_sync(whole_warp, odd != 0) & lower_lanes();
        const int zeros = 2 * lane - 1 - max(2 * (31 - __clz(evens)), 2 * (31 - __clz(odds)) + 1);
        Bits first, second = if_odd_is_zero;
        if (has_even)
            first = code_level(lane == 0 ? component.dc : component.ac, zeros, even);
        if (odd != 0)
            second = code_level(component.ac, has_even ? 0 : zeros + 1, odd);
        writer.put(first, second);
    }

  private:
    const fg_jpeg_component &component;
    int slots[2];
    Quantizer quantizers[2];
    Bits if_odd_is_zero = bits_of(lane_index() == warp_size - 1 ? component.ac[end_of_block] : 0);
    int level_before = 0;
};

// A strip starts with the group before its own, for the coefficients that its first blocks are compared with.
__device__ void code_strip(const Job &job) {
    __shared__ Block blocks[group_blocks];
    const fg_jpeg_tables &tables = *job.tables;
    const fg_jpeg_component &colour = tables.components[job.grey ? 0 : 1];
    BlockCoder y(tables, tables.components[0]), cb(tables, colour), cr(tables, colour);
    CodeStore store = {reinterpret_cast<uint32_t *>(job.codes(blockIdx.y))};
    BitWriter<CodeStore> writer(store, 0);
    const int begin = blockIdx.y * job.strip_mcus, end = min(begin + job.strip_mcus, job.mcus);
    for (int first = max(begin - job.group_mcus, 0); first < end; first += job.group_mcus) {
        transform_group(job, first, blocks);
        const Block *block = blocks;
        const bool writes = first >= begin;
        for (int mcu = first; mcu < min(first + job.group_mcus, end); mcu++) {
            const Corner corner = corner_of(job, mcu);
#pragma unroll 1
            for (int i = 0; i < (job.grey ? 1 : first_colour_block); i++)
                y.code(writer, *block++,
                       corner.y + i / 2 * 8 >= job.shape.height || corner.x + i % 2 * 8 >= job.shape.width,
                       writes);
            if (!job.grey) {
                cb.code(writer, *block++, false, writes);
                cr.code(writer, *block++, false, writes);
            }
        }
    }
    const unsigned bits = writer.finish();
    if (lane_index() == 0)
        job.strip(blockIdx.y).bits = bits;
}

__device__ unsigned sum_of_strips(const Job &job, int count, unsigned Strip::*field) {
    unsigned sum = 0;
    for (int strip = lane_index(); strip < count; strip += warp_size)
        sum += job.strip(strip).*field;
    return warp_sum(sum);
}

// A strip's bytes of the file. The last is filled up from the next strip, and at the file's end with ones.
class StripBytes {
  public:
    __device__ explicit StripBytes(const Job &job)
        : codes(job.codes(blockIdx.y)), bits(job.strip(blockIdx.y).bits),
          skipped_bits(-sum_of_strips(job, blockIdx.y, &Strip::bits) % 8) {
        if (const int next = blockIdx.y + 1; next < job.strips)
            following = *job.codes(next) | 0xff << min(job.strip(next).bits, 8u);
    }

    __device__ unsigned count() const {
        return (bits + 7 - skipped_bits) / 8;
    }

    __device__ unsigned operator[](unsigned index) const {
        const unsigned own_bits = min(bits - skipped_bits - 8 * index, 8u);
        const unsigned own = (codes[index] | codes[index + 1] << 8) >> skipped_bits & ((1 << own_bits) - 1);
        return __brev(own | following << own_bits) >> 24;
    }

  private:
    const uint8_t *codes;
    unsigned bits, skipped_bits, following = 0xff;
};

__device__ void measure_strip(const Job &job) {
    const StripBytes bytes(job);
    unsigned size = 0;
#pragma unroll 8
    for (unsigned i = lane_index(); i < bytes.count(); i += warp_size)
        size += bytes[i] == 0xff ? 2 : 1;
    size = warp_sum(size);
    if (lane_index() == 0)
        job.strip(blockIdx.y).bytes = size;
}

__device__ void write_frame(const Job &job) {
    const unsigned header_bytes = job.tables->header_bytes;
    const unsigned end = header_bytes + sum_of_strips(job, job.strips, &Strip::bytes);
    uint8_t *file = allocate_file(job, end + 2);
    if (!file)
        return;
#pragma unroll 4
    for (unsigned i = lane_index(); i < header_bytes; i += warp_size)
        file[i] = __ldg(&job.tables->header[i]);
    if (lane_index() < 2)
        file[end + lane_index()] = lane_index() == 0 ? 0xff : 0xd9; // the end of the image
}

__device__ void write_strip(const Job &job) {
    uint8_t *to = find_file(job);
    if (!to)
        return;
    to += job.tables->header_bytes + sum_of_strips(job, blockIdx.y, &Strip::bytes);
    const StripBytes bytes(job);
    for (unsigned i = lane_index(); i - lane_index() < bytes.count(); i += warp_size) {
        const unsigned byte = i < bytes.count() ? bytes[i] : 0;
        const unsigned stuffed = __ballot_sync(whole_warp, byte == 0xff);
        const unsigned slot = i + __popc(stuffed & lower_lanes());
        if (i < bytes.count())
            to[slot] = byte;
        if (byte == 0xff)
            to[slot + 1] = 0;
        to += __popc(stuffed);
    }
}

__global__ void __launch_bounds__(warp_size, 16) encode_jpeg(const Job job, int begin, int end) {
    if (begin <= code_phase)
        code_strip(job);
    __syncwarp();
    if (begin <= measure_phase && measure_phase < end)
        measure_strip(job);
    __syncwarp();
    if (begin <= allocate_phase && allocate_phase < end)
        write_frame(job);
    __syncwarp();
    if (write_phase < end)
        write_strip(job);
}

} // namespace

size_t fg_cuda_jpeg_work_bytes(fg_shape shape) {
    fg_cuda_encoding batch = {};
    batch.shape = shape;
    const Job job(batch, nullptr);
    return job.strips * (sizeof(Strip) + job.strip_bytes);
}

cudaError_t fg_cuda_prepare_jpeg() {
    return prepare_kernels(0, encode_jpeg);
}

cudaError_t fg_cuda_encode_jpeg(const fg_cuda_encoding *batch, const fg_jpeg_tables *tables,
                                cudaStream_t stream) {
    return launch_phases(encode_jpeg, Job(*batch, tables), phase_count, allocate_phase, stream);
}
