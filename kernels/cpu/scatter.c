#include "cpu/scatter.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    BAND_PIXELS = 512,     /* pixels that meet one block of weights: enough to pay for fetching it */
    BAND_SUMS = 1 << 18,   /* floats of sums at a time, unless a slice of MIN_SLICE_SPANS has more */
    MIN_SLICE_SPANS = 4,   /* a slice is at least this many kernels high, so that its margin costs little */
    MAX_SUMS = 1 << 30,    /* offsets into the sums are 32 bits */
    MAX_MARGIN_FACTOR = 8, /* beyond this, most of the work would land in the margin */
    HUGE_PAGE = 2 << 20,
};

float *fg_allocate_lines(size_t count) {
    size_t bytes = (count + FG_LINE) * sizeof(float);
    size_t alignment = bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : FG_LINE * sizeof(float);
    bytes = FG_ROUND_UP(bytes, alignment);
    float *lines = aligned_alloc(alignment, bytes);
    if (!lines)
        return NULL;
    if (alignment == HUGE_PAGE)
        (void)madvise(lines, bytes, MADV_HUGEPAGE); /* only advice: fewer faults and TLB misses if taken */
    return memset(lines, 0, bytes);
}

static int span(fg_window window) {
    return (window.kernel - 1) * window.dilation + 1;
}

static fg_conv as_transposed(fg_conv conv) {
    if (!conv.transposed) {
        conv.y.pad = span(conv.y) - 1 - conv.y.pad;
        conv.x.pad = span(conv.x) - 1 - conv.x.pad;
    }
    conv.transposed = true;
    return conv;
}

/* Positions along one axis that hold both every tap and the whole output. */
static size_t sums_side(fg_window window, int in_size, int out_size) {
    int end = FG_MAX((in_size - 1) * window.stride + span(window), window.pad + out_size);
    return (size_t)(end - FG_MIN(window.pad, 0));
}

const char *fg_scatter_declines(const fg_conv *conv) {
    if (conv->groups != 1)
        return "the scatter kernels take no groups";
    if (!conv->transposed && (conv->y.stride != 1 || conv->x.stride != 1))
        return "the scatter kernels take convolutions of stride 1 only";
    fg_conv as = as_transposed(*conv);
    double sums = (double)sums_side(as.y, as.in.height, as.out.height) *
                  (double)sums_side(as.x, as.in.width, as.out.width) * as.out.channels;
    if (sums > MAX_SUMS || sums > FG_MAX(MAX_MARGIN_FACTOR * (double)fg_shape_size(as.out), BAND_SUMS))
        return "most taps fall outside the output";
    return NULL;
}

/* A line's position in the kernel: the first tap of its run, and its first float within the run. */
typedef struct {
    int tap_y, tap_x;
    size_t start;
} line_position;

static line_position position_of_line(const fg_scatter *scatter, size_t line) {
    int tap = (int)(line / (size_t)scatter->run_lines) * scatter->run_taps;
    int width = scatter->conv.x.kernel;
    return (line_position){tap / width, tap % width, line % (size_t)scatter->run_lines * FG_LINE};
}

/* Widens `range` to the inputs that reach the output through any of the taps `first` to `last`. */
static void include_taps(fg_interval *range, fg_window window, int in_size, int out_size, int first,
                         int last) {
    int lowest = window.pad - last * window.dilation;
    int beyond = window.pad - first * window.dilation + out_size;
    range->first = FG_MIN(range->first, FG_CEIL_DIV(FG_MAX(lowest, 0), window.stride));
    range->end = FG_MAX(range->end, FG_MIN(in_size, FG_CEIL_DIV(FG_MAX(beyond, 0), window.stride)));
}

static fg_panel lay_out_panel(const fg_scatter *scatter, size_t first_line, int lines) {
    const fg_conv *conv = &scatter->conv;
    size_t channels = (size_t)conv->out.channels;
    fg_panel panel = {.tap_rows = {position_of_line(scatter, first_line).tap_y, 0},
                      .columns = {conv->in.width, 0},
                      .lines = lines};
    for (int i = 0; i < lines; i++) {
        line_position position = position_of_line(scatter, first_line + (size_t)i);
        panel.offsets[i] =
            (uint32_t)((size_t)(position.tap_y * conv->y.dilation) * scatter->sums_row +
                       (size_t)(position.tap_x * conv->x.dilation) * channels + position.start);
        int last = FG_MIN((int)((position.start + FG_LINE - 1) / channels), scatter->run_taps - 1);
        panel.tap_rows.end = position.tap_y + 1;
        include_taps(&panel.columns, conv->x, conv->in.width, conv->out.width,
                     position.tap_x + (int)(position.start / channels), position.tap_x + last);
    }
    return panel;
}

static size_t sums_position(const fg_scatter *scatter, int y, int x) {
    return (size_t)FG_MAX(y, 0) * scatter->sums_row +
           (size_t)FG_MAX(x, 0) * (size_t)scatter->conv.out.channels;
}

static size_t output_row(const fg_scatter *scatter) {
    return (size_t)scatter->conv.out.width * (size_t)scatter->conv.out.channels;
}

bool fg_scatter_create(fg_scatter *scatter, const fg_conv *conv, bool sparse) {
    fg_conv as = as_transposed(*conv);
    size_t channels = (size_t)as.out.channels;
    *scatter = (fg_scatter){.conv = as, .flipped = !conv->transposed, .sparse = sparse};
    scatter->run_taps = as.x.dilation == 1 ? as.x.kernel : 1;
    scatter->run_lines = (int)FG_CEIL_DIV((size_t)scatter->run_taps * channels, FG_LINE);
    scatter->sums_row = sums_side(as.x, as.in.width, as.out.width) * channels;
    scatter->slice_rows =
        FG_MIN(FG_MAX((int)(BAND_SUMS / scatter->sums_row), MIN_SLICE_SPANS * span(as.y)), as.out.height);

    size_t lines = (size_t)(as.y.kernel * as.x.kernel / scatter->run_taps) * (size_t)scatter->run_lines;
    scatter->panel_count = FG_CEIL_DIV(lines, FG_PANEL_LINES);
    scatter->panels = malloc(scatter->panel_count * sizeof(fg_panel));
    scatter->weights = fg_allocate_lines(lines * FG_LINE * (size_t)as.in.channels);
    scatter->bias = fg_allocate_lines(output_row(scatter));
    if (!scatter->panels || !scatter->weights || !scatter->bias)
        return false;
    for (size_t first = 0; first < lines; first += FG_PANEL_LINES)
        scatter->panels[first / FG_PANEL_LINES] =
            lay_out_panel(scatter, first, (int)FG_MIN(lines - first, (size_t)FG_PANEL_LINES));
    return true;
}

void fg_scatter_free(fg_scatter *scatter) {
    free(scatter->panels);
    free(scatter->weights);
    free(scatter->bias);
}

static float *panel_weights(const fg_scatter *scatter, size_t panel) {
    return scatter->weights + panel * FG_PANEL_LINES * FG_LINE * (size_t)scatter->conv.in.channels;
}

/* Copies one line for every input channel, a tap at a time. Lanes past the end of the run stay zero. */
static void pack_line(const fg_scatter *scatter, const float *weights, size_t line, float *to,
                      size_t stride) {
    const fg_conv *conv = &scatter->conv;
    size_t inputs = (size_t)conv->in.channels;
    size_t outputs = (size_t)conv->out.channels;
    line_position position = position_of_line(scatter, line);
    size_t end = FG_MIN(position.start + FG_LINE, (size_t)scatter->run_taps * outputs);
    for (size_t at = position.start, count = 0; at < end; at += count) {
        count = FG_MIN(end - at, outputs - at % outputs);
        size_t tap = (size_t)(position.tap_y * conv->x.kernel + position.tap_x) + at / outputs;
        if (scatter->flipped)
            tap = (size_t)(conv->y.kernel * conv->x.kernel - 1) - tap;
        for (size_t c = 0; c < inputs; c++)
            memcpy(to + c * stride + (at - position.start),
                   weights + (tap * inputs + c) * outputs + at % outputs, count * sizeof(float));
    }
}

void fg_scatter_pack(const fg_scatter *scatter, const float *weights, const float *bias, int threads) {
#pragma omp parallel for num_threads(threads)
    for (size_t panel = 0; panel < scatter->panel_count; panel++) {
        size_t lines = (size_t)scatter->panels[panel].lines;
        for (size_t i = 0; i < lines; i++)
            pack_line(scatter, weights, panel * FG_PANEL_LINES + i,
                      panel_weights(scatter, panel) + i * FG_LINE, lines * FG_LINE);
    }
    for (size_t i = 0; bias && i < output_row(scatter); i++)
        scatter->bias[i] = bias[i % (size_t)scatter->conv.out.channels];
}

static size_t input_pixels(const fg_scatter *scatter) {
    return (size_t)scatter->conv.in.height * (size_t)scatter->conv.in.width;
}

static size_t channel_blocks(const fg_scatter *scatter) {
    return FG_CEIL_DIV((size_t)scatter->conv.in.channels, FG_BLOCK_CHANNELS);
}

/* Floats of sums for one image, with a spare line. */
static size_t sums_size(const fg_scatter *scatter, size_t rows) {
    return FG_ROUND_UP(rows * scatter->sums_row, FG_LINE) + FG_LINE;
}

/* A slice's margins are each less than a kernel high. */
static size_t max_sums_size(const fg_scatter *scatter) {
    return sums_size(scatter, (size_t)scatter->slice_rows + 2 * (size_t)(span(scatter->conv.y) - 1));
}

/* From the first of `rows` input rows in the first image to the last of them in the last. */
static size_t spanned_pixels(const fg_scatter *scatter, size_t count, int rows) {
    return (count - 1) * input_pixels(scatter) + (size_t)rows * (size_t)scatter->conv.in.width;
}

/* The scratch memory holds a slice's sums, and for each input pixel its masks and a site. */
size_t fg_scatter_scratch_size(const fg_scatter *scatter, size_t count) {
    fg_window y = scatter->conv.y;
    size_t pixels = spanned_pixels(scatter, count, FG_CEIL_DIV(scatter->slice_rows + span(y) - 1, y.stride));
    size_t pixel_bytes = channel_blocks(scatter) * sizeof(uint64_t) + sizeof(fg_site);
    return count * max_sums_size(scatter) + pixels * pixel_bytes / sizeof(float);
}

size_t fg_scatter_best_count(const fg_scatter *scatter) {
    const fg_conv *conv = &scatter->conv;
    size_t sums = sums_size(scatter, sums_side(conv->y, conv->in.height, conv->out.height));
    return FG_MAX(FG_MIN(BAND_PIXELS / input_pixels(scatter), BAND_SUMS / sums), 1);
}

/* Some rows of the output of a call's images, as a convolution of only the input rows that reach them. */
typedef struct {
    const fg_scatter *scatter;
    const fg_cpu_call *call;
    fg_interval outputs, inputs;
    fg_window y;      /* from the first of `inputs` to the first of `outputs` */
    size_t sums_size; /* of one image */
    size_t pixels;    /* spanned by the inputs */
    uint64_t *masks;
    fg_site *sites;
} slice;

static slice lay_out_slice(const fg_scatter *scatter, const fg_cpu_call *call, fg_interval outputs) {
    const fg_conv *conv = &scatter->conv;
    int height = outputs.end - outputs.first;
    slice part = {
        .scatter = scatter, .call = call, .outputs = outputs, .inputs = {conv->in.height, 0}, .y = conv->y};
    part.y.pad += outputs.first;
    include_taps(&part.inputs, part.y, conv->in.height, height, 0, conv->y.kernel - 1);
    int inputs = part.inputs.end - part.inputs.first;
    part.y.pad = inputs > 0 ? part.y.pad - part.inputs.first * conv->y.stride : 0;
    part.sums_size = sums_size(scatter, sums_side(part.y, inputs, height));
    part.pixels = spanned_pixels(scatter, call->count, inputs);
    part.masks = (uint64_t *)(call->scratch + call->count * max_sums_size(scatter));
    part.sites = (fg_site *)(part.masks + part.pixels * channel_blocks(scatter));
    return part;
}

/* The order of the sites within an image fixes the order of additions, so it depends on the layer alone.
 * `rows` count from the slice's first input. */
static size_t list_sites(const slice *part, fg_interval rows, fg_interval columns) {
    const fg_scatter *scatter = part->scatter;
    const fg_conv *conv = &scatter->conv;
    size_t origin = sums_position(scatter, -part->y.pad, -conv->x.pad);
    size_t step_y = (size_t)conv->y.stride * scatter->sums_row;
    size_t step_x = (size_t)conv->x.stride * (size_t)conv->out.channels;
    /* A load that straddles a recent store waits for it. Keep such pixels apart. */
    int gap =
        step_x % FG_LINE ? (int)FG_MIN(FG_CEIL_DIV((size_t)scatter->run_lines * FG_LINE, step_x), 16) : 1;
    fg_site *site = part->sites;
    for (size_t image = 0; image < part->call->count; image++)
        for (int y = rows.first; y < rows.end; y++) {
            size_t pixel = (image * (size_t)conv->in.height + (size_t)y) * (size_t)conv->in.width;
            size_t target = image * part->sums_size + origin + (size_t)y * step_y;
            for (int phase = 0; phase < gap; phase++)
                for (int x = columns.first + phase; x < columns.end; x += gap)
                    *site++ =
                        (fg_site){(uint32_t)(pixel + (size_t)x), (uint32_t)(target + (size_t)x * step_x)};
        }
    return (size_t)(site - part->sites);
}

static void multiply_band(const slice *part, fg_interval band, const float *in) {
    const fg_scatter *scatter = part->scatter;
    int channels = scatter->conv.in.channels, inputs = part->inputs.end - part->inputs.first;
    fg_block block = {.sites = part->sites, .pixel_stride = (size_t)channels, .sums = part->call->scratch};
    for (size_t i = 0; i < scatter->panel_count; i++) {
        const fg_panel *panel = &scatter->panels[i];
        fg_interval rows = {inputs, 0};
        include_taps(&rows, part->y, inputs, part->outputs.end - part->outputs.first, panel->tap_rows.first,
                     panel->tap_rows.end - 1);
        rows = (fg_interval){FG_MAX(band.first, rows.first), FG_MIN(band.end, rows.end)};
        block.site_count = list_sites(part, rows, panel->columns);
        block.lines = panel->lines;
        block.offsets = panel->offsets;
        for (int first = 0; first < channels; first += FG_BLOCK_CHANNELS) {
            block.in = in + first;
            block.masks =
                scatter->sparse ? part->masks + (size_t)first / FG_BLOCK_CHANNELS * part->pixels : NULL;
            block.weights = panel_weights(scatter, i) + (size_t)first * (size_t)panel->lines * FG_LINE;
            block.channels = FG_MIN(channels - first, FG_BLOCK_CHANNELS);
            part->call->simd->multiply(&block);
        }
    }
}

/* If the epilogue is only a bias and an activation, a whole row counts as one pixel, so that images of three
 * channels fill the vectors. */
static void finish_slice(const slice *part) {
    const fg_scatter *scatter = part->scatter;
    fg_cpu_call call = *part->call;
    fg_node node = *call.node;
    node.out = scatter->conv.out;
    call.node = &node;
    if (fg_node_is_plain(&node)) {
        node.out = (fg_shape){node.out.height, 1, (int)output_row(scatter)};
        call.operands[FG_OPERAND_BIAS] = scatter->bias;
    }
    const float *sums = call.scratch + sums_position(scatter, part->y.pad, scatter->conv.x.pad);
    for (size_t image = 0; image < call.count; image++)
        for (int y = part->outputs.first; y < part->outputs.end; y++) {
            const float *row =
                sums + image * part->sums_size + (size_t)(y - part->outputs.first) * scatter->sums_row;
            fg_finish_row(&call, image, y, row);
        }
}

/* Bands start at the same rows of the image in every slice, which keeps the order of additions. */
static void run_slice(const slice *part) {
    const fg_conv *conv = &part->scatter->conv;
    const fg_cpu_call *call = part->call;
    const float *in =
        call->operands[FG_OPERAND_A] + (ptrdiff_t)part->inputs.first * conv->in.width * conv->in.channels;
    if (part->scatter->sparse)
        call->simd->find_nonzeros(in, part->pixels, (size_t)conv->in.channels, part->masks);
    memset(call->scratch, 0, call->count * part->sums_size * sizeof(float));
    int band_rows = FG_MAX(BAND_PIXELS / conv->in.width, 1);
    for (int y = -(part->inputs.first % band_rows); y < part->inputs.end - part->inputs.first; y += band_rows)
        multiply_band(part, (fg_interval){y, y + band_rows}, in);
    finish_slice(part);
}

void fg_scatter_run(const fg_scatter *scatter, const fg_cpu_call *call) {
    fg_index_range rows = fg_call_part(call, (size_t)scatter->conv.out.height);
    for (int y = (int)rows.first; y < (int)rows.end; y += scatter->slice_rows) {
        slice part =
            lay_out_slice(scatter, call, (fg_interval){y, FG_MIN(y + scatter->slice_rows, (int)rows.end)});
        run_slice(&part);
    }
}
