// Divides a number below 2^31 by a multiplication.
#pragma once

#include <cstdint>

#include "shared/portable.h"

struct Divisor {
    uint32_t multiplier, shift;

    static Divisor of(uint32_t divisor) {
        uint32_t shift = 31;
        while (uint64_t{1} << (shift - 31) < divisor)
            shift++;
        return {static_cast<uint32_t>(FG_CEIL_DIV(uint64_t{1} << shift, divisor)), shift};
    }

    __device__ friend uint32_t operator/(uint32_t number, Divisor by) {
        return static_cast<uint32_t>(uint64_t{number} * by.multiplier >> by.shift);
    }
};
