import sys

# No registry has an H.264 parser or decoder for JetPack 4's GStreamer 1.14. test_gstreamer_latency.py needs neither.
collect_ignore = ["test_gstreamer_decoder.py"] if sys.version_info < (3, 8) else []
