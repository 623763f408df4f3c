"""The machine at hand: its facts, sensors and faults, and the benchmark. Runs on Python 3.6."""
