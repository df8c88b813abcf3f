/* The graph's verifier accepts a small graph, and names each kind of damage to it. */
#include "check.h"
#include "graph/access.h"
#include "graph/graph.h"

#include <string.h>

enum {
    LATENT = 1,
    WEIGHTS,
    LAYER,
    MIRRORED,
    VALUE_COUNT,
};

static fg_value values[VALUE_COUNT];
static fg_node nodes[3];
static fg_node *const dense = &nodes[1], *const mirror = &nodes[2];
static fg_graph graph;

/* A latent of 4 values, a dense layer to 6, and those in reverse. */
static void build(void) {
    values[0] = (fg_value){.producer = FG_NO_NODE};
    values[LATENT] = (fg_value){.size = 4, .producer = 0, .readers = 1};
    values[WEIGHTS] = (fg_value){.size = 24, .producer = FG_NO_NODE, .readers = 1};
    values[LAYER] = (fg_value){.size = 6, .producer = 1, .readers = 1};
    values[MIRRORED] = (fg_value){.size = 6, .producer = 2, .readers = 1};
    nodes[0] = fg_node_of(FG_OP_LATENT, (fg_shape){1, 1, 4});
    nodes[0].output = LATENT;
    *dense = fg_node_of(FG_OP_DENSE, (fg_shape){1, 1, 6});
    dense->in = nodes[0].out;
    dense->operands[FG_OPERAND_A].value = LATENT;
    dense->operands[FG_OPERAND_B].value = WEIGHTS;
    dense->output = LAYER;
    *mirror = fg_node_of(FG_OP_GATHER, dense->out);
    mirror->operands[FG_OPERAND_A] = (fg_operand){LAYER, 5};
    mirror->accesses[FG_OPERAND_A] = fg_access_run(6, -1);
    mirror->output = MIRRORED;
    graph = (fg_graph){VALUE_COUNT, 3, values, nodes, MIRRORED};
}

/* Makes the last node a chain that multiplies by one number of the latent, and then negates. */
static fg_chain *build_chain(void) {
    mirror->op = FG_OP_ELEMENTWISE;
    mirror->operands[FG_CHAIN_MAIN_OPERANDS] = (fg_operand){LATENT, 3};
    values[LATENT].readers++;
    mirror->chain =
        (fg_chain){.length = 2,
                   .steps = {{FG_FUNCTION_MUL, {FG_OPERAND_A, FG_CHAIN_MAIN_OPERANDS, FG_SOURCE_ZERO}, 1},
                             {FG_FUNCTION_NEG, {FG_SOURCE_REGISTER + 1, FG_SOURCE_ZERO, FG_SOURCE_ZERO}, 0}},
                   .shared_accesses = {FG_CHAIN_MAIN_OPERANDS}};
    return &mirror->chain;
}

/* Builds the graph anew for the next case. */
static void expect_fault(const char *words) {
    fg_error error = {""};
    CHECK(fg_graph_verify(&graph, &error) != FG_OK && strstr(error.message, words), "'%s' lacks '%s'",
          error.message, words);
    build();
}

int main(void) {
    fg_error error = {""};
    build();
    CHECK(fg_graph_verify(&graph, &error) == FG_OK, "%s", error.message);

    mirror->operands[FG_OPERAND_A].offset = 4;
    expect_fault("operand 0 of node 2 (gather) is read outside its bounds");
    mirror->operands[FG_OPERAND_A].offset = 6;
    expect_fault("operand 0 of node 2 (gather) is read outside its bounds");
    mirror->accesses[FG_OPERAND_A].sizes[0] = 5;
    expect_fault("operand 0 of node 2 (gather) is read outside its bounds");
    values[WEIGHTS].size = 23;
    expect_fault("operand 1 of node 1 (dense) is read outside its bounds");
    dense->operands[FG_OPERAND_BIAS].value = LATENT;
    expect_fault("is read outside its bounds");
    dense->operands[FG_OPERAND_B].value = 0;
    expect_fault("is missing");
    dense->operands[FG_OPERAND_B].value = VALUE_COUNT;
    expect_fault("is no value");
    dense->operands[FG_OPERAND_RESIDUAL].value = MIRRORED;
    expect_fault("is made later");
    dense->in.channels = 3;
    expect_fault("is read in part");
    values[LAYER].size = 7;
    expect_fault("node 1 (dense) does not match its value");
    values[LAYER].readers = 2;
    expect_fault("has 1 readers, but counts 2");
    graph.output = LAYER;
    expect_fault("the last node does not make the output");

    fg_chain *chain = build_chain();
    CHECK(fg_graph_verify(&graph, &error) == FG_OK, "%s", error.message);
    chain->shared_accesses[0] = FG_OPERAND_A;
    expect_fault("operand 3 of node 2 (elementwise) is read outside its bounds");
    build_chain()->steps[0].to = 0;
    expect_fault("the chain of node 2 reads what it does not have");
    build_chain()->steps[0].from[1] = FG_OPERAND_B;
    expect_fault("the chain of node 2 reads what it does not have");
    return 0;
}
