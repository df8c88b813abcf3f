// PNG files with the bytes of src/codecs/png.c: one IDAT chunk that holds one deflate block.
//
// 1. A strip's warp filters its rows into working memory, and counts their symbols.
// 2. An image's warp builds the Huffman code. The counts then tell at which bit each strip starts and how
//    large the file is, so it allocates the file and writes what lies around the compressed data.
// 3. A strip's warp writes its codes. It adds its first and last word, which it shares with its neighbours,
//    and its part of the CRC by atomic XOR.
//
// A lane takes one 8-byte word of filtered data at a time. A strip starts at the word that holds the filter
// type of its first row. That byte is not zero, so no run of zeros crosses from one strip into the next.

#include "cuda/crc32.cuh"
#include "cuda/huffman.cuh"
#include "cuda/png_filter.cuh"

namespace {

enum Phase {
    filter_phase,
    plan_phase,
    write_phase,
    phase_count
};

constexpr unsigned adler_modulus = 65521;
constexpr unsigned data_start = FG_CUDA_PNG_HEADER_BYTES + 8; // after the chunk's length and type
constexpr unsigned trailer_bytes = 16;                        // the chunk's CRC, and the IEND chunk
constexpr uint32_t idat = 0x54414449;                         // "IDAT", little-endian
constexpr unsigned stream_start_bits = 16 + 1 + FG_DEFLATE_BLOCK_START_BITS;
static_assert(padded_symbols == FG_DEFLATE_SYMBOLS + FG_DEFLATE_DISTANCES,
              "the distances fill the spare lanes");

// An image's working memory is a Plan, its Strips, and its filtered data.
struct alignas(8) Plan {
    fg_code codes[padded_symbols], length_codes[warp_size];
    uint32_t adler;
    unsigned data_end; // in bytes of the file
};

struct alignas(8) Strip {
    unsigned counts[padded_symbols];
    unsigned byte_sum, weighted_sum; // for Adler-32
    unsigned first_bit;              // in the file
};

struct Job : fg_cuda_encoding {
    const uint8_t *header;
    unsigned stride, filtered_bytes; // of a row with its filter type, and of all rows
    int strip_rows, strips;

    Job(const fg_cuda_encoding &batch, const uint8_t *header)
        : fg_cuda_encoding(batch), header(header), stride(shape.width * shape.channels + 1),
          filtered_bytes(stride * shape.height), strip_rows(parts_per_strip(shape, shape.height)),
          strips(FG_CEIL_DIV(shape.height, strip_rows)) {}

    __device__ Plan &plan() const {
        return *reinterpret_cast<Plan *>(work + blockIdx.x * work_bytes);
    }
    __device__ Strip &strip(int index) const {
        return reinterpret_cast<Strip *>(&plan() + 1)[index];
    }
    __device__ uint64_t *filtered() const {
        return reinterpret_cast<uint64_t *>(&strip(strips));
    }
    __device__ unsigned first_word(int index) const {
        return index < strips ? index * strip_rows * stride / word_bytes
                              : FG_CEIL_DIV(filtered_bytes, word_bytes);
    }
};

__device__ unsigned byte_of(uint64_t word, unsigned index) {
    return __byte_perm(word >> index / 4 * 32, 0, 0x4440 + index % 4);
}

// Calls `visit(word, literals, run)` on every lane for each 32 words of the strip. The word's first
// `literals` bytes are written as they are. A run's length in bytes is given to its last word, and is 0
// elsewhere.
template <typename Visit>
__device__ void visit_words(const Job &job, Visit visit) {
    constexpr unsigned max_run_words = FG_DEFLATE_MAX_RUN / word_bytes;
    const unsigned begin = job.first_word(blockIdx.y), end = job.first_word(blockIdx.y + 1),
                   lane = lane_index();
    const unsigned whole_end = min(end, job.filtered_bytes / word_bytes);
    const auto load = [&](unsigned index) { return index < end ? job.filtered()[index] : 0; };
    uint64_t next_word = load(begin + lane);
    unsigned zero_before = 0, run_words_before = 0;
    for (unsigned index = begin + lane; index - lane < end; index += warp_size) {
        const uint64_t word = next_word;
        next_word = load(index + warp_size);
        const unsigned zero = __ballot_sync(whole_warp, word == 0 && index < whole_end);
        const unsigned ends_in_zero = __ballot_sync(whole_warp, byte_of(word, word_bytes - 1) == 0);
        const unsigned in_run = zero & (ends_in_zero << 1 | zero_before);
        zero_before = ends_in_zero >> (warp_size - 1);

        unsigned run_words = 0, run = 0;
        if (in_run) {
            const unsigned next_zero =
                __ballot_sync(whole_warp, next_word == 0 && index + warp_size < whole_end);
            const bool goes_on = __funnelshift_r(zero, next_zero, 1) >> lane & 1;
            run_words = __clz(~(in_run << (warp_size - 1 - lane)));
            run_words += run_words == lane + 1 ? run_words_before : 0;
            if (run_words > 0 && (!goes_on || run_words % max_run_words == 0))
                run = ((run_words - 1) % max_run_words + 1) * word_bytes;
        }
        run_words_before = __shfl_sync(whole_warp, run_words, warp_size - 1);
        const bool is_literal = index < end && run_words == 0;
        visit(word, is_literal ? min(word_bytes, job.filtered_bytes - index * word_bytes) : 0, run);
    }
}

__device__ void filter_strip(const Job &job) {
    const uint8_t *image = job.pixels + blockIdx.x * fg_shape_size(job.shape);
    const unsigned end = job.first_word(blockIdx.y + 1);
    uint64_t byte_sum = 0, weighted_sum = 0; // a byte's weight is its distance from the end
    for (unsigned index = job.first_word(blockIdx.y) + lane_index(); index < end; index += warp_size) {
        const uint64_t word = job.filtered()[index] = filter_word(job.shape, image, index * word_bytes);
        unsigned sum = 0, moment = 0;
        for (unsigned i = word_bytes; i-- > 0;) {
            moment += sum;
            sum += byte_of(word, i);
        }
        byte_sum += sum;
        weighted_sum += static_cast<uint64_t>(job.filtered_bytes - index * word_bytes) * sum - moment;
    }
    const unsigned sums[] = {warp_sum<unsigned>(byte_sum % adler_modulus),
                             warp_sum<unsigned>(weighted_sum % adler_modulus)};
    if (lane_index() == 0) {
        job.strip(blockIdx.y).byte_sum = sums[0];
        job.strip(blockIdx.y).weighted_sum = sums[1];
    }
}

__device__ void count_symbols(const Job &job) {
    __shared__ unsigned counts[padded_symbols + 1]; // the last counts the other bytes, which saves branches
    for (int i = lane_index(); i < padded_symbols; i += warp_size)
        counts[i] = i == FG_DEFLATE_END_OF_BLOCK && blockIdx.y + 1 == job.strips;
    __syncwarp();
    visit_words(job, [&](uint64_t word, unsigned literals, unsigned run) {
        for (unsigned i = 0; i < word_bytes; i++)
            atomicAdd(&counts[i < literals ? byte_of(word, i) : padded_symbols], 1);
        if (run)
            atomicAdd(&counts[fg_deflate_run_symbol(run)], 1);
    });
    __syncwarp();
    for (int i = lane_index(); i < padded_symbols; i += warp_size)
        job.strip(blockIdx.y).counts[i] = counts[i];
}

// Stores both codes in the plan, and returns the bits that the stream takes before its first symbol.
__device__ unsigned plan_codes(const Job &job, fg_code (&codes)[symbols_per_lane]) {
    const int lane = lane_index();
    unsigned counts[symbols_per_lane] = {};
#pragma unroll 4
    for (int strip = 0; strip < job.strips; strip++)
        for (int i = 0; i < symbols_per_lane; i++)
            counts[i] += job.strip(strip).counts[i * warp_size + lane];
    unsigned uses[] = {build_code(counts, FG_DEFLATE_MAX_CODE_BITS, codes)};

    // The spare lanes were counted as unused symbols. In the header they are the distances, of one bit each.
    uses[0] += lane == 0 ? -FG_DEFLATE_DISTANCES : lane == 1 ? FG_DEFLATE_DISTANCES : 0;
    for (int i = 0; i < symbols_per_lane; i++)
        job.plan().codes[i * warp_size + lane] =
            i * warp_size + lane < FG_DEFLATE_SYMBOLS ? codes[i] : fg_code_of(0, 1);
    fg_code length_code[1];
    build_code(uses, FG_DEFLATE_MAX_LENGTH_CODE_BITS, length_code);
    job.plan().length_codes[lane] = length_code[0];
    return stream_start_bits + 3 * FG_DEFLATE_LENGTH_SYMBOLS +
           warp_sum(uses[0] * fg_code_length(length_code[0]));
}

// Gives each strip its first bit, and returns the bit after the last. The first strip also writes the header.
__device__ unsigned place_strips(const Job &job) {
    fg_code codes[symbols_per_lane];
    const unsigned header_bits = plan_codes(job, codes);

    // A lane's last symbol is the block's end or a run. A run's code is followed by its extra bits, of which
    // every four symbols from 265 on have one more, and by the distance's bit.
    static_assert(FG_DEFLATE_END_OF_BLOCK == padded_symbols - warp_size);
    const unsigned bits_after_last_code = lane_index() == 0 ? 0 : max(lane_index() - 5, 0) / 4 + 1;
    unsigned position = 8 * data_start + header_bits;
#pragma unroll 4
    for (int strip = 0; strip < job.strips; strip++) {
        const unsigned *counts = job.strip(strip).counts + lane_index();
        unsigned bits = counts[FG_DEFLATE_END_OF_BLOCK] * bits_after_last_code;
        for (int i = 0; i < symbols_per_lane; i++)
            bits += counts[i * warp_size] * fg_code_length(codes[i]);
        if (lane_index() == 0)
            job.strip(strip).first_bit = strip == 0 ? 8 * data_start : position;
        position += warp_sum(bits);
    }
    return position;
}

__device__ uint32_t join_adler(const Job &job) {
    unsigned byte_sum = 0, weighted_sum = 0;
    for (int strip = lane_index(); strip < job.strips; strip += warp_size) {
        byte_sum += job.strip(strip).byte_sum;
        weighted_sum += job.strip(strip).weighted_sum;
    }
    return (job.filtered_bytes + warp_sum(weighted_sum)) % adler_modulus << 16 |
           (1 + warp_sum(byte_sum)) % adler_modulus;
}

__device__ uint32_t swap_bytes(uint32_t value) {
    return __byte_perm(value, 0, 0x0123);
}

__device__ void put_little(uint8_t *to, uint32_t value) {
    for (int i = 0; i < 4; i++)
        to[i] = value >> 8 * i;
}

__device__ void plan_file(const Job &job) {
    const unsigned data_end = FG_CEIL_DIV(place_strips(job), 8) + sizeof(Plan::adler);
    const uint32_t adler = join_adler(job);
    uint8_t *file = allocate_file(job, data_end + trailer_bytes);
    if (!file)
        return;
    for (int strip = lane_index(); strip <= job.strips; strip += warp_size)
        reinterpret_cast<uint32_t *>(
            file)[strip < job.strips ? job.strip(strip).first_bit / 32 : data_end / 4] = 0;
    __syncwarp();
    for (int i = lane_index(); i < FG_CUDA_PNG_HEADER_BYTES; i += warp_size)
        file[i] = job.header[i];

    // The CRC starts as that of data that is all zero. A CRC-32 inverts its first 32 bits and its result.
    const uint32_t crc = ~crc32::shift(~idat, data_end - data_start + 4);
    if (lane_index() == 0) {
        job.plan().adler = adler;
        job.plan().data_end = data_end;
        put_little(file + data_start - 8, swap_bytes(data_end - data_start));
        put_little(file + data_start - 4, idat);
        put_little(file + data_end, swap_bytes(crc));
        put_little(file + data_end + 4, 0);
        put_little(file + data_end + 8, 0x444e4549);  // "IEND"
        put_little(file + data_end + 12, 0x826042ae); // its CRC
    }
}

struct StripStore {
    uint32_t *words;
    crc32::Remainder remainder;

    __device__ void operator()(unsigned index, uint32_t word, bool is_partial) {
        if (index == 0 || is_partial)
            atomicXor(&words[index], word);
        else
            words[index] = word;
        remainder.add(word);
    }
};

__device__ Bits on_first_lane(Bits bits) {
    return lane_index() == 0 ? bits : Bits{};
}

__device__ void put_header(BitWriter<StripStore> &writer, const Plan &plan) {
    const int lane = lane_index();
    const uint64_t start = FG_ZLIB_HEADER | (1 | static_cast<uint64_t>(FG_DEFLATE_BLOCK_START) << 1) << 16;
    writer.put(on_first_lane({start, stream_start_bits}),
               lane < FG_DEFLATE_LENGTH_SYMBOLS
                   ? Bits{fg_code_length(plan.length_codes[fg_deflate_length_order(lane)]), 3}
                   : Bits{});
    Bits lengths;
    static_assert(symbols_per_lane * FG_DEFLATE_MAX_LENGTH_CODE_BITS <= 64, "a lane's lengths fit one Bits");
    for (int i = 0; i < symbols_per_lane; i++) {
        const fg_code code = plan.length_codes[fg_code_length(plan.codes[lane * symbols_per_lane + i])];
        lengths.append(fg_code_bits(code), fg_code_length(code));
    }
    writer.put(lengths);
}

__device__ void put_symbols(BitWriter<StripStore> &writer, const Job &job) {
    __shared__ fg_code codes[padded_symbols];
    for (int i = lane_index(); i < padded_symbols; i += warp_size)
        codes[i] = job.plan().codes[i];
    __syncwarp();
    visit_words(job, [&](uint64_t word, unsigned literals, unsigned run) {
        Bits halves[2];
#pragma unroll
        for (unsigned i = 0; i < word_bytes; i += 2) {
            const Bits first = bits_of(i < literals ? codes[byte_of(word, i)] : 0);
            const Bits second = bits_of(i + 1 < literals ? codes[byte_of(word, i + 1)] : 0);
            const uint32_t both = first.value | second.value << first.count;
            halves[i / 4].append(both, first.count + second.count);
        }
        if (run) {
            const unsigned extra = fg_deflate_run_extra_bits(run);
            halves[0] = bits_of(codes[fg_deflate_run_symbol(run)]);
            halves[0].append((run - 3) & ((1 << extra) - 1), extra + 1);
        }
        writer.put(halves[0], halves[1]);
    });
}

__device__ void write_strip(const Job &job) {
    uint32_t *file = reinterpret_cast<uint32_t *>(find_file(job));
    if (!file)
        return;
    const Plan &plan = job.plan();
    const unsigned first_bit = job.strip(blockIdx.y).first_bit;
    StripStore store = {file + first_bit / 32, {}};
    BitWriter<StripStore> writer(store, first_bit % 32);
    if (blockIdx.y == 0)
        put_header(writer, plan);
    put_symbols(writer, job);
    if (blockIdx.y + 1 == job.strips) {
        writer.put(on_first_lane(bits_of(plan.codes[FG_DEFLATE_END_OF_BLOCK])));
        writer.put(on_first_lane({0, writer.bits_to_end_of_byte()}),
                   on_first_lane({swap_bytes(plan.adler), 32}));
    }

    // The CRC's own factor x^32 is the four bytes of the last word, from whose start the distance is taken.
    const unsigned last_word = (writer.finish() - 1) / 32;
    const uint32_t crc = crc32::shift(store.remainder.of_all_lanes(last_word),
                                      plan.data_end - 4 * (first_bit / 32 + last_word));
    const uint64_t placed = static_cast<uint64_t>(swap_bytes(crc)) << plan.data_end % 4 * 8;
    if (lane_index() == 0) {
        atomicXor(&file[plan.data_end / 4], static_cast<uint32_t>(placed));
        atomicXor(&file[plan.data_end / 4 + 1], static_cast<uint32_t>(placed >> 32));
    }
}

__global__ void __launch_bounds__(warp_size, 16) encode_png(const Job job, int begin, int end) {
    if (begin <= filter_phase) {
        filter_strip(job);
        count_symbols(job);
    }
    __syncwarp();
    if (begin <= plan_phase && plan_phase < end)
        plan_file(job);
    __syncwarp();
    if (write_phase < end)
        write_strip(job);
}

} // namespace

size_t fg_cuda_png_work_bytes(fg_shape shape) {
    fg_cuda_encoding batch = {};
    batch.shape = shape;
    const Job job(batch, nullptr);
    return sizeof(Plan) + job.strips * sizeof(Strip) + FG_ROUND_UP(job.filtered_bytes, word_bytes);
}

cudaError_t fg_cuda_prepare_png() {
    return prepare_kernels(0, encode_png);
}

cudaError_t fg_cuda_encode_png(const fg_cuda_encoding *batch, const uint8_t *header, cudaStream_t stream) {
    return launch_phases(encode_png, Job(*batch, header), phase_count, plan_phase, stream);
}
