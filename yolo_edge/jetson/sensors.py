"""A Jetson's power, temperature, clocks and throttling, from sysfs. Nothing is ever written.

jetson-stats reads the same files, but it is AGPL and needs a service that runs as root.
"""

import re
import threading
from pathlib import Path
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Sequence

from yolo_edge.jetson.board import ROOT, read_file

_TOTAL_RAILS = ("POM_5V_IN", "VDD_IN", "VIN")
# Boards with no total have these, which do not contain each other.
_PART_RAILS = (("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))


class Reading(NamedTuple):
    """None where a sensor is missing or unreadable."""

    watts: Optional[float]
    celsius: Optional[float]  # the hottest of the processor's zones
    gpu_mhz: Optional[float]
    cpu_mhz: Optional[float]
    throttled: Optional[bool]


def _number(path: Path) -> Optional[float]:
    text = read_file(path)
    return float(text) if re.fullmatch(r"-?\d+", text) else None


def _largest(paths: Iterable[Path], unit: float) -> Optional[float]:
    values = [value / unit for value in map(_number, paths) if value is not None and value > -100 * unit]
    return max(values, default=None)  # an offline thermal zone reads -256


class _Rail(NamedTuple):
    files: Sequence[Path]
    per_watt: float  # of the product of the files' numbers


def _rails(root: Path) -> Dict[str, _Rail]:
    rails = {}
    for device in sorted((root / "sys/bus/i2c/devices").glob("*")):
        for label in device.glob("iio*device*/rail_name_[0-2]"):
            rails[read_file(label)] = _Rail([label.with_name(f"in_power{label.name[-1]}_input")], 1e3)
        for label in device.glob("hwmon/hwmon*/in[1-3]_label"):
            millivolts_and_milliamps = [label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr")]
            rails[read_file(label)] = _Rail(millivolts_and_milliamps, 1e6)
        for microwatts in device.glob("hwmon/hwmon*/power1_input"):  # the INA238 at the input of Thor's carrier
            rails[read_file(microwatts.with_name("label")) or "VIN"] = _Rail([microwatts], 1e6)
    return rails


class Sensors:
    def __init__(self, root: Path = ROOT) -> None:
        def having(pattern: str, file: str, kinds: str, value: str) -> List[Path]:
            return [folder / value for folder in root.glob(pattern) if re.search(kinds, read_file(folder / file), re.I)]

        rails = _rails(root)
        choices = [*([name] for name in _TOTAL_RAILS), *_PART_RAILS]
        self.rail_names = next((list(names) for names in choices if all(name in rails for name in names)), [])
        self._rails = [rails[name] for name in self.rail_names]
        thermal = "sys/devices/virtual/thermal/"
        self._zones = having(thermal + "thermal_zone*", "type", "cpu|gpu|soc|tj", "temp")
        self._coolers = having(thermal + "cooling_device*", "type", "cpufreq|devfreq|balanced", "cur_state")
        devices = (root / "sys/class/devfreq").glob("*")
        self._gpu = [path / "cur_freq" for path in devices if re.search(r"gpu(-gpc-0)?$|g[pvab]1[01]b$", path.name)]
        self._cpus = list(root.glob("sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq"))
        self._over_current = list(root.glob("sys/class/hwmon/hwmon*/oc[0-9]_event_cnt"))
        self._events = self._count_events()

    def read(self) -> Reading:
        cooling, before, self._events = _largest(self._coolers, 1), self._events, self._count_events()
        known = cooling is not None or bool(self._over_current)
        return Reading(
            watts=self._watts(),
            celsius=_largest(self._zones, 1e3),
            gpu_mhz=_largest(self._gpu, 1e6),
            cpu_mhz=_largest(self._cpus, 1e3),
            throttled=bool(cooling or self._events > before) if known else None,
        )

    def _count_events(self) -> float:
        return sum(_number(path) or 0 for path in self._over_current)

    def _watts(self) -> Optional[float]:
        """Never a part of the sum passed off as the whole."""
        total = 0.0
        for rail in self._rails:
            watts = 1 / rail.per_watt
            for value in map(_number, rail.files):
                if value is None:
                    return None
                watts *= value
            total += watts
        return total if self._rails else None


class Monitor:
    """Reads the sensors on a thread of its own while the block runs."""

    def __init__(self, sensors: Sensors, interval: float = 0.2) -> None:
        self._sensors, self._interval = sensors, interval
        self._readings: List[Reading] = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> "Monitor":
        self._thread.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._stop.set()
        self._thread.join()

    def summary(self) -> Reading:
        """Mean power and clocks, the highest temperature, and whether it ever throttled."""
        watts, celsius, gpu, cpu, throttled = ([v for v in column if v is not None] for column in zip(*self._readings))
        watts_mean, gpu_mean, cpu_mean = (sum(values) / len(values) if values else None for values in (watts, gpu, cpu))
        return Reading(watts_mean, max(celsius, default=None), gpu_mean, cpu_mean, max(throttled, default=None))

    def _sample(self) -> None:
        stopped = False
        while not stopped:
            stopped = self._stop.wait(self._interval)
            self._readings.append(self._sensors.read())
