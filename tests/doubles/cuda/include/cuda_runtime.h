// Enough of CUDA for g++ to compile the project's kernels and run them on the CPU. See ../threads.cpp.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>

#define CUDART_VERSION 10020
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another, so each finds what the last one left

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct alignas(16) float4 {
    float x, y, z, w;
};

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct Graph*;
using cudaGraphExec_t = struct Graph*;
enum cudaError_t { cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorStreamCaptureInvalidated = 901 };
constexpr unsigned cudaEventDisableTiming = 2;
enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal = 1 };

#pragma GCC visibility push(default)
extern dim3 threadIdx, blockIdx;

namespace emulator {
cudaError_t launch(std::function<void()> kernel, dim3 grid, dim3 block, cudaStream_t stream);
// Waits for the whole warp, and gives every lane's value.
const unsigned* exchange(unsigned mask, unsigned value);
}  // namespace emulator

extern "C" {
void __syncthreads();
cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, void*, char*, size_t);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
}
#pragma GCC visibility pop

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "an error of the emulator"; }

namespace emulator {

// For each kernel, what copies its parameters and gives the call. See ../kernels.cpp.
inline std::map<const void*, std::function<std::function<void()>(void**)>>& kernels() {
    static std::map<const void*, std::function<std::function<void()>(void**)>> known;
    return known;
}

template <typename Args>
bool addKernel(void (*kernel)(Args)) {
    static_assert(sizeof(Args) <= 4096, "a kernel's parameters are limited to 4 KB");
    kernels()[reinterpret_cast<const void*>(kernel)] = [=](void** pointers) {
        return [kernel, args = *static_cast<Args*>(pointers[0])] { kernel(args); };
    };
    return true;
}

}  // namespace emulator

// As up to CUDA 12.4, a pointer to a function does not convert to the first parameter.
inline cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** pointers, size_t,
                                    cudaStream_t stream) {
    if (!emulator::kernels().count(kernel)) return cudaErrorInvalidValue;
    return emulator::launch(emulator::kernels()[kernel](pointers), grid, block, stream);
}

template <typename To, typename From>
To reinterpretBits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline unsigned __float_as_uint(float value) { return reinterpretBits<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return reinterpretBits<float>(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clzll(unsigned long long bits) { return bits ? __builtin_clzll(bits) : 64; }
#define __powf(base, exponent) exp2f((exponent) * log2f(base))

template <typename T>
T min(T a, T b) { return b < a ? b : a; }
template <typename T>
T max(T a, T b) { return a < b ? b : a; }

// Threads only take turns at barriers and warp operations, so these need no locking.
template <typename T>
T replaceWith(T* place, T value) {
    const T old = *place;
    *place = value;
    return old;
}
template <typename T>
T atomicAdd(T* place, T value) { return replaceWith<T>(place, *place + value); }
template <typename T>
T atomicOr(T* place, T value) { return replaceWith<T>(place, *place | value); }
template <typename T>
T atomicMax(T* place, T value) { return replaceWith<T>(place, max(*place, value)); }

inline unsigned __ballot_sync(unsigned mask, bool vote) {
    const unsigned* votes = emulator::exchange(mask, vote);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= votes[lane] << lane;
    return ballot;
}

inline unsigned __shfl_up_sync(unsigned mask, unsigned value, unsigned distance) {
    const unsigned* values = emulator::exchange(mask, value);
    const unsigned lane = threadIdx.x % 32;
    return values[lane >= distance ? lane - distance : lane];
}
