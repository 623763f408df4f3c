// The little of CUDA's half type that the kernels use: for the emulator, and for NVRTC, which has no headers.
#pragma once

struct __half {
    unsigned short bits;
};

#ifdef __CUDACC_RTC__
__device__ inline float __half2float(__half half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half.bits));
    return value;
}

__device__ inline __half __float2half(float value) {
    __half half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
    return half;
}
#else
#include "cuda_runtime.h"

inline float __half2float(__half half) {
    const unsigned magnitude = half.bits & 0x7fffu;
    const float value = magnitude >= 0x7c00u ? __uint_as_float(0x7f800000u | magnitude << 13)
                                             : __uint_as_float(magnitude << 13) * __uint_as_float((127u + 112u) << 23);
    return half.bits & 0x8000u ? -value : value;
}

// To the nearest, and on a tie to the even one. Only for values that a half can hold.
inline __half __float2half(float value) {
    const int exponent = max(ilogbf(value), -14);
    const unsigned magnitude = ((exponent + 14) << 10) + lrintf(ldexpf(fabsf(value), 10 - exponent));
    return {static_cast<unsigned short>(magnitude | (__float_as_uint(value) >> 16 & 0x8000u))};
}
#endif
