// Runs a grid on the CPU. Each CUDA thread is a fiber that runs until a barrier or a warp operation.
// Blocks and runnable threads are taken in random order, so code that depends on an order fails here.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "emulator.h"

dim3 threadIdx, blockIdx;

namespace {

constexpr unsigned kMaxThreads = 1024, kWarp = 32;
constexpr size_t kStackBytes = 64 << 10;

struct Fiber {
    jmp_buf resumeAt;
    void* stack;
};

struct Warp {
    unsigned arrived;
    unsigned offered[kWarp];
    unsigned exchanged[kWarp];
};

Fiber fibers[kMaxThreads], scheduler;
Warp warps[kMaxThreads / kWarp];
std::vector<unsigned> runnable, atBarrier;
unsigned current, unfinished;
const std::function<void()>* body;
std::minstd_rand randomness;

// _setjmp and _longjmp skip the system call that swapcontext makes, of which a large test would need millions.
__attribute__((noinline, no_sanitize_address)) void jumpTo(Fiber& fiber) { _longjmp(fiber.resumeAt, 1); }

__attribute__((noinline, no_sanitize_address)) void switchFiber(Fiber& from, Fiber& to) {
    if (!_setjmp(from.resumeAt)) jumpTo(to);
}

void yield() { switchFiber(fibers[current], scheduler); }

void fail(const char* reason) {
    std::fprintf(stderr, "CUDA emulator: %s\n", reason);
    std::abort();
}

void fiberMain() {
    for (;;) {
        yield();
        (*body)();
        --unfinished;
    }
}

__attribute__((noinline, no_sanitize_address)) void startFiber() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fibers[current].stack = std::malloc(kStackBytes);
    context.uc_stack.ss_size = kStackBytes;
    makecontext(&context, fiberMain, 0);
    if (!_setjmp(scheduler.resumeAt)) setcontext(&context);
}

void runBlock(dim3 block) {
    const unsigned size = unfinished = block.x * block.y * block.z;
    runnable.resize(size);
    std::iota(runnable.begin(), runnable.end(), 0u);
    while (!runnable.empty()) {
        std::swap(runnable[randomness() % runnable.size()], runnable.back());
        current = runnable.back();
        runnable.pop_back();
        if (!fibers[current].stack) startFiber();
        threadIdx = dim3(current % block.x, current / block.x % block.y, current / block.x / block.y);
        switchFiber(scheduler, fibers[current]);
        if (atBarrier.size() == size) runnable.swap(atBarrier);
    }
    if (unfinished) fail("some threads wait at a barrier or a warp operation that others never reach");
}

}  // namespace

void __syncthreads() {
    atBarrier.push_back(current);
    yield();
}

const unsigned* emulator::exchange(unsigned mask, unsigned value) {
    if (mask != ~0u) fail("only whole warps are emulated");
    Warp& warp = warps[current / kWarp];
    warp.offered[current % kWarp] = value;
    if (++warp.arrived == kWarp) {
        warp.arrived = 0;
        std::copy(warp.offered, warp.offered + kWarp, warp.exchanged);
        for (unsigned lane = 0; lane < kWarp; ++lane) runnable.push_back(current / kWarp * kWarp + lane);
    }
    yield();
    return warp.exchanged;
}

void emulator::runGrid(const std::function<void()>& kernel, dim3 grid, dim3 block) {
    if (block.x * block.y * block.z > kMaxThreads) fail("a block has too many threads");
    std::vector<unsigned> order(grid.x * grid.y * grid.z);
    std::iota(order.begin(), order.end(), 0u);
    std::shuffle(order.begin(), order.end(), randomness);
    body = &kernel;
    for (const unsigned index : order) {
        blockIdx = dim3(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y);
        runBlock(block);
    }
}
