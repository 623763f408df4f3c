// The heads of YOLOv3 to YOLOv7. model/heads/anchor_based.py is their twin.
// A cell is an anchor, and its channels are x, y, width, height, objectness and the classes.
#pragma once

#include "decode.cuh"

namespace yolo_edge {

struct AnchorBased {
    static constexpr int kObjectness = 4;

    // No score of a cell exceeds the sigmoid of the largest of these channels.
    static __device__ __forceinline__ int firstGate(const Config&) { return kObjectness; }
    static __device__ __forceinline__ int gateCount(const Config&) { return 1; }

    // What each class's probability is multiplied by.
    template <typename T>
    static __device__ __forceinline__ float presence(const Cell<T>& cell, int offset) {
        return sigmoid(cell.at(offset, kObjectness));
    }

    // Corners in network pixels.
    template <typename T>
    static __device__ __forceinline__ float4 box(const DetectArgs& args, const Cell<T>& cell) {
        const float tx = cell[0], ty = cell[1], tw = cell[2], th = cell[3];
        const Head head = args.config.heads[cell.head];
        const int anchor = args.starts[cell.head].slot + cell.slot;
        const float shift = 0.5f * (head.scaleXY - 1.0f);
        const float x = (sigmoid(tx) * head.scaleXY - shift + cell.position % head.width) * head.strideX;
        const float y = (sigmoid(ty) * head.scaleXY - shift + cell.position / head.width) * head.strideY;
        const float halfWidth = 0.5f * side(tw, head.decode) * args.config.anchors[anchor][0];
        const float halfHeight = 0.5f * side(th, head.decode) * args.config.anchors[anchor][1];
        return make_float4(x - halfWidth, y - halfHeight, x + halfWidth, y + halfHeight);
    }

private:
    static __device__ __forceinline__ float side(float logit, int decode) {
        if (decode == kExponential) return expf(logit);
        const float root = 2.0f * sigmoid(logit);
        return root * root;
    }
};

}  // namespace yolo_edge
