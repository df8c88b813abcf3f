/* Takes the header and the tables for the GPU's encoder from a file of libjpeg's, so that the two agree. */
#ifndef FG_CODECS_JPEG_TABLES_H
#define FG_CODECS_JPEG_TABLES_H

#include "codecs/jpeg.h"

fg_status fg_jpeg_make_tables(fg_shape shape, int quality, fg_jpeg_tables *tables, fg_error *error);

#endif
