/* The program of an ELEMENTWISE node that applies several functions in a row. Each step takes up to three
 * sources and leaves its result in a register. The last step's result is the node's. */
#ifndef FG_SHARED_CHAIN_H
#define FG_SHARED_CHAIN_H

#include "shared/function.h"

#include <stdint.h>

/* Six nodes must fit in the 4 KB of a CUDA kernel's parameters, which leaves a chain 76 bytes. */
enum {
    FG_CHAIN_STEPS = 9,
    FG_CHAIN_OPERANDS = 8,      /* the node's first slots */
    FG_CHAIN_MAIN_OPERANDS = 3, /* A, B and C, which have accesses of their own */
    FG_CHAIN_NUMBERS = 6,
    FG_CHAIN_REGISTERS = 3,
    FG_STEP_SOURCES = 3,
};

/* A source is an operand's slot, or one of these plus an index. */
enum {
    FG_SOURCE_NUMBER = FG_CHAIN_OPERANDS,
    FG_SOURCE_REGISTER = FG_SOURCE_NUMBER + FG_CHAIN_NUMBERS,
    FG_SOURCE_ZERO = FG_SOURCE_REGISTER + FG_CHAIN_REGISTERS,
};

typedef struct {
    uint8_t kind;                  /* an fg_function_kind */
    uint8_t from[FG_STEP_SOURCES]; /* x, y and z; a function of x alone has its parameters as the other two */
    uint8_t to;                    /* the index of a register */
} fg_chain_step;

typedef struct {
    float numbers[FG_CHAIN_NUMBERS];
    uint16_t length; /* 0: the node applies its one `function` */
    fg_chain_step steps[FG_CHAIN_STEPS];

    /* For each operand after C, the slot whose access it shares, or FG_CHAIN_MAIN_OPERANDS if it is a single
     * number. */
    uint8_t shared_accesses[FG_CHAIN_OPERANDS - FG_CHAIN_MAIN_OPERANDS];
} fg_chain;

FG_INLINE bool fg_source_is_operand(int source) {
    return source < FG_SOURCE_NUMBER;
}

FG_INLINE bool fg_source_is_register(int source) {
    return source >= FG_SOURCE_REGISTER && source < FG_SOURCE_ZERO;
}

/* Zero for a source that is no number. */
FG_INLINE float fg_chain_number(const fg_chain *chain, int source) {
    return source >= FG_SOURCE_NUMBER && source < FG_SOURCE_REGISTER
               ? chain->numbers[source - FG_SOURCE_NUMBER]
               : 0;
}

FG_INLINE fg_function fg_chain_function(const fg_chain *chain, const fg_chain_step *step) {
    fg_function function = {(fg_function_kind)step->kind, fg_chain_number(chain, step->from[1]),
                            fg_chain_number(chain, step->from[2])};
    return function;
}

#endif
