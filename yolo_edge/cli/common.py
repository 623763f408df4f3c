"""What the commands share: messages, exit codes and a few arguments."""

import argparse
import contextlib
import json
import logging
import os
import signal
import sys
from pathlib import Path
from typing import IO, Any, Callable, Dict, Iterator, Optional, Sequence

import yolo_edge
from yolo_edge.errors import YoloEdgeError, packages_explained
from yolo_edge.files import replacing
from yolo_edge.runtime.model import NMS_KINDS
from yolo_edge.runtime.streams.addresses import hide_passwords

_RESTART = "import sys; sys.path[:] = {path}; from {module} import main; main()"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        super().error(hide_passwords(message))  # it repeats the arguments that it could not place


def make_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=command, description=description)
    parser.add_argument("--version", action="version", version=f"yolo-edge {yolo_edge.__version__}")
    parser.add_argument("-v", "--verbose", action="store_true", help="show TensorRT's and nvcc's messages too")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_json(parser: argparse.ArgumentParser, each: str) -> None:
    explanation = f"write a line of JSON for each {each}; - is standard output"
    parser.add_argument("--json", type=_json_destination, metavar="FILE", help=explanation)


def _json_destination(text: str) -> str:
    """Another name for standard output, such as /dev/stdout, would not follow it to its new descriptor."""
    with contextlib.suppress(OSError):
        if os.path.samestat(os.stat(text), os.fstat(1)):
            return "-"
    return text


def add_nms_rule(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--nms", choices=NMS_KINDS, help="the suppression rule (default: the model's own)")
    parser.add_argument("--beta", type=float, metavar="B", help="DIoU-NMS's exponent; selects DIoU")


def add_detector_options(parser: argparse.ArgumentParser, conf: float, iou: Optional[float] = 0.45) -> None:
    parser.add_argument("--conf", type=float, default=conf, metavar="C", help=f"lowest score (default: {conf})")
    own = "the one that the model's framework evaluates with"
    parser.add_argument("--iou", type=float, default=iou, metavar="T", help=f"NMS threshold (default: {iou or own})")
    add_nms_rule(parser)
    labels = parser.add_mutually_exclusive_group()
    labels.add_argument("--multi-label", action="store_const", const=True, help="a box can have several classes")
    labels.add_argument("--best-class", dest="multi_label", action="store_const", const=False, help="or only its best")
    parser.add_argument("--agnostic", action="store_true", help="boxes of different classes suppress each other")
    parser.add_argument("--max-detections", type=int, default=300, metavar="N", help="a frame (default: 300)")


def detector_options(args: argparse.Namespace) -> Dict[str, Any]:
    names = ("conf", "iou", "nms", "beta", "multi_label", "agnostic", "max_detections")
    return {name: getattr(args, name) for name in names}


@contextlib.contextmanager
def json_lines(destination: Optional[str], inputs: Sequence[Path]) -> Iterator[Callable[[Any], None]]:
    """A function that writes one record a line. An earlier file is replaced once there is a record for it."""
    if destination is None or destination == "-":
        yield lambda record: None if destination is None else _write_line(sys.stdout, record)
        return
    path = Path(destination)
    if path.exists() and not path.is_file() and not path.is_dir():  # a pipe or a device
        with path.open("w") as pipe:
            yield lambda record: _write_line(pipe, record)
        return
    if path.resolve() in {source.resolve() for source in inputs}:
        raise YoloEdgeError(f"writing JSON would replace {path}, which is an input; choose another file")
    with contextlib.ExitStack() as scope, contextlib.ExitStack() as pending:
        file = scope.enter_context(pending.enter_context(replacing(path)).open("w"))

        def write(record: Any) -> None:
            _write_line(file, record)
            pending.close()  # from here on it grows in place, so a stopped run keeps its lines

        yield write


def say(result: object) -> None:
    """Print a result, even under the ASCII locale that services get."""
    encoding = sys.stdout.encoding or "utf-8"
    print(str(result).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _write_line(file: IO[str], record: Any) -> None:
    file.write(json.dumps(record) + "\n")
    file.flush()


def _leave_ascii_locale(module: str) -> None:
    """Under a service's locale, Python 3.6 can name no file but in ASCII. Later versions switch to UTF-8 themselves."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("LC_ALL") != "C.UTF-8":
        program = [sys.executable, "-c", _RESTART.format(path=ascii(sys.path), module=module), *sys.argv[1:]]
        os.execve(sys.executable, program, dict(os.environ, LC_ALL="C.UTF-8"))


def _keep_output_for_results() -> None:
    """NVIDIA's camera and codec libraries print to descriptor 1, so results move to a copy and it joins stderr."""
    original = sys.__stdout__
    if original is not None and sys.stdout is original:
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=original.encoding)
        os.dup2(2, 1)


def run(parser: argparse.ArgumentParser, command: Callable[[argparse.Namespace], None], argv: Any) -> None:
    if argv is None:
        _leave_ascii_locale(command.__module__)
    args = parser.parse_args(argv)
    _keep_output_for_results()
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # our one line says what FFmpeg's many would
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    log = logging.getLogger("yolo_edge")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that files are finished
    try:
        with packages_explained():
            command(args)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again on exit
        sys.exit(128 + signal.SIGPIPE)
    except (YoloEdgeError, OSError) as error:
        sys.exit(f"{parser.prog}: error: {hide_passwords(str(error))}")
