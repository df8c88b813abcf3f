/* The part of simd_body.h that applies a node's epilogue. */

/* exp(x) is power * (1 + rest). */
typedef struct {
    vector power, rest;
} exponential;

/* To about an ulp: x = n ln 2 + r, and Taylor's series for r. NaN stays NaN. */
INLINE exponential split_exponential(vector x) {
    x = smaller(splat(80), larger(splat(-80), x));
    vector rounder = splat(0x1.8p23f); /* adding it leaves n in the lowest bits */
    vector rounded = multiply_add(x, splat(1.44269504f), rounder);
    vector n = rounded - rounder;
    vector r = multiply_add(n, splat(2.12194440e-4f), multiply_add(n, splat(-0.693359375f), x));
    vector series = multiply_add(r, splat(1.0f / 5040), splat(1.0f / 720));
    series = multiply_add(r, series, splat(1.0f / 120));
    series = multiply_add(r, series, splat(1.0f / 24));
    series = multiply_add(r, series, splat(1.0f / 6));
    series = multiply_add(r, series, splat(0.5f));
    return (exponential){(vector)((((integers)rounded + 127) & 0xff) << 23), multiply_add(r * r, series, r)};
}

INLINE vector exp_minus_one(vector x) {
    exponential parts = split_exponential(x);
    return multiply_add(parts.power, parts.rest, parts.power - 1);
}

/* The standard normal distribution function, within 1e-7: formula 26.2.17 of Abramowitz and Stegun. */
INLINE vector normal_distribution(vector x) {
    integers negative = x < splat(0);
    vector t = 1 / multiply_add(larger(-x, x), splat(0.2316419f), splat(1));
    vector series = multiply_add(t, splat(1.330274429f), splat(-1.821255978f));
    series = multiply_add(t, series, splat(1.781477937f));
    series = multiply_add(t, series, splat(-0.356563782f));
    series = multiply_add(t, series, splat(0.319381530f));
    exponential density = split_exponential(x * x * -0.5f);
    vector tail = multiply_add(density.power, density.rest, density.power) * (0.398942280f * t) * series;
    return choose(negative, tail, 1 - tail);
}

/* An activation with no vector code of its own takes the shared formula. */
INLINE vector activate(fg_function activation, vector x) {
    integers negative = x < splat(0);
    switch (activation.kind) {
    case FG_FUNCTION_NONE:
        return x;
    case FG_FUNCTION_RELU:
        return choose(negative, splat(0), x);
    case FG_FUNCTION_LEAKY_RELU:
        return choose(negative, activation.a * x, x);
    case FG_FUNCTION_ELU:
        return activation.b * choose(negative, activation.a * exp_minus_one(x), x);
    case FG_FUNCTION_TANH:
        x = exp_minus_one(x + x);
        return x / (x + 2);
    case FG_FUNCTION_SIGMOID:
        return 1 / (exp_minus_one(-x) + 2);
    case FG_FUNCTION_SILU:
        return x / (exp_minus_one(-x) + 2);
    case FG_FUNCTION_GELU:
        return x * normal_distribution(x);
    case FG_FUNCTION_GELU_TANH: /* (1 + tanh(u)) / 2 is the sigmoid of 2 u */
        return x / (exp_minus_one(x * multiply_add(x * x, splat(-0.0713548163f), splat(-1.59576912f))) + 2);
    default:
        for (int lane = 0; lane < LANES; lane++)
            x[lane] = fg_activate(activation, x[lane]);
        return x;
    }
}

TARGET static void gate(fg_function activation, float *values, const float *gates, size_t count) {
    for (size_t i = 0; i < count; i += LANES)
        store(values + i, load(values + i) * activate(activation, load(gates + i)));
}

/* One pixel's operands, from its first channel on. Those that the node lacks are NULL. */
typedef struct {
    fg_epilogue epilogue;
    const float *values, *scale, *bias, *image_scale, *image_shift, *noise, *residual;
    float *out;
} pixel_operands;

INLINE vector load_lanes(const float *from, int count) {
    return count == LANES ? load(from) : load_first(from, count);
}

INLINE void finish_vector(const pixel_operands *pixel, fg_function activation, int channel, int count) {
    vector x = load_lanes(pixel->values + channel, count);
    if (pixel->scale)
        x *= load_lanes(pixel->scale + channel, count);
    if (pixel->bias)
        x += load_lanes(pixel->bias + channel, count);
    if (pixel->image_scale)
        x *= load_lanes(pixel->image_scale + channel, count);
    if (pixel->image_shift)
        x += load_lanes(pixel->image_shift + channel, count);
    if (pixel->noise)
        x += *pixel->noise;
    if (pixel->residual)
        x += load_lanes(pixel->residual + channel, count);
    x = pixel->epilogue.gain * activate(activation, x);
    x = smaller(splat(pixel->epilogue.high), larger(splat(pixel->epilogue.low), x));
    if (count == LANES)
        store(pixel->out + channel, x);
    else
        store_first(pixel->out + channel, x, count);
}

INLINE const float *channel_operand(const fg_cpu_call *call, fg_operand_slot slot, const fg_pixel_run *run) {
    return call->operands[slot] ? fg_call_operand(call, slot, run->image) + run->first_channel : NULL;
}

INLINE void finish_run(const fg_cpu_call *call, const fg_pixel_run *given, fg_function activation) {
    const fg_pixel_run run = *given; /* a copy that stores cannot alias */
    fg_shape shape = fg_node_epilogue_shape(call->node);
    pixel_operands pixel = {.epilogue = call->node->epilogue,
                            .values = run.values,
                            .scale = channel_operand(call, FG_OPERAND_SCALE, &run),
                            .bias = channel_operand(call, FG_OPERAND_BIAS, &run),
                            .image_scale = channel_operand(call, FG_OPERAND_IMAGE_SCALE, &run),
                            .image_shift = channel_operand(call, FG_OPERAND_IMAGE_SHIFT, &run)};
    const bool is_plain = pixel.bias && fg_node_is_plain(call->node);
    const float *noise = fg_call_operand(call, FG_OPERAND_NOISE, run.image);
    const float *residual = channel_operand(call, FG_OPERAND_RESIDUAL, &run);
    float *out = call->out + run.image * fg_shape_size(shape) + run.first_channel;
    for (int i = 0, x = run.x; i < run.pixels; i++, x += run.step, pixel.values += run.stride) {
        ptrdiff_t index = (ptrdiff_t)run.y * shape.width + x;
        ptrdiff_t residual_index = fg_residual_pixel(pixel.epilogue.residual_shift, shape.width, run.y, x);
        pixel.noise = noise ? noise + index : NULL;
        pixel.residual = residual ? residual + residual_index * shape.channels : NULL;
        pixel.out = out + index * shape.channels;
        int channel = 0;
        if (is_plain) /* the same result, without a test for each operand */
            for (; channel + LANES <= run.channels; channel += LANES)
                store(pixel.out + channel,
                      activate(activation, load(pixel.values + channel) + load(pixel.bias + channel)));
        for (; channel + LANES <= run.channels; channel += LANES)
            finish_vector(&pixel, activation, channel, LANES);
        if (channel < run.channels)
            finish_vector(&pixel, activation, channel, run.channels % LANES);
    }
}

/* The commonest activations get loops without the switch. */
TARGET static void finish(const fg_cpu_call *call, const fg_pixel_run *run) {
    fg_function activation = call->node->epilogue.activation;
    if (activation.kind == FG_FUNCTION_NONE)
        finish_run(call, run, (fg_function){FG_FUNCTION_NONE, 0, 0});
    else if (activation.kind == FG_FUNCTION_RELU)
        finish_run(call, run, (fg_function){FG_FUNCTION_RELU, 0, 0});
    else if (activation.kind == FG_FUNCTION_LEAKY_RELU)
        finish_run(call, run, (fg_function){FG_FUNCTION_LEAKY_RELU, activation.a, 0});
    else if (activation.kind == FG_FUNCTION_GELU)
        finish_run(call, run, (fg_function){FG_FUNCTION_GELU, 0, 0});
    else if (activation.kind == FG_FUNCTION_GELU_TANH)
        finish_run(call, run, (fg_function){FG_FUNCTION_GELU_TANH, 0, 0});
    else
        finish_run(call, run, activation);
}
