"""Cameras on loopback: mediamtx, a real RTSP server, fed by ffmpeg."""

import json
import shutil
import signal
import socket
import subprocess
import time

import cv2

from tests.support import need, scene

RATE = 10
PASSWORD = "s3cr3t@(x)!"


def encode_clip(folder, seed, size=(320, 240), codec="libx264", rate=RATE):
    """A still scene with a key frame twice a second."""
    need(shutil.which("ffmpeg"), "ffmpeg")
    suffixes = "png", "mov" if codec == "rawvideo" else "mp4"
    image, clip = (folder / f"{seed}-{size[0]}-{codec}-{rate}.{suffix}" for suffix in suffixes)
    if not clip.exists():
        cv2.imwrite(str(image), scene(seed, size)[0])
        options = f"-t 4 -c:v {codec} -preset ultrafast -tune zerolatency -pix_fmt yuv420p -g {rate // 2}".split()
        if codec == "rawvideo":
            # Unless the file says that it is progressive, ffmpeg sends each frame as two fields.
            options = ["-t", "4", "-c:v", codec, "-pix_fmt", "rgb24", "-field_order", "progressive"]
        source = ["-loop", "1", "-framerate", str(rate), "-i", str(image)]
        subprocess.run(["ffmpeg", "-nostdin", *source, *options, str(clip)], check=True, stderr=subprocess.DEVNULL)
    return clip


class Server:
    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "admin", "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ]
        config = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False)
        config.update(rtspAddress=f"127.0.0.1:{self.port}", rtspTransports=["tcp"], authInternalUsers=users)
        self._config = folder / f"{self.port}.yml"
        self._config.write_text(
            json.dumps(dict(config, logLevel="error", writeQueueSize=4096, paths={"all_others": {}}))
        )
        self._processes = []

    def url(self, number=0, password=PASSWORD):
        return f"rtsp://admin:{password}@127.0.0.1:{self.port}/{number}"

    def start(self, *clips):
        self._processes = [subprocess.Popen(["mediamtx", str(self._config)], cwd=str(self._config.parent))]
        for _ in range(200):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    break
            time.sleep(0.05)
        for number, clip in enumerate(clips):
            source = ["ffmpeg", "-nostdin", "-loglevel", "quiet", "-re", "-stream_loop", "-1", "-i", str(clip)]
            target = ["-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", f"rtsp://127.0.0.1:{self.port}/{number}"]
            # mediamtx drops larger packets of raw video.
            self._processes.append(subprocess.Popen([*source, "-pkt_size", "1200", *target]))
        return self

    def freeze(self, frozen=True):
        self._processes[0].send_signal(signal.SIGSTOP if frozen else signal.SIGCONT)

    def kill(self):
        while self._processes:
            process = self._processes.pop(0)
            process.kill()
            process.wait()
