#pragma once

#include "cuda_runtime.h"

// What the host asked of the GPU. Mirrored in ../gpu.py.
struct Counters {
    long launches, graphLaunches, captures, liveGraphs;
    long copies, overlappedUploads;  // the latter began while a graph was launched and had not finished
    long allocations, liveAllocations;
};

extern "C" Counters emulator_counters;

namespace emulator {
void runGrid(const std::function<void()>& kernel, dim3 grid, dim3 block);
cudaStream_t newStream();
int synchronize(cudaStream_t stream);
int copy(void* to, const void* from, size_t bytes, cudaStream_t stream, bool isUpload);
int elapsed(float* milliseconds, cudaEvent_t start, cudaEvent_t end);
}  // namespace emulator
