// The plugin as TensorRT 10 and 11 want it.
#pragma once

#include <new>

#include "plugin_core.h"

namespace yolo_edge {

class Plugin final : public trt::IPluginV3,
                     public trt::IPluginV3OneCore,
                     public trt::IPluginV3OneBuild,
                     public trt::IPluginV3OneRuntime {
public:
    explicit Plugin(const PluginCore& core) : core_(core) {}

    trt::IPluginCapability* getCapabilityInterface(trt::PluginCapabilityType type) noexcept override {
        if (type == trt::PluginCapabilityType::kBUILD) return static_cast<trt::IPluginV3OneBuild*>(this);
        if (type == trt::PluginCapabilityType::kRUNTIME) return static_cast<trt::IPluginV3OneRuntime*>(this);
        return static_cast<trt::IPluginV3OneCore*>(this);
    }

    const char* getPluginName() const noexcept override { return kPluginName; }
    const char* getPluginVersion() const noexcept override { return kPluginVersion; }
    const char* getPluginNamespace() const noexcept override { return ""; }

    trt::IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(core_); }
    trt::IPluginV3* attachToContext(trt::IPluginResourceContext*) noexcept override { return clone(); }
    const trt::PluginFieldCollection* getFieldsToSerialize() noexcept override { return &fields_; }

    int32_t getNbOutputs() const noexcept override { return kOutputCount; }

    int32_t getOutputDataTypes(trt::DataType* types, int32_t count, const trt::DataType*,
                               int32_t) const noexcept override {
        for (int i = 0; i < count; ++i) types[i] = PluginCore::outputType(i);
        return 0;
    }

    int32_t getOutputShapes(const trt::DimsExprs* inputs, int32_t, const trt::DimsExprs*, int32_t,
                            trt::DimsExprs* outputs, int32_t count, trt::IExprBuilder& builder) noexcept override {
        for (int i = 0; i < count; ++i) outputs[i] = core_.outputShape(i, inputs, builder);
        return 0;
    }

    bool supportsFormatCombination(int32_t position, const trt::DynamicPluginTensorDesc* tensors, int32_t inputCount,
                                   int32_t) noexcept override {
        return core_.supports(position, inputCount, tensors[position].desc, tensors[0].desc);
    }

    int32_t configurePlugin(const trt::DynamicPluginTensorDesc* inputs, int32_t inputCount,
                            const trt::DynamicPluginTensorDesc*, int32_t) noexcept override {
        return core_.accepts(inputs, inputCount) ? 0 : -1;
    }

    int32_t onShapeChange(const trt::PluginTensorDesc* inputs, int32_t inputCount, const trt::PluginTensorDesc*,
                          int32_t) noexcept override {
        return core_.accepts(inputs, inputCount) ? 0 : -1;
    }

    size_t getWorkspaceSize(const trt::DynamicPluginTensorDesc* inputs, int32_t, const trt::DynamicPluginTensorDesc*,
                            int32_t) const noexcept override {
        return core_.workspaceBytes(static_cast<int>(inputs[0].max.d[0]));
    }

    int32_t enqueue(const trt::PluginTensorDesc* descriptions, const trt::PluginTensorDesc*, const void* const* inputs,
                    void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
        return core_.enqueue(descriptions, inputs, outputs, workspace, stream);
    }

private:
    PluginCore core_;
    trt::PluginField field_ = PluginCore::field(&core_.config());
    trt::PluginFieldCollection fields_{1, &field_};
};

class Creator final : public CreatorBase<trt::IPluginCreatorV3One> {
public:
    trt::IPluginV3* createPlugin(const char*, const trt::PluginFieldCollection* fields,
                                 trt::TensorRTPhase) noexcept override {
        PluginCore core;
        return core.load(fields) ? new (std::nothrow) Plugin(core) : nullptr;
    }
};

}  // namespace yolo_edge
