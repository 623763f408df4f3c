#pragma once

#include "cuda_runtime.h"

namespace emulator {
void runGrid(const std::function<void()>& kernel, dim3 grid, dim3 block);
}
