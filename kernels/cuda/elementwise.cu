// ELEMENTWISE and GATHER nodes whose operands come in runs of eight. A thread makes eight values, and so
// finds its positions once and moves 16 bytes at a time, in any format. A second kernel takes any other
// strides, such as those of a transposed image, one value at a time.
//
// Both have a form for chains, which walks the steps with its values in registers, and loads an operand in
// the step that reads it. All threads take the same branches.

#include "cuda/divisor.cuh"
#include "cuda/float_call.cuh"
#include "cuda/vectors.cuh"

namespace {

constexpr int operand_count = FG_CHAIN_MAIN_OPERANDS;
static_assert(FG_CHAIN_REGISTERS == 3, "`evaluate` chooses among three registers");

struct Problem {
    fg_elementwise_call call;
    uint8_t *flags;
    unsigned items;    // one for each thread
    Divisor by_groups; // of a pixel of the output
    Divisor by_size, by_sides[operand_count][FG_MAX_ACCESS_RANK], by_channels[FG_CHAIN_OPERANDS],
        by_out_channels;
};

// The slot whose access an operand is read through, or `operand_count` for a chain's single number.
__device__ __forceinline__ int access_slot(const fg_node &node, int slot) {
    return slot < operand_count ? slot : node.chain.shared_accesses[slot - operand_count];
}

// fg_access_position of some neighbouring indices at once, without a division.
template <int Count>
__device__ __forceinline__ void operand_positions(const Problem &p, int slot, unsigned image,
                                                  unsigned first_index, unsigned (&positions)[Count]) {
    const fg_vector_operand &in = p.call.in[slot];
    const int own = access_slot(p.call.node, slot);
    unsigned indices[Count];
    UNROLLED_FOR (int i = 0; i < Count; i++) {
        positions[i] = image * in.image_size + in.offset;
        indices[i] = first_index + i;
    }
#pragma unroll 1
    for (int axis = own < operand_count ? p.call.node.accesses[own].rank : 0; axis-- > 0;) {
        const fg_access &access = p.call.node.accesses[own];
        UNROLLED_FOR (int i = 0; i < Count; i++) {
            const unsigned rest = axis > 0 ? indices[i] / p.by_sides[own][axis] : 0;
            positions[i] += static_cast<int>(indices[i] - rest * access.sizes[axis]) * access.strides[axis];
            indices[i] = rest;
        }
    }
}

__device__ __forceinline__ unsigned operand_position(const Problem &p, int slot, unsigned image,
                                                     unsigned index) {
    unsigned position[1];
    operand_positions(p, slot, image, index, position);
    return position[0];
}

__device__ __forceinline__ float load_float(const Problem &p, int slot, unsigned position) {
    return __ldg(static_cast<const float *>(p.call.in[slot].map.data) + position);
}

__device__ __forceinline__ void load_scales(const fg_scales &scales, Divisor by_channels, unsigned position,
                                            Group &to) {
    load_floats(scales.scales + (position - position / by_channels * scales.channels), to);
}

__device__ __forceinline__ void load_operand(const Problem &p, int slot, unsigned image, unsigned index,
                                             Group &values) {
    const fg_vector_operand &in = p.call.in[slot];
    const int own = access_slot(p.call.node, slot),
              rank = own < operand_count ? p.call.node.accesses[own].rank : 0;
    const unsigned position = operand_position(p, slot, image, index);
    if (rank == 0 || p.call.node.accesses[own].strides[rank - 1] == 0) {
        const float value = load_float(p, slot, position);
        UNROLLED_FOR (float &each : values)
            each = value;
        return;
    }
    auto load_as = [&](auto vector) {
        vector.load(in.map, position);
        vector.unpack_to(in.map, values);
    };
    in.map.format == FG_SCHEME_HALF ? load_as(Vector<true>{}) : load_as(Vector<false>{});
    if (in.scales.scales) {
        Group scales;
        load_scales(in.scales, p.by_channels[slot], position, scales);
        UNROLLED_FOR (int c = 0; c < group_channels; c++)
            values[c] *= inverse_of_scale(scales[c]);
    }
}

__device__ __noinline__ float by_formula(fg_function function, float x, float y, float z) {
    return fg_apply(function, x, y, z);
}

// Leaves the results in the first source.
template <int Count>
__device__ __forceinline__ void apply_function(const fg_function &function,
                                               float (&in)[FG_STEP_SOURCES][Count]) {
    auto combine = [&](auto formula) {
        UNROLLED_FOR (int c = 0; c < Count; c++)
            in[0][c] = formula(in[0][c], in[1][c], in[2][c]);
    };
    const fg_function_kind kind = function.kind;
    if (kind == FG_FUNCTION_ADD || kind == FG_FUNCTION_SUB) {
        combine([&](float x, float y, float) { return x + (kind == FG_FUNCTION_ADD ? y : -y); });
    } else if (kind == FG_FUNCTION_MUL) {
        combine([](float x, float y, float) { return x * y; });
    } else if (kind == FG_FUNCTION_GEGLU || kind == FG_FUNCTION_GEGLU_TANH) {
        const Gelu gelu(kind == FG_FUNCTION_GEGLU ? FG_FUNCTION_GELU : FG_FUNCTION_GELU_TANH);
        combine([&](float x, float y, float) { return x * gelu(y); });
    } else if (kind == FG_FUNCTION_SWIGLU) {
        combine([](float x, float y, float) { return x * silu(y); });
    } else if (kind != FG_FUNCTION_NONE) {
        // A case with its function known compiles to that function's formula alone.
#define INLINE_CASE(name)                                                                                    \
    case FG_FUNCTION_##name:                                                                                 \
        return combine([&](float x, float y, float z) {                                                      \
            return fg_apply({FG_FUNCTION_##name, function.a, function.b}, x, y, z);                          \
        })
        switch (kind) {
            INLINE_CASE(RELU);
            INLINE_CASE(LEAKY_RELU);
            INLINE_CASE(CLIP);
            INLINE_CASE(NEG);
            INLINE_CASE(ABS);
            INLINE_CASE(SQUARE);
            INLINE_CASE(MAX);
            INLINE_CASE(MIN);
            INLINE_CASE(LESS);
            INLINE_CASE(GREATER);
            INLINE_CASE(WHERE);
            INLINE_CASE(DIV);
            INLINE_CASE(EXP);
            INLINE_CASE(TANH);
            INLINE_CASE(SIGMOID);
            INLINE_CASE(SILU);
        default:
            combine([&](float x, float y, float z) { return by_formula(function, x, y, z); });
        }
    }
}

// Leaves the node's results in in[0]. load(slot, values) reads an operand.
template <bool IsChain, int Count, typename Load>
__device__ __forceinline__ void evaluate(const fg_node &node, Load load,
                                         float (&in)[FG_STEP_SOURCES][Count]) {
    if constexpr (!IsChain) {
        UNROLLED_FOR (int slot = 0; slot < operand_count; slot++)
            if (node.operands[slot].value)
                load(slot, in[slot]);
        if (node.op != FG_OP_GATHER)
            apply_function(node.function, in);
    } else {
        float registers[FG_CHAIN_REGISTERS][Count] = {};
#pragma unroll 1
        for (int i = 0; i < node.chain.length; i++) {
            const fg_chain_step &step = node.chain.steps[i];
            UNROLLED_FOR (int k = 0; k < FG_STEP_SOURCES; k++) {
                const int from = step.from[k];
                if (fg_source_is_operand(from)) {
                    load(from, in[k]);
                } else if (fg_source_is_register(from)) {
                    UNROLLED_FOR (int c = 0; c < Count; c++)
                        in[k][c] = from == FG_SOURCE_REGISTER       ? registers[0][c]
                                   : from == FG_SOURCE_REGISTER + 1 ? registers[1][c]
                                                                    : registers[2][c];
                } else {
                    const float number = fg_chain_number(&node.chain, from);
                    UNROLLED_FOR (float &each : in[k])
                        each = number;
                }
            }
            apply_function(fg_chain_function(&node.chain, &step), in);
            UNROLLED_FOR (int r = 0; r < FG_CHAIN_REGISTERS; r++)
                UNROLLED_FOR (int c = 0; c < Count; c++)
                    registers[r][c] = step.to == r ? in[0][c] : registers[r][c];
        }
    }
}

template <bool IsChain>
__global__ __launch_bounds__(item_threads, IsChain ? 3 : 4) void elementwise(const GRID_CONSTANT Problem p) {
    if (item_index() >= p.items)
        return;
    const fg_node &node = p.call.node;
    const unsigned first = item_index() * group_channels, image = first / p.by_size,
                   index = first - image * fg_shape_size(node.out);
    Group in[FG_STEP_SOURCES] = {};
    evaluate<IsChain>(
        node, [&](int slot, Group &values) { load_operand(p, slot, image, index, values); }, in);
    if (p.call.out.scales.scales) {
        load_scales(p.call.out.scales, p.by_out_channels, first, in[1]);
        UNROLLED_FOR (int c = 0; c < group_channels; c++)
            in[0][c] *= in[1][c];
    }
    Peak peak;
    store_vector(p.call.out.map, first, true, in[0], peak);
    if (peak.exceeds(p.call.out.map.format))
        p.flags[image] = 1;
}

// A thread makes one float, or in a scheme the eight channels of a group, with zeros for the padding.
template <int Count, bool IsChain>
__global__ void strided(const GRID_CONSTANT Problem p) {
    if (item_index() >= p.items)
        return;
    const fg_node &node = p.call.node;
    const fg_vector_operand &out = p.call.out;
    const unsigned pixel = item_index() / p.by_groups, channel = item_index() * Count - pixel * out.map.pitch;
    const unsigned first = Count == 1 ? item_index() : pixel * out.scales.channels + channel,
                   image = first / p.by_size, index = first - image * fg_shape_size(node.out);
    auto is_real = [&](int c) { return Count == 1 || channel + c < out.scales.channels; };
    float in[FG_STEP_SOURCES][Count] = {};
    evaluate<IsChain>(
        node,
        [&](int slot, float(&values)[Count]) {
            unsigned positions[Count];
            operand_positions(p, slot, image, index, positions);
            UNROLLED_FOR (int c = 0; c < Count; c++)
                values[c] = is_real(c) ? load_float(p, slot, positions[c]) : 0;
        },
        in);
    if constexpr (Count == 1) {
        static_cast<float *>(out.map.data)[first] = in[0][0];
    } else {
        UNROLLED_FOR (int c = 0; c < Count; c++)
            in[0][c] = is_real(c) ? in[0][c] * __ldg(out.scales.scales + channel + c) : 0;
        Peak peak;
        store_vector(out.map, item_index() * Count, true, in[0], peak);
        if (peak.exceeds(out.map.format))
            p.flags[pixel * out.scales.channels / p.by_size] = 1;
    }
}

Problem problem_of(const fg_elementwise_call *call, fg_launch launch) {
    const size_t size = fg_shape_size(call->node.out);
    Problem p = {};
    p.call = *call;
    p.flags = launch.flags;
    p.items = launch.count * size;
    p.by_groups = Divisor::of(FG_MAX(call->out.map.pitch / group_channels, 1));
    p.by_size = Divisor::of(size);
    for (int slot = 0; slot < operand_count; slot++)
        for (int axis = 0; call->node.operands[slot].value && axis < call->node.accesses[slot].rank; axis++)
            p.by_sides[slot][axis] = Divisor::of(call->node.accesses[slot].sizes[axis]);
    for (int slot = 0; slot < FG_CHAIN_OPERANDS && call->node.operands[slot].value; slot++)
        p.by_channels[slot] = Divisor::of(FG_MAX(call->in[slot].scales.channels, 1));
    p.by_out_channels = Divisor::of(FG_MAX(call->out.scales.channels, 1));
    return p;
}

} // namespace

cudaError_t fg_cuda_elementwise(const fg_elementwise_call *call, fg_launch launch) {
    Problem p = problem_of(call, launch);
    p.items /= group_channels;
    return launch_kernel(fg_node_is_chain(&call->node) ? elementwise<true> : elementwise<false>,
                         item_blocks(p.items), item_threads, 0, launch.stream, p);
}

cudaError_t fg_cuda_strided(const fg_elementwise_call *call, fg_launch launch) {
    Problem p = problem_of(call, launch);
    const bool in_scheme = fg_is_scheme(call->out.map.format);
    if (in_scheme)
        p.items = p.items / call->out.scales.channels * (call->out.map.pitch / group_channels);
    const auto kernel = fg_node_is_chain(&call->node)
                            ? (in_scheme ? strided<group_channels, true> : strided<1, true>)
                            : (in_scheme ? strided<group_channels, false> : strided<1, false>);
    return launch_kernel(kernel, item_blocks(p.items), item_threads, 0, launch.stream, p);
}
