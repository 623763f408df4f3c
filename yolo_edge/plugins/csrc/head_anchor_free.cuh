// The heads of YOLOv5u and of YOLOv8 onwards. model/heads/anchor_free.py is their twin.
// A cell is a grid position, and its channels are the bins of four distances and the classes.
#pragma once

#include "decode.cuh"

namespace yolo_edge {

struct AnchorFree {
    static constexpr int kSides = 4;  // left, top, right, bottom
    static constexpr int kMaxBins = 64;

    // With no objectness, every class is a gate.
    static __device__ __forceinline__ int firstGate(const Config& config) { return config.firstClass; }
    static __device__ __forceinline__ int gateCount(const Config& config) { return config.classCount; }

    template <typename T>
    static __device__ __forceinline__ float presence(const Cell<T>&, int) {
        return 1.0f;
    }

    // Corners in network pixels.
    template <typename T>
    static __device__ __forceinline__ float4 box(const DetectArgs& args, const Cell<T>& cell) {
        const Head head = args.config.heads[cell.head];
        const int bins = args.config.firstClass / kSides;
        const float x = cell.position % head.width + 0.5f, y = cell.position / head.width + 0.5f;
        return make_float4((x - distance(cell, 0, bins)) * head.strideX, (y - distance(cell, 1, bins)) * head.strideY,
                           (x + distance(cell, 2, bins)) * head.strideX, (y + distance(cell, 3, bins)) * head.strideY);
    }

private:
    // The mean of a softmax over the bins. The sums are rescaled as the largest logit rises, so each is read once.
    template <typename T>
    static __device__ __forceinline__ float distance(const Cell<T>& cell, int side, int bins) {
        float largest = cell[side * bins];
        if (bins == 1) return largest;
        float total = 1.0f, moment = 0.0f;
#pragma unroll 5
        for (int bin = 1; bin < bins; ++bin) {
            const float logit = cell[side * bins + bin];
            const bool rises = logit > largest;
            const float ratio = expf(-fabsf(logit - largest));
            total = rises ? total * ratio + 1.0f : total + ratio;
            moment = rises ? moment * ratio + bin : moment + ratio * bin;
            largest = fmaxf(largest, logit);
        }
        return moment / total;
    }
};

}  // namespace yolo_edge
