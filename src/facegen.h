#ifndef FACEGEN_H
#define FACEGEN_H

#define FACEGEN_VERSION "1.0.0"

#endif
