// Second kernel: exact greedy NMS, one block an image.
// Candidates arrive best first in sorted chunks, and are settled a warp-wide tile at a time.
#pragma once

#include "select.cuh"

namespace yolo_edge {

// Whether IoU - (d^2 / c^2)^beta exceeds the threshold. Built without fused multiply-add, this gives
// bit for bit the answers of runtime/host/nms.py.
__device__ __forceinline__ bool suppresses(float4 a, float4 b, const Settings& settings) {
    const float width = fminf(a.z, b.z) - fmaxf(a.x, b.x);
    const float height = fminf(a.w, b.w) - fmaxf(a.y, b.y);
    if (!(width > 0.0f && height > 0.0f)) return false;
    const float shared = width * height;
    const float iou = shared / ((a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - shared);
    if (!(iou > settings.iou)) return false;
    if (!(settings.beta > 0.0f)) return true;

    const float dx = 0.5f * ((a.x + a.z) - (b.x + b.z)), dy = 0.5f * ((a.y + a.w) - (b.y + b.w));
    const float cx = fmaxf(a.z, b.z) - fminf(a.x, b.x), cy = fmaxf(a.w, b.w) - fminf(a.y, b.y);
    const float ratio = (dx * dx + dy * dy) / (cx * cx + cy * cy);
    const float margin = iou - __powf(ratio, settings.beta) - settings.iou;
    if (fabsf(margin) > 1e-4f) return margin > 0.0f;
    // Libraries round a float power differently; they agree on a double one rounded to float.
    return iou - static_cast<float>(exp2(settings.beta * log2(static_cast<double>(ratio)))) > settings.iou;
}

struct Chunk {
    Key unsorted[kNmsThreads];
    float4 boxes[kNmsThreads];
    float scores[kNmsThreads];
    int classes[kNmsThreads];
};

struct Kept {
    float4 boxes[kMaxDetections];
    int classes[kMaxDetections];
    unsigned lostToKept[kNmsWarps];  // lanes of the tile that each warp saw suppressed
    unsigned rivals[kWarp];          // for each lane, the earlier lanes that would suppress it
};

// Keys are unique, so the number of greater ones is a key's place.
template <typename T, typename Kind>
__device__ __forceinline__ void sortAndDecode(const DetectArgs& args, int image, unsigned count, Chunk& chunk) {
    if (threadIdx.x < count) {
        const Key key = chunk.unsorted[threadIdx.x];
        const unsigned classes = args.config.classCount;
        const float4 box = Kind::box(args, findCell<T>(args, image, keyId(key) / classes));
        unsigned place = 0;
#pragma unroll 8
        for (unsigned other = 0; other < count; ++other) place += chunk.unsorted[other] > key;
        chunk.boxes[place] = box;
        chunk.scores[place] = keyScore(key);
        chunk.classes[place] = keyId(key) % classes;
    }
    __syncthreads();
}

// Which of the `size` candidates from `start` survive, as a mask of lanes. Every warp holds the whole
// tile and compares it with its own share of the kept boxes and of the tile itself.
__device__ __forceinline__ unsigned settleTile(const Chunk& chunk, unsigned start, unsigned size, Kept& kept,
                                               unsigned keptCount, const Settings& settings) {
    const unsigned lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const unsigned own = start + min(lane, size - 1);
    const float4 box = chunk.boxes[own];
    const int label = chunk.classes[own];
    const bool agnostic = settings.agnostic != 0.0f;

    bool lost = lane >= size;
    for (unsigned other = warp; other < keptCount; other += kNmsWarps) {
        if ((agnostic || kept.classes[other] == label) && !lost) lost = suppresses(kept.boxes[other], box, settings);
    }
    const unsigned lostLanes = __ballot_sync(kAllLanes, lost);
    if (lane == 0) kept.lostToKept[warp] = lostLanes;
    for (unsigned later = warp; later < size; later += kNmsWarps) {
        const bool competes = lane < later && (agnostic || chunk.classes[start + later] == label);
        const unsigned rivals = __ballot_sync(kAllLanes, competes && suppresses(box, chunk.boxes[start + later], settings));
        if (lane == 0) kept.rivals[later] = rivals;
    }
    __syncthreads();

    unsigned standing = kAllLanes;
    for (int other = 0; other < kNmsWarps; ++other) standing &= ~kept.lostToKept[other];
    const bool stands = standing >> lane & 1;
    const unsigned rivals = stands ? kept.rivals[lane] : 0;
    // Lane n is final after n rounds at the latest, and the only fixed point is the greedy answer.
    unsigned survivors = standing, before;
    do {
        before = survivors;
        survivors = __ballot_sync(kAllLanes, stands && !(rivals & before));
    } while (survivors != before);
    return survivors;
}

template <typename T, typename Kind>
__global__ void __launch_bounds__(kNmsThreads, 2) suppress(const DetectArgs args) {
    __shared__ Selection selection;
    __shared__ Chunk chunk;
    __shared__ Kept kept;

    const int image = blockIdx.x;
    const Tally tally = args.tallies[image];
    const Settings settings = settingsFor(args, image);
    const unsigned limit = settings.maxDetections;
    const int firstRow = image * args.config.capacity;
    float4* outBoxes = reinterpret_cast<float4*>(args.outputs.boxes) + firstRow;
    Key* list = args.lists + static_cast<long long>(image) * args.listCapacity;

    Key low = makeKey(settings.conf, ~0u);
    ListedKeys listed{list, tally.candidates};
    if (listed.count > args.listCapacity) {
        const RescoredKeys<T, Kind> all{args, image, settings.conf, settings.multiLabel != 0.0f};
        low = findCut(all, low, kAboveAllKeys, kMaxCandidates, args.listCapacity, selection);
        listed.count = copyKeys(all, low, kAboveAllKeys, list, selection);
        __syncthreads();
    }

    const unsigned considered = min(listed.count, static_cast<unsigned>(kMaxCandidates));
    unsigned done = 0, keptCount = 0;
    Key high = kAboveAllKeys;
    while (done < considered && keptCount < limit) {
        const bool last = listed.count - done <= kNmsThreads;
        const Key cut = last ? low : findCut(listed, low, high, kNmsThreads / 2, kNmsThreads, selection);
        const unsigned copied = copyKeys(listed, cut, high, chunk.unsorted, selection);
        sortAndDecode<T, Kind>(args, image, copied, chunk);
        const unsigned count = min(copied, considered - done);

        for (unsigned start = 0; start < count && keptCount < limit; start += kWarp) {
            const unsigned size = min(count - start, static_cast<unsigned>(kWarp));
            const unsigned survivors = settleTile(chunk, start, size, kept, keptCount, settings);
            if (threadIdx.x < kWarp && survivors >> threadIdx.x & 1) {
                const unsigned own = start + threadIdx.x;
                const unsigned row = keptCount + __popc(survivors & ((1u << threadIdx.x) - 1));
                if (row < limit) {
                    outBoxes[row] = kept.boxes[row] = chunk.boxes[own];
                    args.outputs.classes[firstRow + row] = kept.classes[row] = chunk.classes[own];
                    args.outputs.scores[firstRow + row] = chunk.scores[own];
                }
            }
            keptCount = min(keptCount + __popc(survivors), limit);
            __syncthreads();
        }
        done += count;
        high = cut;
    }

    for (int row = keptCount + threadIdx.x; row < args.config.capacity; row += kNmsThreads) {
        outBoxes[row] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
        args.outputs.scores[firstRow + row] = 0.0f;
        args.outputs.classes[firstRow + row] = 0;
    }
    if (threadIdx.x == 0) {
        args.outputs.counts[image] = keptCount;
        args.outputs.status[image] = tally.status | (tally.candidates > kMaxCandidates ? kCandidatesCapped : 0) |
                                     (keptCount == limit ? kDetectionsCapped : 0);
    }
}

}  // namespace yolo_edge
