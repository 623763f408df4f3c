"""Engine build, Detector and its backends, sources and evaluation. Runs on Python 3.6."""
