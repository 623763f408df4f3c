#!/bin/bash
# Every check and benchmark that needs a GPU: gpu.sh DATA [RESULTS]
# DATA comes from pack_gpu_data.py. Needs nvcc, pycuda, onnxruntime, OpenCV and pytest, and no network.
# TensorRT, its headers, compute-sanitizer and torchvision are each used if they are there.
set -u -o pipefail
data=$(realpath "${1:?usage: gpu.sh DATA [RESULTS]}")
results=$(realpath -m "${2:-gpu-results}")
cd "$(dirname "$0")/.." && mkdir -p "$results" || exit
export YOLO_EDGE_TEST_DATA=$data PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
python=${PYTHON:-python3}
pytest=("$python" -m pytest --gpu -q -p no:cacheprovider)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failed=()

step() {
    local name=$1
    shift
    echo "== $name, at ${SECONDS} s"
    "$@" 2>&1 | tee -a "$results/$name.log" || failed+=("$name")
}

cli() {
    "$python" -c "from yolo_edge.cli.$1 import main; main()" "${@:2}"
}

step self-test cli doctor --self-test
step tests "${pytest[@]}" tests/plugins/test_{nms,preprocess,plugin}.py tests/runtime/test_{tensorrt_backend,real_engines}.py

if command -v compute-sanitizer >/dev/null; then
    for tool in memcheck racecheck; do
        step $tool compute-sanitizer --tool $tool --error-exitcode 1 "${pytest[@]}" \
            tests/plugins/test_{nms,preprocess}.py -k "not numpy"
    done
else
    echo "compute-sanitizer was not found, so memcheck and racecheck were not run"
fi

step kernels "$python" benchmarks/kernels.py "$data"

if "$python" -c "from yolo_edge.runtime.trt.api import installed_libraries as found; exit(not found())"; then
    for name in yolov5n yolov4-tiny; do
        step engines cli export "$data/exports/$name.onnx" --fp16 -o "$scratch/$name.trt"
    done
    step engines "$python" benchmarks/usual_deployment.py "$data" "$scratch/yolov5n.trt"
    step engines cli bench "$scratch"/*.trt --runs 1000
else
    echo "TensorRT was not found, so no real engine was built or timed"
fi

echo "== finished in ${SECONDS} s; failed: ${failed[*]:-nothing}"
[ ${#failed[@]} = 0 ]
