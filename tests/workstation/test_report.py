"""yolo-report, on results that the other commands saved."""

import json

import cv2
import pytest

from tests.support import command, write_labelled_scene
from yolo_edge.cli import bench, evaluate, report
from yolo_edge.runtime.builder import build_engine


def test_results_merge_into_a_table_and_a_chart(emulator, use_tensorrt, exported, tmp_path, capsys):
    use_tensorrt("8.5.2")
    write_labelled_scene(1, tmp_path / "a.png", tmp_path / "a.txt")
    engines = [str(build_engine(exported("shapes"), tmp_path / f"a|b.{p}.trt", precision=p)) for p in ("fp32", "fp16")]
    files = [str(tmp_path / name) for name in ("board.jsonl", "laptop.jsonl", "ap.jsonl")]
    bench.main([*engines, "--runs", "2", "--json", files[0]])
    bench.main([str(exported("shapes-batch")), "--runs", "2", "--json", files[1]])
    evaluate.main([str(exported("shapes")), engines[0], "--data", str(tmp_path), "--json", files[2]])
    capsys.readouterr()
    report.main([*files, "--chart", str(tmp_path / "chart.png")])

    rows = [line[2:-2].split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("|")][2:]
    assert [row[7].partition(" on ")[0] for row in rows[:3]] == [
        "measured; AP",
        "measured; AP of its ONNX export",
        "measured",
    ]
    assert [(row[2], bool(row[5])) for row in rows[:3]] == [("FP32", True), ("FP16", True), ("FP32", False)]
    assert rows[0][0] == r"a\|b 160x160, batch 1"
    assert len(rows) > 10 and all(row[7].startswith("published: ") for row in rows[3:])
    assert cv2.imread(str(tmp_path / "chart.png")).std() > 5


@pytest.mark.parametrize(
    "text, message",
    [("{}", "line 1: not a line of"), (json.dumps({"format": 2}), "newer yolo-edge"), ("\n", "no result")],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "results.jsonl").write_text(text)
    result = command("report", tmp_path / "results.jsonl")
    assert result.returncode == 1 and message in result.stderr
