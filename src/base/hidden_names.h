/* The names under which unfinished files and other working files lie beside an output. */
#ifndef FG_BASE_HIDDEN_NAMES_H
#define FG_BASE_HIDDEN_NAMES_H

#include <limits.h>
#include <stdint.h>

/* FOLDER/.NAME.facegen-ROLE for FOLDER/NAME. A long name is cut, and ends in a hash instead. */
void fg_path_hidden(const char *path, const char *role, char hidden[PATH_MAX]);

/* A random number that tells this process from every other, on any node. */
uint32_t fg_process_token(void);

/* Appends a dot and the token's eight digits. */
void fg_path_add_token(char path[PATH_MAX], uint32_t token);

/* The hidden name with this process's token. Two runs never share one, even where locks do not work. */
void fg_path_private(const char *path, const char *role, char hidden[PATH_MAX]);

#endif
