/* Finds attention, softmax(scale Q K + mask) V, and takes in the scales and copies around it. */
#include "graph/passes/formula.h"
#include "graph/passes/passes.h"

enum {
    MATRIX_AXES = 3,         /* head, row, column */
    MAX_MASK_SIZE = 1 << 26, /* of a constant one whose rows are looked at */
};

/* A score that is replaced by this or less gets a probability of 0, as it does when this is added to it. */
static const double masking_score = -1e9;

/* `matrices` reads a value whose elements are, in order, those of `inner`. Makes it read them where `inner`
 * does. False if that is no walk of three axes, because a step carries from one digit of `inner` into
 * another. */
static bool read_through(fg_view *matrices, fg_view inner) {
    fg_view result = {inner.start, matrices->access};
    const int *sizes = matrices->access.sizes, *strides = matrices->access.strides;
    int64_t unit = 1;
    for (int digit = inner.access.rank; digit-- > 0; unit *= inner.access.sizes[digit]) {
        int64_t highest = matrices->start.offset / unit % inner.access.sizes[digit];
        for (int axis = 0; axis < MATRIX_AXES; axis++) {
            if (strides[axis] < 0)
                return false;
            highest += (sizes[axis] - 1) * (strides[axis] / unit % inner.access.sizes[digit]);
        }
        if (highest >= inner.access.sizes[digit])
            return false;
    }
    result.start.offset += fg_access_position(&inner.access, (unsigned)matrices->start.offset);
    for (int axis = 0; axis < MATRIX_AXES; axis++)
        result.access.strides[axis] = fg_access_position(&inner.access, (unsigned)strides[axis]);
    *matrices = result;
    return true;
}

static const fg_node *producer_of(const fg_builder *builder, fg_view view) {
    return fg_value_producer(&builder->graph, view.start.value);
}

/* Follows matrices back to where they lie before any copies. With `scale`, also before any multiplications by
 * numbers, by which it is then multiplied. */
static fg_view at_source(const fg_builder *builder, fg_view matrices, double *scale) {
    for (const fg_node *node; (node = producer_of(builder, matrices));) {
        fg_view source = fg_view_of(node, FG_OPERAND_A);
        double factor = 1;
        if ((node->op != FG_OP_GATHER && !(scale && fg_node_scales(builder, node, &source, &factor))) ||
            !read_through(&matrices, source))
            break;
        if (scale)
            *scale *= factor;
    }
    return matrices;
}

/* Whether the view reads whole matrices of this shape that are stored row by row, or their transposes. */
static bool reads_matrices(fg_view view, fg_shape stored, bool transposed) {
    int sizes[MATRIX_AXES] = {stored.height, stored.width, stored.channels};
    int strides[MATRIX_AXES] = {stored.width * stored.channels, stored.channels, 1};
    for (int axis = 0; axis < MATRIX_AXES; axis++) {
        int own = transposed && axis > 0 ? MATRIX_AXES - axis : axis;
        if (view.access.sizes[axis] != sizes[own] ||
            (sizes[own] > 1 && view.access.strides[axis] != strides[own]))
            return false;
    }
    return view.start.offset == 0;
}

static fg_view transposed(fg_view matrices) {
    const int *sizes = matrices.access.sizes, *strides = matrices.access.strides;
    return (fg_view){matrices.start,
                     {MATRIX_AXES, {sizes[0], sizes[2], sizes[1]}, {strides[0], strides[2], strides[1]}}};
}

/* PyTorch's exporter writes Where(IsNaN(p), 0, p), so that a query whose keys are all masked gives zeros.
 * Makes the view read p, if the node that it reads is that. */
static bool skip_nan_guard(const fg_builder *builder, fg_view *probabilities) {
    const fg_node *choice = producer_of(builder, *probabilities);
    if (!choice || choice->op != FG_OP_ELEMENTWISE || choice->function.kind != FG_FUNCTION_WHERE)
        return false;
    const fg_node *test = fg_view_function(builder, fg_view_of(choice, FG_OPERAND_A), FG_FUNCTION_IS_NAN);
    fg_view guarded = fg_view_of(choice, FG_OPERAND_C);
    double replacement = 0;
    return test && fg_view_equal(fg_view_of(test, FG_OPERAND_A), guarded) &&
           fg_view_number(builder, fg_view_of(choice, FG_OPERAND_B), &replacement) && replacement == 0 &&
           read_through(probabilities, guarded);
}

/* Whether the mask is a constant that leaves every query a key. */
static bool leaves_keys(const fg_builder *builder, fg_view mask) {
    const fg_access *access = &mask.access;
    int heads = access->strides[0] ? access->sizes[0] : 1,
        queries = access->strides[1] ? access->sizes[1] : 1;
    if (!fg_value_is_constant(&builder->graph, mask.start.value) ||
        (double)heads * queries * access->sizes[2] > MAX_MASK_SIZE)
        return false;
    fg_array values = fg_builder_array(builder, mask.start);
    for (int row = 0; row < heads * queries; row++) {
        int key = 0;
        while (key < access->sizes[2] &&
               !(fg_array_at(values, fg_matrix_position(access, row / queries, row % queries, key)) >
                 masking_score))
            key++;
        if (key == access->sizes[2])
            return false;
    }
    return true;
}

/* PyTorch's masked_fill with a constant condition, as a mask to add. Makes `scores` read what was filled. */
static bool take_fill(fg_builder *builder, fg_node choice, fg_view *scores, fg_view *mask) {
    double fill = 0;
    bool fills_if_true = fg_view_number(builder, fg_view_of(&choice, FG_OPERAND_B), &fill);
    if (!fills_if_true)
        fg_view_number(builder, fg_view_of(&choice, FG_OPERAND_C), &fill);
    int condition = choice.operands[FG_OPERAND_A].value, size = builder->graph.values[condition].size;
    if (!(fill <= masking_score) || !fg_value_is_constant(&builder->graph, condition) ||
        !read_through(mask, fg_view_of(&choice, FG_OPERAND_A)))
        return false;
    float *added = fg_builder_add_floats(builder, (size_t)size, &mask->start.value);
    fg_array truths = fg_builder_array(builder, (fg_operand){condition, 0});
    for (int i = 0; added && i < size; i++)
        added[i] = (fg_array_at(truths, i) != 0) == fills_if_true ? -INFINITY : 0;
    return added && leaves_keys(builder, *mask) &&
           read_through(scores, fg_view_of(&choice, fills_if_true ? FG_OPERAND_C : FG_OPERAND_B));
}

static bool comes_from_product(const fg_builder *builder, fg_view matrices) {
    double scale = 1;
    const fg_node *node = producer_of(builder, at_source(builder, matrices, &scale));
    return node && node->op == FG_OP_MATMUL;
}

/* If the scores are a product and a mask, makes `scores` read the product, and returns the mask. */
static fg_view take_mask(fg_builder *builder, fg_view *scores) {
    const fg_node *node = producer_of(builder, *scores);
    fg_function_kind kind = node && node->op == FG_OP_ELEMENTWISE ? node->function.kind : FG_FUNCTION_NONE;
    fg_view product = *scores, mask = *scores;
    bool found = kind == FG_FUNCTION_WHERE && take_fill(builder, *node, &product, &mask);
    for (int slot = FG_OPERAND_A; kind == FG_FUNCTION_ADD && !found && slot <= FG_OPERAND_B; slot++) {
        product = mask = *scores;
        found = read_through(&product, fg_view_of(node, slot)) && comes_from_product(builder, product) &&
                read_through(&mask, fg_view_of(node, !slot));
    }
    *scores = found ? product : *scores;
    return found ? mask : (fg_view){0};
}

/* Gives the node its queries, keys, scale and mask. `scores` is what its softmax reads. */
static bool take_scores(fg_builder *builder, fg_view scores, fg_node *attention, fg_view *mask) {
    double scale = 1;
    scores = at_source(builder, scores, NULL);
    *mask = take_mask(builder, &scores);
    scores = at_source(builder, scores, &scale);
    const fg_node *product = producer_of(builder, scores);
    if (!product || product->op != FG_OP_MATMUL)
        return false;
    bool swapped = !reads_matrices(scores, product->out, false);
    if (!reads_matrices(scores, product->out, swapped))
        return false;
    for (int slot = FG_OPERAND_A; slot <= FG_OPERAND_B; slot++) {
        fg_view matrices = swapped ? transposed(fg_view_of(product, !slot)) : fg_view_of(product, slot);
        fg_node_read_view(attention, slot, at_source(builder, matrices, &scale));
    }
    attention->product.depth = product->product.depth;
    attention->product.scale = (float)scale;
    attention->operands[FG_OPERAND_MASK] = mask->start;
    memcpy(attention->product.mask_strides, mask->access.strides, sizeof attention->product.mask_strides);
    return isnormal(attention->product.scale);
}

/* Adds the node, and returns one that is not yet added and puts zeros in the place of its NaNs. */
static fg_node with_nan_guard(fg_builder *builder, fg_node attention) {
    int64_t size = (int64_t)fg_shape_size(attention.out);
    fg_view result = {{fg_builder_add_node(builder, attention), 0}, fg_access_run(size, 1)};
    fg_view zero = {.access = fg_access_run(size, 0)};
    fg_builder_add_floats(builder, 1, &zero.start.value);
    fg_node node = fg_node_of(FG_OP_ELEMENTWISE, attention.out);
    node.function.kind = FG_FUNCTION_IS_NAN;
    fg_node_read_view(&node, FG_OPERAND_A, result);
    node.operands[FG_OPERAND_A].value = fg_builder_add_node(builder, node);
    node.function.kind = FG_FUNCTION_WHERE;
    fg_node_read_view(&node, FG_OPERAND_B, zero);
    fg_node_read_view(&node, FG_OPERAND_C, result);
    return node;
}

/* A product, a softmax and another product become one node, which need not store its matrix of scores. */
void fg_match_attention(fg_builder *builder, int index) {
    const fg_node *node = &builder->graph.nodes[index];
    if (node->op != FG_OP_MATMUL)
        return;
    fg_view rows = at_source(builder, fg_view_of(node, FG_OPERAND_A), NULL), mask;
    bool guarded = skip_nan_guard(builder, &rows);
    const fg_node *softmax = producer_of(builder, rows);
    int keys = node->product.depth;
    const int *strides = rows.access.strides;
    if (!softmax || softmax->op != FG_OP_SOFTMAX ||
        builder->graph.values[softmax->output].readers > 1 + guarded || softmax->run.length != keys ||
        (keys > 1 && strides[2] != 1) || strides[0] % keys || strides[1] % keys || rows.start.offset % keys)
        return;
    fg_node attention = fg_node_of(FG_OP_ATTENTION, node->out);
    attention.product.keys = keys;
    fg_node_read_view(&attention, FG_OPERAND_C, at_source(builder, fg_view_of(node, FG_OPERAND_B), NULL));
    rows.start.value = softmax->operands[FG_OPERAND_A].value;
    if (!take_scores(builder, rows, &attention, &mask))
        return;
    bool may_lack_keys = guarded && mask.start.value && !leaves_keys(builder, mask);
    fg_replace_node(builder, index, may_lack_keys ? with_nan_guard(builder, attention) : attention);
}

/* Attention can write each token's heads side by side, which saves the copy that would do so. */
void fg_interleave_heads(fg_builder *builder, int index) {
    const fg_node *copy = &builder->graph.nodes[index];
    const fg_node *before = fg_operand_from(builder, copy, FG_OPERAND_A, FG_OP_ATTENTION);
    if (copy->op != FG_OP_GATHER || !before || before->product.interleaves_heads ||
        !fg_has_one_reader(builder, before))
        return;
    fg_shape heads = before->out;
    fg_view by_token = {{before->output, 0}, fg_access_run(heads.width, heads.channels)};
    fg_access_append(&by_token.access, heads.height, (int64_t)heads.width * heads.channels);
    fg_access_append(&by_token.access, heads.channels, 1);
    if (!fg_view_equal(fg_view_of(copy, FG_OPERAND_A), by_token))
        return;
    fg_node attention = *before;
    attention.product.interleaves_heads = true;
    attention.out = copy->out;
    fg_replace_node(builder, index, attention);
}

/* Whether the node computes the same however its pixels are arranged in rows. */
static bool ignores_sides(const fg_node *node) {
    if (node->op == FG_OP_CONV)
        return fg_node_is_pointwise(node);
    return node->op == FG_OP_ELEMENTWISE || node->op == FG_OP_LAYER_NORM || node->op == FG_OP_GROUP_NORM ||
           (node->op == FG_OP_ATTENTION && node->product.interleaves_heads);
}

/* Attention makes a map one row of tokens. The nodes after it get the map's height and width back, so that a
 * kernel reads each value in the shape in which it was written. */
void fg_keep_map_sides(fg_builder *builder, int index) {
    fg_node *node = &builder->graph.nodes[index];
    const fg_operand_slot slots[] = {FG_OPERAND_A, FG_OPERAND_RESIDUAL};
    for (size_t i = 0; i < FG_LENGTH(slots) && node->out.height == 1 && ignores_sides(node); i++) {
        fg_shape map = fg_value_shape(&builder->graph, node->operands[slots[i]].value);
        if (fg_shape_pixels(map) == fg_shape_pixels(node->out)) {
            node->in.height = node->out.height = map.height;
            node->in.width = node->out.width = map.width;
        }
    }
}
