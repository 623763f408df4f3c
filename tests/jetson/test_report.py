"""yolo-report, on results that the other commands saved."""

import json

import cv2
import pytest

from tests.support import ROOT, command, write_labelled_scene
from yolo_edge.cli import bench, evaluate, report
from yolo_edge.runtime.builder import build_engine


def cells(line):
    return [cell.strip() for cell in line[2:-2].split(" | ")]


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

    rows = [cells(line) for line in capsys.readouterr().out.splitlines() if line.startswith("|")][2:]
    assert [row[7].partition(" on ")[0] for row in rows[:3]] == [
        "measured; AP",
        "measured; AP of its ONNX export",
        "measured",
    ]
    assert [(row[2], bool(row[5])) for row in rows[:3]] == [("FP32", True), ("FP16", True), ("FP32", False)]
    assert rows[0][0] == r"a\|b 160x160, batch 1"
    assert len(rows) > 10 and all(row[7].startswith("published: ") for row in rows[3:])
    assert cv2.imread(str(tmp_path / "chart.png")).std() > 5


def measured(capsys, *files):
    capsys.readouterr()
    report.main(list(map(str, files)))
    return [cells(line) for line in capsys.readouterr().out.splitlines() if "| measured" in line]


def test_an_ap_that_is_not_the_plain_one_is_marked(exported, tmp_path, capsys):
    write_labelled_scene(1, tmp_path / "a.png", tmp_path / "a.txt")
    whole, subset = str(exported("shapes")), str(exported("shapes-subset"))
    files = [tmp_path / f"{number}.jsonl" for number in range(4)]
    bench.main([whole, subset, "--runs", "2", "--json", str(files[0])])
    for file, arguments in zip(files[1:], ([whole, subset], [whole, "--augment"], [whole, "--conf", "0.5"])):
        evaluate.main([*arguments, "--data", str(tmp_path), "--json", str(file)])
    plain, part, augmented, strict = (
        f"{json.loads(line)['ap']:.1f}" for file in files[1:] for line in file.read_text().splitlines()
    )
    assert [(row[5], bool(row[3])) for row in measured(capsys, *files)] == [
        (plain, True),
        (f"{strict} (conf 0.5)", True),
        (f"{augmented} (augmented)", False),
        (f"{part} (2 of 3 classes)", True),
    ]


def test_appended_results_keep_every_timing_and_the_latest_ap_on_each_dataset(tmp_path, capsys):
    timing, score = (
        json.loads((ROOT / f"tests/stored/format-1/{name}.jsonl").read_text()) for name in ("bench", "eval")
    )
    scores = [dict(score, ap=ap, data=data) for ap, data in ((10, "day"), (20, "night"), (30, "day"))]
    records = [timing, timing, *scores, dict(score, ap=40, data="day", model="renamed-classes.onnx")]
    (tmp_path / "all.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    rows = measured(capsys, tmp_path / "all.jsonl")
    assert [row[5] for row in rows] == ["30.0", "20.0"] * 2
    assert "line 1; AP on day" in rows[0][7] and "line 2; AP on night" in rows[3][7]


@pytest.mark.parametrize(
    "text, message",
    [
        pytest.param("[" * 200000, "line 1: not a line of", id="deep"),
        ("{}", "line 1: not a line of"),
        (json.dumps({"format": 2}), "newer yolo-edge"),
        ("\n", "no result"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "results.jsonl").write_text(text)
    result = command("report", tmp_path / "results.jsonl")
    assert result.returncode == 1 and message in result.stderr
