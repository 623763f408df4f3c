// First kernel: list the candidates that score above the threshold, in no particular order.
// A score cannot exceed its objectness, so only the few cells that pass on it are read further.
#pragma once

#include "decode.cuh"

namespace yolo_edge {

constexpr int kGatherCells = 64;  // of one anchor, for each block
constexpr int kGatherThreads = 256;
constexpr int kLoadsInFlight = 4;
constexpr int kChannelsInSector = 8;

// One value of the cells that passed on objectness.
struct Place {
    unsigned slot;
    unsigned channel;
};

template <typename T>
__global__ void __launch_bounds__(kGatherThreads) gather(const DetectArgs args) {
    __shared__ unsigned survivorCount;
    __shared__ int offsets[kGatherCells];
    __shared__ float objectness[kGatherCells];
    __shared__ Key bestKeys[kGatherCells];

    const int image = blockIdx.y;
    const unsigned thread = threadIdx.x;
    int head = 0;
    while (head + 1 < args.config.headCount && blockIdx.x >= args.starts[head + 1].block) ++head;
    const int area = args.config.heads[head].width * args.config.heads[head].height;
    const int blocksPerAnchor = (area + kGatherCells - 1) / kGatherCells;
    const int block = blockIdx.x - args.starts[head].block;
    const Cell<T> first = cellAt<T>(args, image, head, block / blocksPerAnchor, block % blocksPerAnchor * kGatherCells);
    const unsigned firstIndex = args.starts[head].cell + first.anchor * area + first.position;

    const bool ownsCell = thread < kGatherCells && first.position + static_cast<int>(thread) < area;
    const float ownLogit = ownsCell ? first.at(thread, kObjectness) : 0.0f;
    const Settings settings = settingsFor(args, image);
    if (thread == 0) survivorCount = 0;
    __syncthreads();
    bool finite = isfinite(ownLogit);
    if (ownsCell && sigmoid(ownLogit) > settings.conf) {
        const unsigned slot = atomicAdd(&survivorCount, 1u);
        offsets[slot] = thread;
        objectness[slot] = sigmoid(ownLogit);
        bestKeys[slot] = 0;
    }
    __syncthreads();

    // Box channels are read only to be checked, so that the status does not depend on where NMS stops.
    const unsigned survivors = survivorCount;
    const unsigned classes = args.config.classCount;
    const unsigned channels = kFirstClass + classes;
    const unsigned valueCount = survivors * channels;
    // Neighbouring threads take values that share memory sectors: a cell's channels, or else a channel's cells.
    const bool alongChannels = first.groupSize >= kChannelsInSector;
    const auto locate = [&](unsigned value) -> Place {
        return alongChannels ? Place{value / channels, value % channels} : Place{value % survivors, value / survivors};
    };
    Tally* tally = args.tallies + image;
    Key* list = args.lists + static_cast<long long>(image) * args.listCapacity;
    for (unsigned start = thread; start < valueCount; start += kLoadsInFlight * kGatherThreads) {
        Place places[kLoadsInFlight];
        float logits[kLoadsInFlight];
#pragma unroll
        for (int i = 0; i < kLoadsInFlight; ++i) {
            const unsigned value = start + i * kGatherThreads;
            places[i] = locate(value);
            logits[i] = value < valueCount ? first.at(offsets[places[i].slot], places[i].channel) : 0.0f;
        }
        Key keys[kLoadsInFlight];
        unsigned found = 0;
#pragma unroll
        for (int i = 0; i < kLoadsInFlight; ++i) {
            const unsigned value = start + i * kGatherThreads;
            const unsigned slot = places[i].slot, channel = places[i].channel;
            keys[i] = 0;
            finite = finite && isfinite(logits[i]);
            if (value >= valueCount || channel < kFirstClass) continue;
            const float score = objectness[slot] * sigmoid(logits[i]);
            if (!(score > settings.conf)) continue;
            const Key key = makeKey(score, (firstIndex + offsets[slot]) * classes + channel - kFirstClass);
            if (settings.multiLabel != 0.0f) {
                keys[i] = key;
                ++found;
            } else {
                atomicMax(&bestKeys[slot], key);
            }
        }
        if (found == 0) continue;
        unsigned place = atomicAdd(&tally->candidates, found);
#pragma unroll
        for (int i = 0; i < kLoadsInFlight; ++i) {
            if (keys[i] != 0 && place < args.listCapacity) list[place++] = keys[i];
        }
    }
    if (!finite) atomicOr(&tally->status, static_cast<unsigned>(kNotFinite));

    __syncthreads();
    if (thread < survivors && bestKeys[thread] != 0) {
        const unsigned place = atomicAdd(&tally->candidates, 1u);
        if (place < args.listCapacity) list[place] = bestKeys[thread];
    }
}

}  // namespace yolo_edge
