// The calls of CUDA's driver that pycuda makes for this project, over the emulator.
// EMULATED_GPU is a compute capability such as 70, "jetson 53" for one that shares the host's memory, or "none".
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

#include "emulator.h"

namespace {

enum Result { kSuccess = 0, kInvalidValue = 1, kOutOfMemory = 2, kNoDevice = 100, kInvalidContext = 201 };
enum Attribute { kIntegrated = 18, kMajor = 75, kMinor = 76 };
enum class Kind { kDevice, kPinned, kMapped };
constexpr unsigned kDeviceMap = 2;
constexpr size_t kFreeBytes = 3ul << 30, kAlignment = 256;

struct Block {
    size_t bytes;
    Kind kind;
};

std::mutex blocksLock;
std::map<const char*, Block> blocks;
thread_local int contextDepth;
int primaryContext;

std::string gpu() { return std::getenv("EMULATED_GPU") ? std::getenv("EMULATED_GPU") : "70"; }
int capability() { return std::atoi(gpu().substr(gpu().find(' ') + 1).c_str()); }

int allocate(void** memory, size_t bytes, Kind kind) {
    if (!contextDepth) return kInvalidContext;
    if (!bytes) return kInvalidValue;
    if (bytes > kFreeBytes || posix_memalign(memory, kAlignment, bytes)) return kOutOfMemory;
    std::memset(*memory, 0xff, bytes);  // NaN to whatever reads it unwritten
    std::lock_guard<std::mutex> own(blocksLock);
    blocks[static_cast<char*>(*memory)] = {bytes, kind};
    ++emulator_counters.allocations;
    ++emulator_counters.liveAllocations;
    return kSuccess;
}

int release(void* memory) {
    if (!contextDepth) return kInvalidContext;
    std::lock_guard<std::mutex> own(blocksLock);
    if (!blocks.erase(static_cast<char*>(memory))) return kInvalidValue;
    std::free(memory);
    --emulator_counters.liveAllocations;
    return kSuccess;
}

bool liesIn(Kind kind, const void* memory, size_t bytes) {
    std::lock_guard<std::mutex> own(blocksLock);
    auto block = blocks.upper_bound(static_cast<const char*>(memory));
    if (block == blocks.begin()) return false;
    --block;
    return block->second.kind == kind && static_cast<const char*>(memory) + bytes <= block->first + block->second.bytes;
}

// A copy from pageable memory would not be asynchronous, so it is refused here.
int checkCopy(const void* device, const void* host, size_t bytes) {
    if (!contextDepth) return kInvalidContext;
    return liesIn(Kind::kDevice, device, bytes) && liesIn(Kind::kPinned, host, bytes) ? kSuccess : kInvalidValue;
}

}  // namespace

extern "C" {

int emulator_context_depth() { return contextDepth; }

int cuInit(unsigned) { return gpu() == "none" ? kNoDevice : kSuccess; }

int cuGetErrorString(int error, const char** text) {
    *text = error == kNoDevice         ? "no CUDA-capable device is detected"
            : error == kOutOfMemory    ? "out of memory"
            : error == kInvalidContext ? "invalid device context"
                                       : "an error of the emulator";
    return kSuccess;
}

int cuDeviceGet(int* device, int ordinal) { return (*device = ordinal) ? kInvalidValue : kSuccess; }

int cuDeviceGetName(char* name, int size, int) {
    std::snprintf(name, size, "Emulated GPU");
    return kSuccess;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
    if (attribute != kIntegrated && attribute != kMajor && attribute != kMinor) return kInvalidValue;
    const bool integrated = gpu().find("jetson") == 0;
    *value = attribute == kIntegrated ? integrated : attribute == kMajor ? capability() / 10 : capability() % 10;
    return kSuccess;
}

int cuDeviceComputeCapability(int* major, int* minor, int device) {
    return cuDeviceGetAttribute(major, kMajor, device) | cuDeviceGetAttribute(minor, kMinor, device);
}

int cuDevicePrimaryCtxRetain(void** context, int) {
    *context = &primaryContext;
    return kSuccess;
}

int cuCtxPushCurrent_v2(void* context) {
    if (context != &primaryContext) return kInvalidContext;
    ++contextDepth;
    return kSuccess;
}

int cuCtxPopCurrent_v2(void** context) {
    if (!contextDepth) return kInvalidContext;
    --contextDepth;
    *context = &primaryContext;
    return kSuccess;
}

int cuCtxDetach(void*) {
    std::fputs("CUDA emulator: cuCtxDetach on the primary context\n", stderr);
    std::abort();
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
    *free = kFreeBytes;
    *total = 4ul << 30;
    return contextDepth ? kSuccess : kInvalidContext;
}

int cuMemAlloc_v2(void** memory, size_t bytes) { return allocate(memory, bytes, Kind::kDevice); }
int cuMemFree_v2(void* memory) { return release(memory); }
int cuMemFreeHost(void* memory) { return release(memory); }

int cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
    return allocate(memory, bytes, flags & kDeviceMap ? Kind::kMapped : Kind::kPinned);
}

int cuMemHostGetDevicePointer_v2(void** device, void* host, unsigned) {
    *device = host;
    return liesIn(Kind::kMapped, host, 1) ? kSuccess : kInvalidValue;
}

int cuMemcpyHtoDAsync_v2(void* device, const void* host, size_t bytes, cudaStream_t stream) {
    const int error = checkCopy(device, host, bytes);
    return error ? error : emulator::copy(device, host, bytes, stream, true);
}

int cuMemcpyDtoHAsync_v2(void* host, const void* device, size_t bytes, cudaStream_t stream) {
    const int error = checkCopy(device, host, bytes);
    return error ? error : emulator::copy(host, device, bytes, stream, false);
}

int cuMemcpyAsync(void* to, const void* from, size_t bytes, cudaStream_t stream) {
    return emulator::copy(to, from, bytes, stream, false);
}

int cuStreamCreate(cudaStream_t* stream, unsigned) {
    *stream = emulator::newStream();
    return contextDepth ? kSuccess : kInvalidContext;
}

// Its memory stays, since events may still point to it.
int cuStreamDestroy_v2(cudaStream_t) { return contextDepth ? kSuccess : kInvalidContext; }
int cuStreamSynchronize(cudaStream_t stream) { return emulator::synchronize(stream); }
int cuStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) { return cudaStreamWaitEvent(stream, event, 0); }

int cuEventCreate(cudaEvent_t* event, unsigned flags) {
    return contextDepth ? cudaEventCreateWithFlags(event, flags) : static_cast<int>(kInvalidContext);
}

int cuEventDestroy_v2(cudaEvent_t event) { return cudaEventDestroy(event); }
int cuEventRecord(cudaEvent_t event, cudaStream_t stream) { return cudaEventRecord(event, stream); }

int cuEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    return emulator::elapsed(milliseconds, start, end);
}

}  // extern "C"
