// Plays TensorRT's part toward the compiled plugin, through whichever interface the headers call for.
// Built under libnvinfer's name, so that the plugin registers here.
#include <NvInferRuntime.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

using namespace nvinfer1;

#if NV_TENSORRT_MAJOR < 10
using Plugin = IPluginV2DynamicExt;
using Creator = IPluginCreator;
using Extent = int32_t;
#else
using Plugin = IPluginV3;
using Creator = IPluginCreatorV3One;
using Extent = int64_t;
#endif

namespace {

Creator* creator;

bool recordCreator(void*, Creator* given, const char*) { return (creator = given); }

struct Constant : IDimensionExpr, apiv::VDimensionExpr {
    explicit Constant(Extent value) : value(value) { mImpl = this; }
    bool isConstant() const override { return true; }
    Extent getConstantValue() const override { return value; }
#if NV_TENSORRT_MAJOR >= 10
    bool isSizeTensor() const override { return false; }
#endif
    Extent value;
};

struct Expressions : IExprBuilder, apiv::VExprBuilder {
    Expressions() { mImpl = this; }
    const IDimensionExpr* constant(Extent value) override {
        constants.emplace_back(value);
        return &constants.back();
    }
    const IDimensionExpr* operation(DimensionOperation, const IDimensionExpr&, const IDimensionExpr&) override {
        return nullptr;
    }
#if NV_TENSORRT_MAJOR >= 10
    const IDimensionExpr* declareSizeTensor(int32_t, const IDimensionExpr&, const IDimensionExpr&) override {
        return nullptr;
    }
#endif
    std::deque<Constant> constants;
};

// Python's view of a tensor.
struct Tensor {
    int type, format, rank, dims[4];
};

template <typename Description>
std::vector<Description> describe(const Tensor* tensors, int count);

template <>
std::vector<PluginTensorDesc> describe(const Tensor* tensors, int count) {
    std::vector<PluginTensorDesc> all(count);
    for (int i = 0; i < count; ++i) {
        all[i].type = static_cast<DataType>(tensors[i].type);
        all[i].format = static_cast<TensorFormat>(tensors[i].format);
        all[i].dims.nbDims = tensors[i].rank;
        std::copy_n(tensors[i].dims, tensors[i].rank, all[i].dims.d);
    }
    return all;
}

template <>
std::vector<DynamicPluginTensorDesc> describe(const Tensor* tensors, int count) {
    std::vector<DynamicPluginTensorDesc> all;
    for (const PluginTensorDesc& tensor : describe<PluginTensorDesc>(tensors, count)) {
        all.emplace_back();
        all.back().desc = tensor;
        all.back().min = all.back().max = tensor.dims;
    }
    return all;
}

#if NV_TENSORRT_MAJOR < 10
using BuildDescription = PluginTensorDesc;
Plugin* building(Plugin* plugin) { return plugin; }
Plugin* running(Plugin* plugin) { return plugin; }
#else
using BuildDescription = DynamicPluginTensorDesc;
auto building(Plugin* plugin) {
    return static_cast<IPluginV3OneBuild*>(plugin->getCapabilityInterface(PluginCapabilityType::kBUILD));
}
auto running(Plugin* plugin) {
    return static_cast<IPluginV3OneRuntime*>(plugin->getCapabilityInterface(PluginCapabilityType::kRUNTIME));
}
#endif

}  // namespace

extern "C" {

// Each version declares other methods, but the plugin calls only one: so every slot of the table is that one.
IPluginRegistry* getPluginRegistry() noexcept {
    static std::vector<decltype(&recordCreator)> methods(64, recordCreator);
    static void* registry = methods.data();
    return reinterpret_cast<IPluginRegistry*>(&registry);
}

bool host_has_creator(const char* name, const char* version) {
    return creator && !std::strcmp(creator->getPluginName(), name) && !std::strcmp(creator->getPluginVersion(), version);
}

Plugin* host_create(const char* fieldName, const void* words, int count) {
    const PluginField field(fieldName, words, PluginFieldType::kINT32, count);
    const PluginFieldCollection fields{1, &field};
#if NV_TENSORRT_MAJOR < 10
    return static_cast<Plugin*>(creator->createPlugin("nms", &fields));
#else
    return creator->createPlugin("nms", &fields, TensorRTPhase::kBUILD);
#endif
}

size_t host_serialize(Plugin* plugin, void* out) {
#if NV_TENSORRT_MAJOR < 10
    plugin->serialize(out);
    return plugin->getSerializationSize();
#else
    const PluginField& field = running(plugin)->getFieldsToSerialize()->fields[0];
    std::memcpy(out, field.data, field.length * 4);
    return field.length * 4;
#endif
}

Plugin* host_deserialize(const void* data, size_t bytes) {
#if NV_TENSORRT_MAJOR < 10
    return static_cast<Plugin*>(creator->deserializePlugin("nms", data, bytes));
#else
    const PluginField field(creator->getFieldNames()->fields[0].name, data, PluginFieldType::kINT32, bytes / 4);
    const PluginFieldCollection fields{1, &field};
    return creator->createPlugin("nms", &fields, TensorRTPhase::kRUNTIME);
#endif
}

// Destroys the original, so that a clone which points into it is caught.
Plugin* host_clone(Plugin* plugin) {
#if NV_TENSORRT_MAJOR < 10
    Plugin* clone = plugin->clone();
    plugin->destroy();
#else
    Plugin* clone = running(plugin)->attachToContext(nullptr);
    delete plugin;
#endif
    return clone;
}

// Fills in the outputs after the inputs. Returns their number, or -1 if the plugin refuses the tensors.
int host_negotiate(Plugin* plugin, Tensor* tensors, int inputCount) {
    const int count = building(plugin)->getNbOutputs();
    Expressions expressions;
    std::vector<DimsExprs> inputs(inputCount), outputs(count);
    std::vector<DataType> inputTypes, types(count);
    for (int i = 0; i < inputCount; ++i) {
        inputTypes.push_back(static_cast<DataType>(tensors[i].type));
        inputs[i].nbDims = tensors[i].rank;
        for (int axis = 0; axis < tensors[i].rank; ++axis) inputs[i].d[axis] = expressions.constant(tensors[i].dims[axis]);
    }
#if NV_TENSORRT_MAJOR < 10
    for (int i = 0; i < count; ++i) {
        outputs[i] = plugin->getOutputDimensions(i, inputs.data(), inputCount, expressions);
        types[i] = plugin->getOutputDataType(i, inputTypes.data(), inputCount);
    }
#else
    building(plugin)->getOutputShapes(inputs.data(), inputCount, nullptr, 0, outputs.data(), count, expressions);
    building(plugin)->getOutputDataTypes(types.data(), count, inputTypes.data(), inputCount);
#endif
    for (int i = 0; i < count; ++i) {
        Tensor& output = tensors[inputCount + i] = {static_cast<int>(types[i]), 0, outputs[i].nbDims, {}};
        for (int axis = 0; axis < output.rank; ++axis) output.dims[axis] = outputs[i].d[axis]->getConstantValue();
    }
    const auto all = describe<BuildDescription>(tensors, inputCount + count);
    for (int position = 0; position < inputCount + count; ++position) {
        if (!building(plugin)->supportsFormatCombination(position, all.data(), inputCount, count)) return -1;
    }
    return count;
}

size_t host_workspace(Plugin* plugin, const Tensor* tensors, int inputCount, int outputCount) {
    const auto all = describe<BuildDescription>(tensors, inputCount + outputCount);
    return building(plugin)->getWorkspaceSize(all.data(), inputCount, all.data() + inputCount, outputCount);
}

int host_enqueue(Plugin* plugin, const Tensor* tensors, int inputCount, int outputCount, void* const* addresses,
                 void* workspace, cudaStream_t stream) {
    const auto all = describe<PluginTensorDesc>(tensors, inputCount + outputCount);
#if NV_TENSORRT_MAJOR >= 10
    if (running(plugin)->onShapeChange(all.data(), inputCount, all.data() + inputCount, outputCount)) return -1;
#endif
    return running(plugin)->enqueue(all.data(), all.data() + inputCount, addresses, addresses + inputCount, workspace,
                                    stream);
}

}  // extern "C"
