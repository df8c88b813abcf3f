// ELEMENTWISE and GATHER nodes whose operands come in runs of eight. A thread makes eight values, and so
// finds its positions once and moves 16 bytes at a time, in any format. A second kernel takes any other
// strides, such as those of a transposed image, one value at a time.

#include "cuda/divisor.cuh"
#include "cuda/float_call.cuh"
#include "cuda/vectors.cuh"

namespace {

constexpr int operand_count = FG_OPERAND_C + 1;

struct Problem {
    fg_elementwise_call call;
    uint8_t *flags;
    unsigned items;    // one for each thread
    Divisor by_groups; // of a pixel of the output
    Divisor by_size, by_sides[operand_count][FG_MAX_ACCESS_RANK], by_channels[operand_count + 1];
};

// fg_access_position, without a division.
__device__ __forceinline__ int position_of(const fg_access &access, const Divisor *by_sides, unsigned index) {
    int position = 0;
#pragma unroll 1
    for (int axis = access.rank - 1; axis > 0; axis--) {
        const unsigned rest = index / by_sides[axis];
        position += static_cast<int>(index - rest * access.sizes[axis]) * access.strides[axis];
        index = rest;
    }
    return access.rank > 0 ? position + static_cast<int>(index) * access.strides[0] : 0;
}

__device__ __forceinline__ void load_scales(const fg_scales &scales, Divisor by_channels, unsigned position,
                                            Group &to) {
    load_floats(scales.scales + (position - position / by_channels * scales.channels), to);
}

__device__ __forceinline__ void load_operand(const Problem &p, int slot, unsigned image, unsigned index,
                                             Group &values) {
    const fg_vector_operand &in = p.call.in[slot];
    const fg_access &access = p.call.node.accesses[slot];
    const unsigned position =
        image * in.image_size + in.offset + position_of(access, p.by_sides[slot], index);
    if (access.rank == 0 || access.strides[access.rank - 1] == 0) {
        const float value = __ldg(static_cast<const float *>(in.map.data) + position);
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

__global__ __launch_bounds__(item_threads, 4) void elementwise(const GRID_CONSTANT Problem p) {
    if (item_index() >= p.items)
        return;
    const fg_node &node = p.call.node;
    const unsigned first = item_index() * group_channels, image = first / p.by_size;
    Group in[operand_count] = {};
    UNROLLED_FOR (int slot = 0; slot < operand_count; slot++)
        if (node.operands[slot].value)
            load_operand(p, slot, image, first - image * fg_shape_size(node.out), in[slot]);

    auto combine = [&](auto function) {
        UNROLLED_FOR (int c = 0; c < group_channels; c++)
            in[0][c] = function(in[0][c], in[1][c], in[2][c]);
    };
    const fg_function_kind kind = node.op == FG_OP_GATHER ? FG_FUNCTION_NONE : node.function.kind;
    const Gelu gelu(kind == FG_FUNCTION_GEGLU ? FG_FUNCTION_GELU : FG_FUNCTION_GELU_TANH);
    if (kind == FG_FUNCTION_ADD || kind == FG_FUNCTION_SUB)
        combine([&](float x, float y, float) { return x + (kind == FG_FUNCTION_ADD ? y : -y); });
    else if (kind == FG_FUNCTION_MUL)
        combine([](float x, float y, float) { return x * y; });
    else if (kind == FG_FUNCTION_GEGLU || kind == FG_FUNCTION_GEGLU_TANH)
        combine([&](float x, float y, float) { return x * gelu(y); });
    else if (kind == FG_FUNCTION_SWIGLU)
        combine([](float x, float y, float) { return x * silu(y); });
    else if (kind != FG_FUNCTION_NONE)
        combine([&](float x, float y, float z) { return by_formula(node.function, x, y, z); });

    if (p.call.out.scales.scales) {
        load_scales(p.call.out.scales, p.by_channels[operand_count], first, in[1]);
        combine([](float x, float scale, float) { return x * scale; });
    }
    Peak peak;
    store_vector(p.call.out.map, first, true, in[0], peak);
    if (peak.exceeds(p.call.out.map.format))
        p.flags[image] = 1;
}

// A thread makes one float, or in a scheme the eight channels of a group, with zeros for the padding.
template <int Count>
__global__ void strided(const GRID_CONSTANT Problem p) {
    if (item_index() >= p.items)
        return;
    const fg_node &node = p.call.node;
    const fg_vector_operand &out = p.call.out;
    const unsigned pixel = item_index() / p.by_groups, channel = item_index() * Count - pixel * out.map.pitch;
    const unsigned first = Count == 1 ? item_index() : pixel * out.scales.channels + channel,
                   image = first / p.by_size;
    float values[Count];
    UNROLLED_FOR (int c = 0; c < Count; c++) {
        const bool real = Count == 1 || channel + c < out.scales.channels;
        auto operand = [&](int slot) {
            const fg_vector_operand &in = p.call.in[slot];
            const unsigned index = first + c - image * fg_shape_size(node.out);
            return real && node.operands[slot].value
                       ? __ldg(static_cast<const float *>(in.map.data) +
                               (image * in.image_size + in.offset +
                                position_of(node.accesses[slot], p.by_sides[slot], index)))
                       : 0;
        };
        values[c] = operand(FG_OPERAND_A);
        if (real && node.op != FG_OP_GATHER)
            values[c] = by_formula(node.function, values[c], operand(FG_OPERAND_B), operand(FG_OPERAND_C));
    }
    if constexpr (Count == 1) {
        static_cast<float *>(out.map.data)[first] = values[0];
    } else {
        UNROLLED_FOR (int c = 0; c < Count; c++)
            values[c] *= channel + c < out.scales.channels ? __ldg(out.scales.scales + channel + c) : 0;
        Peak peak;
        store_vector(out.map, item_index() * Count, true, values, peak);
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
    for (int slot = 0; slot < operand_count; slot++) {
        for (int axis = 0; call->node.operands[slot].value && axis < call->node.accesses[slot].rank; axis++)
            p.by_sides[slot][axis] = Divisor::of(call->node.accesses[slot].sizes[axis]);
        p.by_channels[slot] = Divisor::of(FG_MAX(call->in[slot].scales.channels, 1));
    }
    p.by_channels[operand_count] = Divisor::of(FG_MAX(call->out.scales.channels, 1));
    return p;
}

} // namespace

cudaError_t fg_cuda_elementwise(const fg_elementwise_call *call, fg_launch launch) {
    Problem p = problem_of(call, launch);
    p.items /= group_channels;
    return launch_kernel(elementwise, item_blocks(p.items), item_threads, 0, launch.stream, p);
}

cudaError_t fg_cuda_strided(const fg_elementwise_call *call, fg_launch launch) {
    Problem p = problem_of(call, launch);
    const bool in_scheme = fg_is_scheme(call->out.map.format);
    if (in_scheme)
        p.items = p.items / call->out.scales.channels * (call->out.map.pitch / group_channels);
    return launch_kernel(in_scheme ? strided<group_channels> : strided<1>, item_blocks(p.items), item_threads,
                         0, launch.stream, p);
}
