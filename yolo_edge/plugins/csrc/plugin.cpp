// Registers the plugin with TensorRT when the library loads.
#include <NvInferVersion.h>
#include <dlfcn.h>

#include <string>

#if NV_TENSORRT_MAJOR < 10
#include "plugin_v2.h"
#else
#include "plugin_v3.h"
#endif

YOLO_EDGE_API yolo_edge::Creator* yolo_edge_plugin_creator() {
    static yolo_edge::Creator creator;
    return &creator;
}

namespace {

// Opened by name rather than linked: the library then builds from headers alone, and finds the
// TensorRT that the process already uses, even a pip wheel's, whose symbols are not global.
__attribute__((constructor)) void registerPlugin() {
    void* tensorrt = dlopen(("libnvinfer.so." + std::to_string(NV_TENSORRT_MAJOR)).c_str(), RTLD_LAZY);
    void* registry = tensorrt ? dlsym(tensorrt, "getPluginRegistry") : nullptr;
    if (!registry) return;
    reinterpret_cast<nvinfer1::IPluginRegistry* (*)()>(registry)()->registerCreator(*yolo_edge_plugin_creator(), "");
}

}  // namespace
