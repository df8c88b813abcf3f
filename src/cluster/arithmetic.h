#include "runtime/arithmetic.h"
