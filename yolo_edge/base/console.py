"""How a command starts, prints and ends."""

import argparse
import logging
import os
import signal
import sys
from typing import Any, Callable, Sequence

from yolo_edge.base.errors import YoloEdgeError, packages_explained
from yolo_edge.base.signals import stopping_in_order
from yolo_edge.base.text_files import may_hold_secret, printable
from yolo_edge.base.version import VERSION

_RESTART = "import sys; sys.path[:] = {path}; from {module} import main; main()"


def make_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=command, description=description)
    parser.add_argument("--version", action="version", version=f"yolo-edge {VERSION}")
    parser.add_argument("-v", "--verbose", action="store_true", help="show TensorRT's and nvcc's messages too")
    return parser


def _printable(text: str) -> str:
    """File names, too, can hold the control characters that command a terminal."""
    return "\n".join(map(printable, text.split("\n")))


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _printable(super().format(record))


def say(result: object) -> None:
    """Print a result, even under the ASCII locale that services get."""
    encoding = sys.stdout.encoding or "utf-8"
    print(_printable(str(result)).encode(encoding, "backslashreplace").decode(encoding), flush=True)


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


def _parse(parser: argparse.ArgumentParser, words: Sequence[str]) -> argparse.Namespace:
    """What may hold a password goes by its number, so no message can repeat it. Only a source gets its text back."""
    stand_ins = [f"<argument {number}>" if _is_address(word) else word for number, word in enumerate(words, 1)]
    secrets = {stand_in: word for stand_in, word in zip(stand_ins, words) if stand_in != word}
    args, unplaced = parser.parse_known_args(stand_ins)
    sources = getattr(args, "sources", None)
    if sources is not None:  # argparse leaves over those that follow an option
        sources += [word for word in unplaced if not word.startswith("-")]
        unplaced = [word for word in unplaced if word.startswith("-")]
        args.sources = [secrets.pop(word, word) for word in sources]
    if unplaced:
        parser.error(f"unrecognized arguments: {' '.join(unplaced)}")
    if secrets:
        parser.error(f"{min(secrets)} looks like a camera's address, but a file belongs there; if it is one, add ./")
    return args


def _is_address(word: str) -> bool:
    is_path = os.path.exists(word) or word.startswith(("./", "../")) or (word.startswith("/") and "@" not in word)
    return may_hold_secret(word) and not is_path


def run(parser: argparse.ArgumentParser, command: Callable[[argparse.Namespace], None], argv: Any) -> None:
    if argv is None:
        _leave_ascii_locale(command.__globals__["__spec__"].name)  # also under `python -m`
    args = _parse(parser, sys.argv[1:] if argv is None else argv)
    _keep_output_for_results()
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")  # our one line says what its many would
    log = logging.getLogger("yolo_edge")
    log.handlers = [logging.StreamHandler()]
    log.handlers[0].setFormatter(_PrintableFormatter())
    log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
    try:
        with stopping_in_order(), packages_explained():
            command(args)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again on exit
        sys.exit(128 + signal.SIGPIPE)
    except (YoloEdgeError, OSError) as error:
        sys.exit(_printable(f"{parser.prog}: error: {error}"))
