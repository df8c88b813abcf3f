/* Runs the nodes of an ONNX graph through the table of operators, with the functions and branches that they
 * call. */
#ifndef FG_IMPORT_ONNX_NODES_H
#define FG_IMPORT_ONNX_NODES_H

#include "import/onnx/call.h"

/* Refuses a graph whose needed nodes have operators that are not supported, naming all of them. */
void fg_check_operators(fg_import *import, const fg_scope *scope);

/* Gives a value to every needed symbol. The inputs must have theirs. */
void fg_run_nodes(fg_import *import, const fg_scope *scope);

/* The symbol's value, which for an initializer is read now. NULL if it has none. */
const fg_traced *fg_symbol_value(fg_import *import, fg_symbol *symbol);

#endif
