/* Tells Hugging Face's datasets which files of a folder of tar shards are the data, since it would take the
 * manifests for tars too. The card is the hidden file .huggingface.yaml. */
#ifndef FG_OUTPUT_DATA_SET_CARD_H
#define FG_OUTPUT_DATA_SET_CARD_H

#include "output/target.h"

/* Does nothing if the user has a card of their own there, in that file or in README.md. */
fg_status fg_data_set_card_write(const fg_target *target, bool flush, fg_error *error);

#endif
