"""The files of each supported machine, laid out as NVIDIA's kernels lay them out."""

# compatible, L4T, CUDA, power mode, megabytes, the GPU's name in devfreq, and the rails of each power monitor
BOARDS = {
    "Nano": (
        "p3449-0000+p3448-0000 tegra210",
        "32.7.6",
        "10.2",
        "MAXN",
        3956,
        "57000000.gpu",
        ["POM_5V_IN POM_5V_GPU POM_5V_CPU"],
    ),
    "TX2": (
        "quill tegra186",
        "32.7.1",
        "10.2",
        "MAXP_CORE_ARM",
        7854,
        "17000000.gp10b",
        ["VDD_SYS_GPU VDD_SYS_SOC VDD_4V0_WIFI", "VDD_IN VDD_SYS_CPU VDD_SYS_DDR"],
    ),
    "Xavier NX": (
        "p3509-0000+p3668-0001 tegra194",
        "35.4.1",
        "11.4",
        "MODE_15W_6CORE",
        6851,
        "17000000.gv11b",
        ["VDD_IN VDD_CPU_GPU_CV VDD_SOC"],
    ),
    "AGX Xavier": (
        "p2822-0000+p2888-0001 tegra194",
        "35.6.0",
        "11.4",
        "MAXN",
        15692,
        "17000000.gv11b",
        ["GPU CPU SOC", "CV VDDRQ SYS5V"],
    ),
    "AGX Orin": (
        "p3737-0000+p3701-0005 tegra234",
        "36.4.7",
        "12.6",
        "MAXN",
        62801,
        "17000000.ga10b",
        ["VDD_GPU_SOC VDD_CPU_CV VIN_SYS_5V0", "NC VDDQ_VDD2_1V8AO NC"],
    ),
    "Orin Nano": (
        "p3768-0000+p3767-0005 tegra234",
        "39.2.0",
        "13.2",
        "MAXN_SUPER",
        7620,
        "17000000.gpu",
        ["VDD_IN VDD_CPU_GPU_CV VDD_SOC"],
    ),
    "AGX Thor": (
        "p4071-0000+p3834-0008 tegra264",
        "38.2.0",
        "13.0",
        "120W",
        125749,
        "gpu-gpc-0",
        ["VDD_GPU VDD_CPU_SOC_MSS VIN_SYS_5V0"],
    ),
}
_THOR_INPUT = {"name": "ina238", "label": "VIN", "power1_input": 7000000, "in1_input": 28000, "curr1_input": 250}
THERMAL = "sys/devices/virtual/thermal"


def write_tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def memory(megabytes):
    return {"proc/meminfo": f"MemTotal: {megabytes << 10} kB\nMemAvailable: 1048576 kB\nSwapTotal: 2097152 kB"}


def v100(root):
    files = {"usr/local/cuda/version.json": '{"cuda": {"name": "CUDA SDK", "version": "12.6.2"}}', **memory(64000)}
    return write_tree(root, files)


def jetson(root, name):
    """Rail n draws n watts, counting from 1 across the monitors."""
    compatible, l4t, cuda, mode, megabytes, gpu, monitors = BOARDS[name]
    old = l4t.startswith("32")
    files = {
        "proc/device-tree/compatible": "".join(f"nvidia,{part}\0" for part in compatible.split()),
        "etc/nv_tegra_release": "# R{} (release), REVISION: {}, GCID: 1, BOARD: generic".format(*l4t.split(".", 1)),
        f"usr/local/cuda/version.{'txt' if old else 'json'}": f"CUDA Version {cuda}.300"
        if old
        else f'{{"version": "{cuda}.3"}}',
        "usr/sbin/nvpmodel": f'#!/bin/sh\n[ "$*" = -q ] && echo "NV Fan Mode:quiet\nNV Power Mode: {mode}\n0"',
        f"sys/class/devfreq/{gpu}/cur_freq": 921600000,
        "sys/class/devfreq/15340000.vic/cur_freq": 1100000000,
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": 1479000,
        "sys/devices/system/cpu/cpu1/cpufreq/scaling_cur_freq": "<unknown>",
        **memory(megabytes),
    }
    zones = ("CPU-therm", 45500), ("gpu-thermal", 51250), ("PMIC-Die", 100000), ("soc2-thermal", -256000)
    for number, (kind, temperature) in enumerate(zones):
        files.update(
            {f"{THERMAL}/thermal_zone{number}/type": kind, f"{THERMAL}/thermal_zone{number}/temp": temperature}
        )
    for number, (kind, state) in enumerate([("cpu-balanced" if old else "cpufreq-cpu0", 0), ("pwm-fan", 3)]):
        files.update(
            {f"{THERMAL}/cooling_device{number}/type": kind, f"{THERMAL}/cooling_device{number}/cur_state": state}
        )
    for number, rails in enumerate(monitors):
        folder = f"sys/bus/i2c/devices/1-004{number}/" + (f"iio:device{number}" if old else f"hwmon/hwmon{number + 2}")
        for channel, rail in enumerate(rails.split()):
            watts = 3 * number + channel + 1
            if old:
                values = {f"rail_name_{channel}": rail, f"in_power{channel}_input": 1000 * watts}
                values[f"in_power{channel}_trigger_input"] = 99999
            else:
                values = {
                    f"in{channel + 1}_label": rail,
                    f"in{channel + 1}_input": 5000,
                    f"curr{channel + 1}_input": 200 * watts,
                }
                values["in7_label"] = "sum of shunt voltages"
            files.update({f"{folder}/{file}": value for file, value in values.items()})
    if name == "AGX Thor":
        files.update({f"sys/bus/i2c/devices/2-0044/hwmon/hwmon5/{file}": value for file, value in _THOR_INPUT.items()})
    write_tree(root, files)
    (root / "usr/sbin/nvpmodel").chmod(0o755)
    return root


def make_unreadable(root, pattern):
    """Tests may run as root, who can read any file, but not a folder."""
    paths = list(root.glob(pattern))
    assert paths
    for path in paths:
        path.unlink()
        path.mkdir()
