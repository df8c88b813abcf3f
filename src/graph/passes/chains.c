/* Merges elementwise nodes, and the epilogues and gathers among them, into chains (shared/chain.h), so that
 * the maps between them are never stored. The functions and their order stay as they are. */
#include "graph/passes/passes.h"

enum {
    MAX_MEMBERS = 2 * FG_CHAIN_STEPS, /* a gather takes no step */
    FIRST_RESULT = FG_SOURCE_ZERO + 1,
};

/* The nodes that are to become one. The first makes the value that is kept. */
typedef struct {
    int count;
    const fg_node *members[MAX_MEMBERS];
} group;

/* A chain while it is written. Its sources still count operands in the order of `inputs`, and name the result
 * of step i as FIRST_RESULT + i. */
typedef struct {
    const fg_builder *builder;
    const group *group;
    int results[MAX_MEMBERS]; /* one more than each member's source; 0 until it has one */
    fg_chain chain;
    int number_count, input_count;
    fg_view inputs[FG_CHAIN_OPERANDS];
    bool overflows;
} draft;

/* A gated activation of one product's two halves stays alone, for that product's epilogue on a GPU. */
static bool can_join(const fg_node *node) {
    if (node->op == FG_OP_ELEMENTWISE && fg_is_gated_activation(node->function.kind) &&
        node->operands[FG_OPERAND_A].value == node->operands[FG_OPERAND_B].value)
        return false;
    return node->op == FG_OP_GATHER || (node->op == FG_OP_ELEMENTWISE && !fg_node_is_chain(node)) ||
           (node->op == FG_OP_AFFINE && node->epilogue.residual_shift == 0);
}

/* How a node that can join reads an operand, for each element of its output. */
static fg_view operand_view(const fg_node *node, int slot) {
    if (node->op != FG_OP_AFFINE)
        return fg_view_of(node, slot);
    bool is_map = slot == FG_OPERAND_A || slot == FG_OPERAND_RESIDUAL, is_noise = slot == FG_OPERAND_NOISE;
    int pixel_stride = is_map ? node->out.channels : is_noise;
    fg_view view = {node->operands[slot], fg_access_run((int64_t)fg_shape_pixels(node->out), pixel_stride)};
    fg_access_append(&view.access, node->out.channels, !is_noise);
    return view;
}

static int member_that_makes(const group *nodes, int value) {
    for (int i = 0; i < nodes->count; i++)
        if (nodes->members[i]->output == value)
            return i;
    return -1;
}

static int add_number(draft *d, float number) {
    if (number == 0 && !signbit(number))
        return FG_SOURCE_ZERO;
    for (int i = 0; i < d->number_count; i++)
        if (d->chain.numbers[i] == number)
            return FG_SOURCE_NUMBER + i;
    if ((d->overflows |= d->number_count == FG_CHAIN_NUMBERS))
        return FG_SOURCE_ZERO;
    d->chain.numbers[d->number_count] = number;
    return FG_SOURCE_NUMBER + d->number_count++;
}

/* An epilogue keeps a number as an array with one copy for each channel. */
static bool is_one_number(const fg_builder *builder, fg_view view, float *number) {
    if (!fg_value_is_constant(&builder->graph, view.start.value))
        return false;
    int64_t first, last;
    fg_access_bounds(&view.access, &first, &last);
    fg_array array = fg_builder_array(builder, view.start);
    *number = (float)fg_array_at(array, first);
    for (int64_t i = first + 1; i <= last; i++) {
        float other = (float)fg_array_at(array, i);
        if (other != *number || !signbit(other) != !signbit(*number))
            return false;
    }
    return true;
}

static int add_input(draft *d, fg_view view) {
    for (int i = 0; i < d->input_count; i++)
        if (fg_view_equal(d->inputs[i], view))
            return i;
    if ((d->overflows |= d->input_count == FG_CHAIN_OPERANDS))
        return FG_SOURCE_ZERO;
    d->inputs[d->input_count] = view;
    return d->input_count++;
}

static int add_step(draft *d, fg_function_kind kind, int x, int y, int z) {
    if ((d->overflows |= d->chain.length == FG_CHAIN_STEPS))
        return FG_SOURCE_ZERO;
    d->chain.steps[d->chain.length] = (fg_chain_step){(uint8_t)kind, {(uint8_t)x, (uint8_t)y, (uint8_t)z}, 0};
    return FIRST_RESULT + d->chain.length++;
}

static int add_unary(draft *d, fg_function function, int x) {
    if (function.kind == FG_FUNCTION_NONE)
        return x;
    int a = add_number(d, function.a);
    return add_step(d, function.kind, x, a, add_number(d, function.b));
}

static int add_member(draft *d, int member);

static int add_operand(draft *d, const fg_node *node, int slot) {
    if (!node->operands[slot].value)
        return FG_SOURCE_ZERO;
    int member = member_that_makes(d->group, node->operands[slot].value);
    if (member >= 0)
        return add_member(d, member);
    fg_view view = operand_view(node, slot);
    float number = 0;
    return is_one_number(d->builder, view, &number) ? add_number(d, number) : add_input(d, view);
}

static int add_epilogue(draft *d, const fg_node *node, int x) {
    const fg_epilogue *epilogue = &node->epilogue;
    for (fg_operand_slot slot = FG_OPERAND_SCALE; slot < FG_OPERAND_COUNT; slot++) {
        bool scales = slot == FG_OPERAND_SCALE || slot == FG_OPERAND_IMAGE_SCALE;
        if (fg_node_has(node, slot))
            x = add_step(d, scales ? FG_FUNCTION_MUL : FG_FUNCTION_ADD, x, add_operand(d, node, (int)slot),
                         FG_SOURCE_ZERO);
    }
    x = add_unary(d, epilogue->activation, x);
    if (epilogue->gain != 1)
        x = add_step(d, FG_FUNCTION_MUL, x, add_number(d, epilogue->gain), FG_SOURCE_ZERO);
    return fg_epilogue_clamps(epilogue)
               ? add_unary(d, (fg_function){FG_FUNCTION_CLIP, epilogue->low, epilogue->high}, x)
               : x;
}

/* Returns the source that holds the member's value. */
static int add_member(draft *d, int member) {
    if (d->results[member])
        return d->results[member] - 1;
    const fg_node *node = d->group->members[member];
    int x = add_operand(d, node, FG_OPERAND_A);
    if (node->op == FG_OP_AFFINE) {
        x = add_epilogue(d, node, x);
    } else if (node->op == FG_OP_ELEMENTWISE && fg_node_has(node, FG_OPERAND_B)) {
        int y = add_operand(d, node, FG_OPERAND_B);
        x = add_step(d, node->function.kind, x, y, add_operand(d, node, FG_OPERAND_C));
    } else if (node->op == FG_OP_ELEMENTWISE) {
        x = add_unary(d, node->function, x);
    }
    d->results[member] = x + 1;
    return x;
}

/* Gives each result a register that no later step still needs. False if there are too few. */
static bool assign_registers(fg_chain *chain) {
    int last_reads[FG_CHAIN_STEPS] = {0}, busy_until[FG_CHAIN_REGISTERS] = {0};
    for (int i = 0; i < chain->length; i++)
        for (int k = 0; k < FG_STEP_SOURCES; k++)
            if (chain->steps[i].from[k] >= FIRST_RESULT)
                last_reads[chain->steps[i].from[k] - FIRST_RESULT] = i;
    for (int i = 0; i < chain->length; i++) {
        fg_chain_step *step = &chain->steps[i];
        for (uint8_t *from = step->from; from < step->from + FG_STEP_SOURCES; from++)
            if (*from >= FIRST_RESULT)
                *from = (uint8_t)(FG_SOURCE_REGISTER + chain->steps[*from - FIRST_RESULT].to);
        while (busy_until[step->to] > i)
            if (++step->to == FG_CHAIN_REGISTERS)
                return false;
        busy_until[step->to] = last_reads[i];
    }
    return true;
}

/* The claims of the inputs on the slots A, B and C, from the strongest. Only those slots have accesses, and
 * only they can be read in a GPU's 16-bit formats. */
typedef enum {
    FIRST_WITH_ITS_ACCESS,
    COMPUTED_ARRAY,
    CONSTANT_ARRAY,
    SINGLE_NUMBER,
} claim;

static claim claim_of(const draft *d, int input) {
    const fg_view *view = &d->inputs[input];
    if (fg_access_is_uniform(&view->access))
        return SINGLE_NUMBER;
    for (int i = 0; i < input; i++)
        if (fg_access_equal(&d->inputs[i].access, &view->access))
            return fg_value_is_constant(&d->builder->graph, view->start.value) ? CONSTANT_ARRAY
                                                                               : COMPUTED_ARRAY;
    return FIRST_WITH_ITS_ACCESS;
}

/* False if the operand would need an access of its own. */
static bool bind_operand(fg_node *node, int slot, fg_view view) {
    if (slot <= FG_OPERAND_C) {
        fg_node_read_view(node, slot, view);
        return true;
    }
    uint8_t shared = 0;
    while (shared <= FG_OPERAND_C && !fg_access_equal(&node->accesses[shared], &view.access))
        shared++;
    node->operands[slot] = view.start;
    node->chain.shared_accesses[slot - FG_CHAIN_MAIN_OPERANDS] = shared;
    return shared <= FG_OPERAND_C || fg_access_is_uniform(&view.access);
}

static bool assign_slots(const draft *d, fg_node *node) {
    int slots[FG_CHAIN_OPERANDS] = {0}, next = 0;
    for (claim rank = FIRST_WITH_ITS_ACCESS; rank <= SINGLE_NUMBER; rank++)
        for (int i = 0; i < d->input_count; i++) {
            if (claim_of(d, i) != rank)
                continue;
            slots[i] = next++;
            if (!bind_operand(node, slots[i], d->inputs[i]))
                return false;
        }
    for (fg_chain_step *step = node->chain.steps; step < node->chain.steps + node->chain.length; step++)
        for (uint8_t *from = step->from; from < step->from + FG_STEP_SOURCES; from++)
            if (fg_source_is_operand(*from))
                *from = (uint8_t)slots[*from];
    return true;
}

/* False if the group passes a limit of a chain. */
static bool write_chain(const fg_builder *builder, const group *nodes, fg_node *node) {
    draft d = {.builder = builder, .group = nodes};
    int result = add_member(&d, 0);
    if (result < FIRST_RESULT)
        add_step(&d, FG_FUNCTION_NONE, result, FG_SOURCE_ZERO, FG_SOURCE_ZERO);
    *node = fg_node_of(FG_OP_ELEMENTWISE, nodes->members[0]->out);
    node->chain = d.chain;
    return !d.overflows && d.input_count > 0 && assign_registers(&node->chain) && assign_slots(&d, node);
}

/* Whether only the group reads the value, and always whole and in its order. */
static bool is_private(const fg_graph *graph, const group *nodes, int value) {
    int reads = 0;
    for (int i = 0; i < nodes->count; i++)
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++)
            reads += nodes->members[i]->operands[slot].value == value &&
                     fg_view_is_whole(graph, operand_view(nodes->members[i], slot));
    return reads == graph->values[value].readers;
}

/* Adds one node that a member reads, and sets `chain` to the larger group's. False if none can be added. */
static bool grow(const fg_builder *builder, group *nodes, fg_node *chain) {
    for (int i = 0; i < nodes->count && nodes->count < MAX_MEMBERS; i++)
        for (int slot = 0; slot < FG_OPERAND_COUNT; slot++) {
            int value = nodes->members[i]->operands[slot].value;
            const fg_node *producer = fg_value_producer(&builder->graph, value);
            if (!producer || !can_join(producer) || member_that_makes(nodes, value) >= 0 ||
                !is_private(&builder->graph, nodes, value))
                continue;
            fg_node larger;
            nodes->members[nodes->count++] = producer;
            if (write_chain(builder, nodes, &larger)) {
                *chain = larger;
                return true;
            }
            nodes->count--;
        }
    return false;
}

/* From the last node to the first, so that each chain takes all that it can of what feeds it. */
void fg_merge_chains(fg_builder *builder) {
    fg_builder_tidy(builder);
    fg_graph *graph = &builder->graph;
    for (int index = graph->node_count; index-- > 0 && builder->status == FG_OK;) {
        fg_node *last = &graph->nodes[index], chain;
        group nodes = {1, {last}};
        if (!can_join(last) || graph->values[last->output].readers == 0)
            continue;
        while (grow(builder, &nodes, &chain))
            continue;
        if (nodes.count == 1)
            continue;
        for (int i = 0; i < nodes.count; i++)
            fg_add_readers(graph, nodes.members[i], -1);
        fg_add_readers(graph, &chain, 1);
        chain.output = last->output;
        *last = chain;
    }
}
