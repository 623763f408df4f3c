// Follows launchers.cu in its translation unit. As nvcc would, it tells the runtime each kernel's parameters.
namespace {

const bool kRegistered[] = {
    emulator::addKernel(preprocess<float>), emulator::addKernel(preprocess<__half>),
    emulator::addKernel(gather<float>),     emulator::addKernel(gather<__half>),
    emulator::addKernel(suppress<float>),   emulator::addKernel(suppress<__half>),
};

}  // namespace
