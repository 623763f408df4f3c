// Follows launchers.cu in its translation unit. As nvcc would, it tells the runtime each kernel's parameters.
namespace {

template <typename T>
bool addKernels() {
    return emulator::addKernel(preprocess<T>) && emulator::addKernel(gather<T, AnchorBased>) &&
           emulator::addKernel(suppress<T, AnchorBased>);
}

const bool kRegistered = addKernels<float>() && addKernels<__half>();

}  // namespace
