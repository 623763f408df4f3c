// Follows launchers.cu in its translation unit. As nvcc would, it tells the runtime each kernel's parameters.
namespace {

template <typename T, typename Kind>
bool addDetection() {
    return emulator::addKernel(gather<T, Kind>) && emulator::addKernel(suppress<T, Kind>);
}

template <typename T>
bool addKernels() {
    return emulator::addKernel(preprocess<T>) && addDetection<T, AnchorBased>() && addDetection<T, AnchorFree>();
}

const bool kRegistered = addKernels<float>() && addKernels<__half>();

}  // namespace
