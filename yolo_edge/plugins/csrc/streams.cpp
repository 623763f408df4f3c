// The stream and graph calls that pycuda lacks.
#include "launchers.h"

// Thread-local mode leaves other threads, and the libraries in them, free to use CUDA meanwhile.
int yolo_edge_begin_capture(cudaStream_t stream) {
    return cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
}

int yolo_edge_end_capture(cudaStream_t stream, cudaGraphExec_t* graph) {
    cudaGraph_t captured = nullptr;
    cudaError_t error = cudaStreamEndCapture(stream, &captured);
    if (!error) {
#if CUDART_VERSION >= 11040
        error = cudaGraphInstantiateWithFlags(graph, captured, 0);
#else
        error = cudaGraphInstantiate(graph, captured, nullptr, nullptr, 0);
#endif
        cudaGraphDestroy(captured);
    }
    cudaGetLastError();  // a failed capture must not fail the plain launches that replace it
    return error;
}

int yolo_edge_launch_graph(cudaGraphExec_t graph, cudaStream_t stream) { return cudaGraphLaunch(graph, stream); }

int yolo_edge_destroy_graph(cudaGraphExec_t graph) { return cudaGraphExecDestroy(graph); }

int yolo_edge_follow_stream(cudaStream_t stream, cudaStream_t producer) {
    cudaEvent_t event;
    cudaError_t error = cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    if (error) return error;
    error = cudaEventRecord(event, producer);
    if (!error) error = cudaStreamWaitEvent(stream, event, 0);
    cudaEventDestroy(event);  // CUDA keeps it until the wait is over
    return error;
}

const char* yolo_edge_error_text(int error) { return cudaGetErrorString(static_cast<cudaError_t>(error)); }
