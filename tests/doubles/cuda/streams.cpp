// Streams, events and graphs. Work runs as late as CUDA allows, so a missing wait gives stale results.
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "emulator.h"

using Work = std::function<void()>;

struct Graph {
    std::vector<Work> nodes;
};

struct CUstream_st {
    std::deque<Work> queue;
    size_t submitted = 0, finished = 0;
    std::unique_ptr<Graph> capture;
    bool captureBroken = false;
};

struct CUevent_st {
    bool timed;
    cudaStream_t stream = nullptr;
    size_t position = 0;
    std::shared_ptr<double> milliseconds = std::make_shared<double>();
};

Counters emulator_counters;

namespace {

// The queues stay open to other threads while work runs, as they do on a GPU.
std::recursive_mutex turn, running;
using Turn = std::lock_guard<std::recursive_mutex>;
std::atomic<int> unfinishedGraphs;

CUstream_st& resolve(cudaStream_t stream) {
    static CUstream_st legacy;
    return reinterpret_cast<size_t>(stream) <= 2 ? legacy : *stream;
}

cudaError_t submit(cudaStream_t handle, Work work, long* counter = nullptr) {
    Turn own(turn);
    CUstream_st& stream = resolve(handle);
    if (stream.capture) {
        stream.capture->nodes.push_back(work);
    } else {
        stream.queue.push_back(work);
        ++stream.submitted;
        if (counter) ++*counter;
    }
    return cudaSuccess;
}

Work takeNext(CUstream_st& stream, size_t position) {
    Turn own(turn);
    if (stream.finished >= position) return nullptr;
    const Work work = stream.queue.front();
    stream.queue.pop_front();
    ++stream.finished;
    return work;
}

void runUntil(CUstream_st& stream, size_t position) {
    Turn own(running);
    while (const Work work = takeNext(stream, position)) work();
}

}  // namespace

cudaError_t emulator::launch(Work kernel, dim3 grid, dim3 block, cudaStream_t stream) {
    if (!grid.x || !grid.y || !grid.z || grid.y > 65535 || grid.z > 65535) return cudaErrorInvalidValue;
    return submit(stream, [=] { runGrid(kernel, grid, block); }, &emulator_counters.launches);
}

cudaStream_t emulator::newStream() { return new CUstream_st; }

int emulator::synchronize(cudaStream_t handle) {
    CUstream_st& stream = resolve(handle);
    if (stream.capture) {
        stream.captureBroken = true;
        return cudaErrorStreamCaptureInvalidated;
    }
    runUntil(stream, stream.submitted);
    return cudaSuccess;
}

int emulator::copy(void* to, const void* from, size_t bytes, cudaStream_t stream, bool isUpload) {
    Turn own(turn);
    if (isUpload && unfinishedGraphs) ++emulator_counters.overlappedUploads;
    return submit(stream, [=] { std::memcpy(to, from, bytes); }, &emulator_counters.copies);
}

int emulator::elapsed(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
    Turn own(turn);
    for (const cudaEvent_t event : {start, end}) {
        if (!event->timed || !event->position || resolve(event->stream).finished < event->position) {
            return cudaErrorInvalidValue;
        }
    }
    *milliseconds = *end->milliseconds - *start->milliseconds;
    return cudaSuccess;
}

extern "C" {

int cuLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* data) {
    return submit(stream, [=] { function(data); }, &emulator_counters.launches);
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
    return submit(stream, [=] { std::memset(memory, value, bytes); }, &emulator_counters.launches);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
    *event = new CUevent_st{!(flags & cudaEventDisableTiming)};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    Turn own(turn);
    submit(stream, [milliseconds = event->milliseconds] {
        const auto now = std::chrono::steady_clock::now().time_since_epoch();
        *milliseconds = std::chrono::duration<double, std::milli>(now).count();
    });
    event->stream = stream;
    event->position = resolve(stream).submitted;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    Turn own(turn);
    const CUevent_st recorded = *event;
    return submit(stream, [=] { runUntil(resolve(recorded.stream), recorded.position); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
    stream->capture.reset(new Graph);
    stream->captureBroken = false;
    ++emulator_counters.captures;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
    std::unique_ptr<Graph> captured = std::move(stream->capture);
    if (stream->captureBroken) return cudaErrorStreamCaptureInvalidated;
    *graph = captured.release();
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph, void*, char*, size_t) {
    *instance = new Graph(*graph);
    ++emulator_counters.liveGraphs;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
    --emulator_counters.liveGraphs;
    return cudaGraphDestroy(graph);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    const auto replay = [nodes = graph->nodes] {
        for (const Work& node : nodes) node();
        --unfinishedGraphs;
    };
    ++unfinishedGraphs;
    return submit(stream, replay, &emulator_counters.graphLaunches);
}

}  // extern "C"
