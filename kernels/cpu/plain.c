#include "cpu/plain.h"

#include <string.h>

typedef float real;
typedef const float *source;
#define load(operand, index) ((operand)[index])
#include "shared/element.h"

enum {
    RUN = 256, /* elements of an elementwise node at once */
};

/* One image's operands, each from its offset on. */
typedef const float *image_operands[FG_OPERAND_COUNT];

float fg_activate(fg_function activation, float x) {
    return fg_apply(activation, x, 0, 0);
}

static void read_run(const fg_access *access, const float *from, unsigned first, unsigned count,
                     float *restrict to) {
    unsigned length = access->rank ? (unsigned)access->sizes[access->rank - 1] : 1;
    ptrdiff_t stride = access->rank ? access->strides[access->rank - 1] : 0;
    for (unsigned done = 0, part; done < count; done += part) {
        const float *row = from + fg_access_position(access, first + done);
        part = FG_MIN(count - done, length - (first + done) % length);
        float *next = to + done;
        if (stride == 1)
            memcpy(next, row, part * sizeof *next);
        else if (stride == 0)
            for (size_t i = 0; i < part; i++)
                next[i] = *row;
        else
            for (size_t i = 0; i < part; i++)
                next[i] = row[(ptrdiff_t)i * stride];
    }
}

/* With the function known in each loop, the compiler can vectorise it. */
#define FUNCTION_LOOP(name, text, arithmetic)                                                                \
    case FG_FUNCTION_##name:                                                                                 \
        for (size_t i = 0; i < count; i++)                                                                   \
            out[i] = fg_apply((fg_function){FG_FUNCTION_##name, function.a, function.b}, x[i], y[i], z[i]);  \
        break;

__attribute__((flatten)) static void apply_formula(fg_function function, const float *x, const float *y,
                                                   const float *z, size_t count, float *restrict out) {
    switch (function.kind) { FG_FUNCTIONS(FUNCTION_LOOP) }
}

/* The activation of a gated unit's second operand; NONE for any other function. */
static fg_function_kind gate_of(fg_function_kind kind) {
    return kind == FG_FUNCTION_GEGLU        ? FG_FUNCTION_GELU
           : kind == FG_FUNCTION_GEGLU_TANH ? FG_FUNCTION_GELU_TANH
           : kind == FG_FUNCTION_SWIGLU     ? FG_FUNCTION_SILU
                                            : FG_FUNCTION_NONE;
}

static void fill_run(float *run, float value) {
    for (int i = 0; i < RUN; i++)
        run[i] = value;
}

/* Each array holds RUN values, so that whole vectors may pass `count`. */
static void apply_run(const fg_simd *simd, fg_function function, const float *const in[FG_STEP_SOURCES],
                      size_t count, float *out) {
    fg_function gate = {.kind = gate_of(function.kind)};
    if (gate.kind != FG_FUNCTION_NONE) {
        simd->gate(gate, memcpy(out, in[0], RUN * sizeof *out), in[1], count);
    } else if (fg_is_activation(function.kind)) {
        fill_run(out, 1);
        simd->gate(function, out, in[0], count);
    } else {
        apply_formula(function, in[0], in[1], in[2], count, out);
    }
}

static void elementwise(const fg_cpu_call *call, const image_operands operands, fg_index_range elements,
                        float *out) {
    const fg_node *node = call->node;
    const fg_chain *chain = &node->chain;
    float runs[FG_SOURCE_ZERO + 1][RUN], spare_run[RUN];
    float *sources[FG_SOURCE_ZERO + 1], *spare = spare_run;
    for (int i = 0; i <= FG_SOURCE_ZERO; i++) {
        bool is_single = fg_source_is_operand(i) && node->operands[i].value && !fg_operand_access(node, i);
        fill_run(sources[i] = runs[i], is_single ? *operands[i] : fg_chain_number(chain, i));
    }
    for (unsigned first = (unsigned)elements.first; first < elements.end; first += RUN) {
        unsigned count = FG_MIN((unsigned)elements.end - first, (unsigned)RUN);
        for (int slot = 0; slot < FG_CHAIN_OPERANDS; slot++)
            if (node->operands[slot].value && fg_operand_access(node, slot))
                read_run(fg_operand_access(node, slot), operands[slot], first, count, sources[slot]);
        float *result = spare;
        if (!fg_node_is_chain(node))
            apply_run(call->simd, node->function, (const float *[]){sources[0], sources[1], sources[2]},
                      count, result);
        /* A step may read the register that it writes, so it writes the spare run, which takes its place. */
        for (const fg_chain_step *step = chain->steps; step < chain->steps + chain->length; step++) {
            const float *in[] = {sources[step->from[0]], sources[step->from[1]], sources[step->from[2]]};
            result = spare;
            apply_run(call->simd, fg_chain_function(chain, step), in, count, result);
            spare = sources[FG_SOURCE_REGISTER + step->to];
            sources[FG_SOURCE_REGISTER + step->to] = result;
        }
        memcpy(out + first, result, count * sizeof *out);
    }
}

static void concatenate(const fg_node *node, const image_operands operands, fg_index_range elements,
                        float *out) {
    size_t a_run = (size_t)node->concat.a_run, b_run = (size_t)node->concat.b_run;
    for (size_t at = elements.first, count; at < elements.end; at += count) {
        size_t pair = at / (a_run + b_run), within = at % (a_run + b_run);
        bool is_a = within < a_run;
        const float *from = is_a ? operands[FG_OPERAND_A] + pair * a_run + within
                                 : operands[FG_OPERAND_B] + pair * b_run + (within - a_run);
        count = FG_MIN((is_a ? a_run : a_run + b_run) - within, elements.end - at);
        memcpy(out + at, from, count * sizeof *out);
    }
}

static void softmax(const fg_cpu_call *call, const float *in, float *out) {
    size_t length = (size_t)call->node->run.length;
    fg_index_range runs = fg_call_part(call, fg_shape_size(call->node->out) / length);
    for (size_t run = runs.first; run < runs.end; run++) {
        call->simd->softmax(memcpy(call->scratch, in + run * length, length * sizeof *in), length, 1);
        memcpy(out + run * length, call->scratch, length * sizeof *out);
    }
}

static void add_tap(const fg_conv *conv, const float *weights, const float *in, float *restrict out) {
    int inputs = conv->in.channels / conv->groups;
    int outputs = conv->out.channels / conv->groups;
    if (inputs == 1 && outputs == 1) { /* depthwise: the loop over groups is the one to vectorise */
        for (int k = 0; k < conv->groups; k++)
            out[k] += in[k] * weights[k];
        return;
    }
    for (int c = 0; c < inputs; c++, weights += conv->out.channels)
        for (int group = 0; group < conv->groups; group++) {
            float value = in[group * inputs + c];
            for (int k = group * outputs; value != 0 && k < (group + 1) * outputs; k++)
                out[k] += value * weights[k];
        }
}

static void convolve_pixel(const fg_conv *conv, const image_operands operands, int y, int x, float *out) {
    for (int tap_y = 0; tap_y < conv->y.kernel; tap_y++) {
        int in_y = fg_window_source(conv->transposed, conv->y, conv->in.height, y, tap_y);
        for (int tap_x = 0; in_y >= 0 && tap_x < conv->x.kernel; tap_x++) {
            int in_x = fg_window_source(conv->transposed, conv->x, conv->in.width, x, tap_x);
            if (in_x >= 0)
                add_tap(conv,
                        operands[FG_OPERAND_B] +
                            (size_t)(tap_y * conv->x.kernel + tap_x) * fg_conv_tap_size(conv),
                        operands[FG_OPERAND_A] +
                            (ptrdiff_t)(in_y * conv->in.width + in_x) * conv->in.channels,
                        out);
        }
    }
}

/* Returns a row of the output as it is before the epilogue. */
static const float *make_row(const fg_node *node, const image_operands operands, int y, float *row) {
    fg_conv conv = fg_node_conv(node);
    unsigned size = (unsigned)(conv.out.width * conv.out.channels);
    if (node->op == FG_OP_AFFINE)
        return operands[FG_OPERAND_A] + (size_t)y * size;
    for (unsigned i = 0; i < size; i++)
        row[i] = fg_node_has_weights(node) ? 0 : fg_element(node, operands, (unsigned)y * size + i);
    for (int x = 0; fg_node_has_weights(node) && x < conv.out.width; x++)
        convolve_pixel(&conv, operands, y, x, row + (ptrdiff_t)x * conv.out.channels);
    return row;
}

size_t fg_plain_scratch_size(const fg_node *node) {
    if (node->op == FG_OP_SOFTMAX)
        return (size_t)node->run.length;
    fg_shape out = fg_node_epilogue_shape(node);
    return fg_node_has_epilogue(node) && node->op != FG_OP_AFFINE ? (size_t)out.width * (size_t)out.channels
                                                                  : 0;
}

static void run_image(const fg_cpu_call *call, size_t image) {
    const fg_node *node = call->node;
    image_operands operands;
    for (fg_operand_slot slot = 0; slot < FG_OPERAND_COUNT; slot++)
        operands[slot] = fg_call_operand(call, slot, image);
    float *out = call->out + image * fg_shape_size(node->out);
    fg_index_range elements = fg_call_part(call, fg_shape_size(node->out));
    fg_index_range rows = fg_call_part(call, (size_t)fg_node_epilogue_shape(node).height);
    if (fg_node_has_epilogue(node))
        for (int y = (int)rows.first; y < (int)rows.end; y++)
            fg_finish_row(call, image, y, make_row(node, operands, y, call->scratch));
    else if (node->op == FG_OP_GATHER)
        read_run(&node->accesses[FG_OPERAND_A], operands[FG_OPERAND_A], (unsigned)elements.first,
                 (unsigned)(elements.end - elements.first), out + elements.first);
    else if (node->op == FG_OP_ELEMENTWISE)
        elementwise(call, operands, elements, out);
    else if (node->op == FG_OP_CONCAT)
        concatenate(node, operands, elements, out);
    else if (node->op == FG_OP_SOFTMAX)
        softmax(call, operands[FG_OPERAND_A], out);
    else
        for (size_t i = elements.first; i < elements.end; i++)
            out[i] = fg_element(node, operands, (unsigned)i);
}

void fg_plain_run(const fg_cpu_call *call) {
    for (size_t image = 0; image < call->count; image++)
        run_image(call, image);
}
