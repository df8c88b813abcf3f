/* The layers of PyTorch, for readers that build a network from its weights. A map is [C, H, W], and a
 * sequence is [tokens, C]. Weights have PyTorch's shapes. */
#ifndef FG_IMPORT_TRACE_LAYERS_H
#define FG_IMPORT_TRACE_LAYERS_H

#include "import/role.h"
#include "import/trace/tensor.h"

typedef struct {
    fg_tensor weight, bias;
    bool has_bias;
} fg_parameters;

static inline fg_shape fg_map_shape(const fg_tensor *map) {
    return (fg_shape){(int)map->shape.at[1], (int)map->shape.at[2], (int)map->shape.at[0]};
}

/* The map in a variable, which stores its channels last. */
fg_tensor fg_layer_variable(fg_tracer *tracer, int input, fg_shape shape);

/* The map of a LATENT or a NOISE, which store their channels first. */
fg_tensor fg_layer_source(fg_tracer *tracer, fg_op op, fg_shape shape);

/* Number `index` of a source, as a tensor without axes. */
fg_tensor fg_layer_number(fg_tracer *tracer, fg_op op, int index);

/* latent / scale + shift. An empty list is left out. */
fg_tensor fg_layer_unscale(fg_tracer *tracer, fg_tensor latent, const fg_latent_scaling *scaling);

/* Makes the map the graph's output, with its channels last. */
void fg_layer_output(fg_tracer *tracer, fg_tensor map);

fg_tensor fg_layer_to_sequence(fg_tracer *tracer, fg_tensor map);
fg_tensor fg_layer_to_map(fg_tracer *tracer, fg_tensor sequence, int height, int width);

fg_tensor fg_layer_linear(fg_tracer *tracer, fg_tensor sequence, fg_parameters parameters);

/* The padding is that of both axes. */
fg_tensor fg_layer_conv(fg_tracer *tracer, fg_tensor map, fg_parameters parameters, int stride,
                        int pad_before, int pad_after);

fg_tensor fg_layer_group_norm(fg_tracer *tracer, fg_tensor map, int groups, double epsilon,
                              fg_parameters parameters);

/* Of three sequences whose channels are the heads, one after another. So are those of the result. */
fg_tensor fg_layer_attention(fg_tracer *tracer, const fg_tensor query_key_value[3], int heads);

/* By a factor of 2: repeating each pixel, and averaging four. */
fg_tensor fg_layer_upsample(fg_tracer *tracer, fg_tensor map);
fg_tensor fg_layer_average_pool(fg_tracer *tracer, fg_tensor map);

/* The embedding of a number as [1, channels] (Vaswani et al. 2017, section 3.5): sines and cosines of it
 * times 10000^(-i / (channels / 2 - shift)). */
fg_tensor fg_layer_sinusoids(fg_tracer *tracer, fg_tensor number, int channels, double shift,
                             bool cosines_first);

#endif
