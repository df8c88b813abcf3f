/* Whatever a graph computes from the label alone is computed once for each class, so that at run time it is a
 * row of a table. */
#ifndef FG_IMPORT_LABEL_TABLES_H
#define FG_IMPORT_LABEL_TABLES_H

#include "graph/builder.h"

/* For a tidy graph. It is left as it is where the tables would take long to compute. */
void fg_tabulate_labels(fg_builder *builder, int class_count);

#endif
