"""Board facts and sensors, on file trees."""

import os
import shutil

import pytest

from tests.jetson.boards import BOARDS, THERMAL, jetson, make_unreadable, v100, write_tree
from yolo_edge.jetson.board import read_board
from yolo_edge.jetson.sensors import Reading, Sensors

EXPECTED = {
    "Nano": ("4.6", 1),
    "TX2": ("4.6", 4),
    "Xavier NX": ("5.1", 1),
    "AGX Xavier": ("5.1", 1 + 2 + 3 + 4 + 5 + 6),
    "AGX Orin": ("6.1 or 6.2", 1 + 2 + 3),
    "Orin Nano": ("7.2", 1),
    "AGX Thor": ("7.0", 7),
}


@pytest.mark.parametrize("name", sorted(BOARDS))
def test_each_board_and_its_sensors(tmp_path, name):
    (jetpack, watts), (_, l4t, cuda, mode, megabytes, *_) = EXPECTED[name], BOARDS[name]
    assert read_board(jetson(tmp_path, name)) == (f"Jetson {name}", l4t, jetpack, cuda, mode, megabytes, 1024, 2048)
    assert Sensors(tmp_path).read() == pytest.approx((watts, 51.25, 921.6, 1479, False))


def test_a_v100_server_is_not_a_jetson(tmp_path):
    assert read_board(v100(tmp_path)) == (None, None, None, "12.6", None, 64000, 1024, 2048)
    assert Sensors(tmp_path).read() == (None,) * 5


@pytest.mark.parametrize("name", sorted(BOARDS))
def test_unreadable_and_missing_sensors_give_nothing_rather_than_a_wrong_figure(tmp_path, name):
    make_unreadable(jetson(tmp_path, name), f"{THERMAL}/thermal_zone1/temp")
    sensor = {"Nano": "in_power0_input", "TX2": "in_power0_input", "AGX Thor": "power1_input"}.get(name, "curr1_input")
    make_unreadable(tmp_path, f"sys/bus/i2c/devices/*/**/{sensor}")
    shutil.rmtree(str(tmp_path / "sys/class/devfreq"))
    assert Sensors(tmp_path).read() == Reading(None, 45.5, None, 1479, False)


def test_a_powered_down_thermal_zone_answers_eagain(tmp_path):
    zone = jetson(tmp_path, "AGX Orin") / THERMAL / "thermal_zone1/temp"
    zone.unlink()
    os.mkfifo(str(zone))
    writer = os.open(str(zone), os.O_RDWR)  # an open pipe with nothing in it answers the same
    try:
        assert Sensors(tmp_path).read().celsius == 45.5
    finally:
        os.close(writer)


def test_a_container_that_hides_the_device_tree(tmp_path):
    shutil.rmtree(str(jetson(tmp_path, "AGX Orin") / "proc/device-tree"))
    (tmp_path / "usr/sbin/nvpmodel").unlink()
    assert read_board(tmp_path)[:5] == ("Jetson of unknown model", "36.4.7", "6.1 or 6.2", "12.6", None)


@pytest.mark.parametrize("file", [f"{THERMAL}/cooling_device0/cur_state", "sys/class/hwmon/hwmon1/oc3_event_cnt"])
def test_throttling_by_heat_or_by_current(tmp_path, file):
    sensors = Sensors(write_tree(jetson(tmp_path, "Orin Nano"), {"sys/class/hwmon/hwmon1/oc3_event_cnt": 7}))
    assert not sensors.read().throttled
    write_tree(tmp_path, {file: 8})
    assert sensors.read().throttled
