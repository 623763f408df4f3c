"""Rewriting a pickle of protocol 3 to 5 in protocol 2, the only one that PyTorch's restricted unpickler reads.

Only the spelling changes. The result is scanned and restricted like any other pickle.
"""

import pickle
import struct
from collections.abc import Iterable
from typing import Any

PROTOCOL_2 = pickle.PROTO + b"\2"
_STRINGS = {"SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
_BYTES = {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
# The unpickler cannot add to a set, so sets become sequences, which serve as well for looking things up.
_RESPELT = {
    "PROTO": PROTOCOL_2,
    "EMPTY_SET": pickle.EMPTY_LIST,
    "ADDITEMS": pickle.APPENDS,
    "FROZENSET": pickle.TUPLE,
}
_MAX_NAME = 200  # of a module or a class, which is written out again wherever it is used


def is_later(content: bytes) -> bool:
    return content[:1] == pickle.PROTO and content[1:2] > b"\2"


def as_protocol_2(content: bytes, operations: Iterable[Any]) -> bytes:
    """`operations` are those of one pickle in `content`, as pickletools.genops gives them."""
    rewriter, listed = _Rewriter(), list(operations)
    ends = [position for _, _, position in listed[1:]] + [listed[-1][2] + 1]
    for (code, argument, position), end in zip(listed, ends):
        rewriter.add(code.name, argument, content[position:end])
    return b"".join(rewriter.pieces)


class _Rewriter:
    """Protocol 4 names a class by two strings on the stack, and protocol 2 within the operation.

    So those strings are taken back from the output, and written out wherever the memo would have given them.
    """

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self._memo_size = 0
        self._short_strings: dict[int, str] = {}  # the memo's, which are kept here and not in the output's memo
        self._strings_on_top: list[str] = []

    def add(self, name: str, argument: Any, original: bytes) -> None:
        if name == "FRAME":
            return
        if name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            self._remember(self._memo_size if argument is None else argument)
        elif name in _STRINGS:
            self._push_string(argument)
        elif name.endswith("BINGET") and argument in self._short_strings:
            self._push_string(self._short_strings[argument])
        elif name == "STACK_GLOBAL":
            module, member = self._strings_on_top[-2:]
            if "\n" in module + member:
                raise ValueError("a class's name has a line break")
            del self.pieces[-2:]
            self._write(pickle.GLOBAL + f"{module}\n{member}\n".encode())
        elif name in _BYTES:
            arguments = _string(argument.decode("latin1")) + _string("latin1") + pickle.TUPLE2
            self._write(pickle.GLOBAL + b"_codecs\nencode\n" + arguments + pickle.REDUCE)
        else:
            self._write(_RESPELT.get(name, original))

    def _remember(self, index: int) -> None:
        self._memo_size += 1
        if self._strings_on_top:
            self._short_strings[index] = self._strings_on_top[-1]
        else:
            self._write(pickle.LONG_BINPUT + struct.pack("<I", index))

    def _push_string(self, text: str) -> None:
        if len(text) > _MAX_NAME:
            self._write(_string(text))
        else:
            self.pieces.append(_string(text))
            self._strings_on_top.append(text)

    def _write(self, piece: bytes) -> None:
        self.pieces.append(piece)
        self._strings_on_top.clear()


def _string(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded
