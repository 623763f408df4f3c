"""What this machine is. Everything is read from files below a root, and anything may be missing."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple, Optional

ROOT = Path("/")
_MAX_FILE_BYTES = 1 << 16

# The model string is unreliable, so the module's part number goes first and its chip second.
_MODULES = (
    ("p3448", "Nano"),
    ("p3636", "TX2 NX"),
    ("p3668", "Xavier NX"),
    ("p2888", "AGX Xavier"),
    ("p3701", "AGX Orin"),
    ("p3767-000[01]", "Orin NX"),
    ("p3767", "Orin Nano"),
    ("jetson-nano", "Nano"),
    ("tegra210", "TX1 or Nano"),
    ("tegra186", "TX2"),
    ("tegra194", "Xavier"),
    ("tegra234", "Orin"),
    ("tegra264", "AGX Thor"),
)
_JETPACKS = {
    "32.6": "4.6",
    "32.7": "4.6",
    **{f"35.{minor}": "5.1" for minor in range(2, 7)},
    "36.3": "6.0",
    "36.4": "6.1 or 6.2",
    "36.5": "6.2",
    "38.2": "7.0",
    "38.4": "7.1",
    "39.2": "7.2",
}
_JETPACK_SERIES = {"32": "4", "34": "5", "35": "5", "36": "6", "38": "7", "39": "7"}


class Board(NamedTuple):
    name: Optional[str]  # None if this is not a Jetson
    l4t: Optional[str]
    jetpack: Optional[str]
    cuda: Optional[str]
    power_mode: Optional[str]
    memory_mb: Optional[int]
    available_mb: Optional[int]
    swap_mb: Optional[int]


def read_file(path: Path) -> str:
    """Empty if it is missing or unreadable, as sensors are that are powered down or for root only."""
    try:
        descriptor = os.open(str(path), os.O_RDONLY | os.O_NONBLOCK)
        try:
            content = os.read(descriptor, _MAX_FILE_BYTES)  # a file object would answer EAGAIN with None
        finally:
            os.close(descriptor)
    except OSError:
        return ""
    return content.decode(errors="replace").strip("\0 \n")


def _find(pattern: str, text: str) -> Optional[str]:
    match = re.search(pattern, text)
    return match and ".".join(match.groups())


def read_board(root: Path = ROOT) -> Board:
    trees = root / "proc/device-tree", root / "sys/firmware/devicetree/base"
    compatible = "".join(read_file(tree / "compatible") for tree in trees)
    l4t = _find(r"R(\d+) \(release\), REVISION: (\d+)\.(\d+)", read_file(root / "etc/nv_tegra_release"))
    module = next((name for pattern, name in _MODULES if re.search(pattern, compatible)), None)
    if module is None and l4t is not None:  # as in a container
        module = "of unknown model"
    toolkit = "".join(read_file(root / "usr/local/cuda" / file) for file in ("version.txt", "version.json"))
    memory = read_file(root / "proc/meminfo")
    sizes = [_find(rf"{key}: *(\d+)", memory) for key in ("MemTotal", "MemAvailable", "SwapTotal")]
    total, available, swap = (None if size is None else int(size) >> 10 for size in sizes)
    return Board(
        name=module and f"Jetson {module}",
        l4t=l4t,
        jetpack=l4t and _JETPACKS.get(l4t.rpartition(".")[0], _JETPACK_SERIES.get(l4t.partition(".")[0])),
        cuda=_find(r"(\d+\.\d+)\.\d+", toolkit),
        power_mode=_power_mode(root),
        memory_mb=total,
        available_mb=available,
        swap_mb=swap,
    )


def _power_mode(root: Path) -> Optional[str]:
    try:
        query = [str(root / "usr/sbin/nvpmodel"), "-q"]
        output = subprocess.run(query, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, timeout=5).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    return _find(r"NV Power Mode: *(\S+)", output.decode(errors="replace"))
