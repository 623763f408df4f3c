"""The readers of video: GStreamer and FFmpeg."""
