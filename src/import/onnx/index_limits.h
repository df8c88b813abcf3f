/* Learns from the tables that a graph picks from how many classes it has, and which indices its inputs may
 * hold. */
#ifndef FG_IMPORT_ONNX_INDEX_LIMITS_H
#define FG_IMPORT_ONNX_INDEX_LIMITS_H

#include "import/onnx/call.h"

/* Notes that indices pick from `rows` rows. If they come from the label, the model has no more classes. */
void fg_note_table(fg_import *import, const fg_tensor *indices, int64_t rows);

/* Notes a table, for an operator to which an index outside the rows is an error. If the indices are an input,
 * it gets that limit. */
void fg_note_lookup(fg_import *import, const fg_tensor *indices, int64_t rows);

/* The classes of a graph that has been followed. `stated` is what the user says, or 0. */
int fg_count_classes(fg_import *import, int stated, bool has_label);

#endif
