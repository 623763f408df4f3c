// The plugin as TensorRT 8 wants it.
#pragma once

#include <new>

#include "plugin_core.h"

namespace yolo_edge {

class Plugin final : public trt::IPluginV2DynamicExt {
public:
    explicit Plugin(const PluginCore& core) : core_(core) {}

    const char* getPluginType() const noexcept override { return kPluginName; }
    const char* getPluginVersion() const noexcept override { return kPluginVersion; }
    const char* getPluginNamespace() const noexcept override { return ""; }
    void setPluginNamespace(const char*) noexcept override {}

    int32_t initialize() noexcept override { return 0; }
    void terminate() noexcept override {}
    void destroy() noexcept override { delete this; }
    trt::IPluginV2DynamicExt* clone() const noexcept override { return new (std::nothrow) Plugin(core_); }

    size_t getSerializationSize() const noexcept override { return sizeof(Config); }
    void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &core_.config(), sizeof(Config)); }

    int32_t getNbOutputs() const noexcept override { return kOutputCount; }

    trt::DataType getOutputDataType(int32_t index, const trt::DataType*, int32_t) const noexcept override {
        return PluginCore::outputType(index);
    }

    trt::DimsExprs getOutputDimensions(int32_t index, const trt::DimsExprs* inputs, int32_t,
                                       trt::IExprBuilder& builder) noexcept override {
        return core_.outputShape(index, inputs, builder);
    }

    bool supportsFormatCombination(int32_t position, const trt::PluginTensorDesc* tensors, int32_t inputCount,
                                   int32_t) noexcept override {
        return core_.supports(position, inputCount, tensors[position], tensors[0]);
    }

    void configurePlugin(const trt::DynamicPluginTensorDesc*, int32_t, const trt::DynamicPluginTensorDesc*,
                         int32_t) noexcept override {}

    size_t getWorkspaceSize(const trt::PluginTensorDesc* inputs, int32_t, const trt::PluginTensorDesc*,
                            int32_t) const noexcept override {
        return core_.workspaceBytes(inputs[0].dims.d[0]);
    }

    int32_t enqueue(const trt::PluginTensorDesc* descriptions, const trt::PluginTensorDesc*, const void* const* inputs,
                    void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
        return core_.enqueue(descriptions, inputs, outputs, workspace, stream);
    }

private:
    PluginCore core_;
};

class Creator final : public CreatorBase<trt::IPluginCreator> {
public:
    void setPluginNamespace(const char*) noexcept override {}

    Plugin* createPlugin(const char*, const trt::PluginFieldCollection* fields) noexcept override {
        PluginCore core;
        return core.load(fields) ? new (std::nothrow) Plugin(core) : nullptr;
    }

    Plugin* deserializePlugin(const char*, const void* data, size_t bytes) noexcept override {
        PluginCore core;
        return core.load(data, bytes) ? new (std::nothrow) Plugin(core) : nullptr;
    }
};

}  // namespace yolo_edge
