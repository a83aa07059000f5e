"""An upload button for files of any size."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from afford_lib.storage.images import PHOTO_SUFFIXES

MAX_BYTES = 300_000_000


class Upload(anywidget.AnyWidget):
    """Calls `on_file(name, content)`, with None for the content of a file that is too large."""

    _esm = Path(__file__).with_name("upload.js").read_text(encoding="utf-8")
    accept = traitlets.Unicode(",".join(sorted(PHOTO_SUFFIXES))).tag(sync=True)
    limit = traitlets.Int(MAX_BYTES).tag(sync=True)

    def __init__(self, on_file: Callable[[str, bytes | None], None]) -> None:
        super().__init__()
        self._on_file, self._received = on_file, bytearray()
        self.on_msg(self._add_piece)

    def _add_piece(self, _: object, piece: dict[str, Any], buffers: list[memoryview]) -> None:
        self._received[piece["start"] :] = b"".join(buffers)
        if piece["size"] > MAX_BYTES:
            self._on_file(piece["name"], None)
        elif len(self._received) == piece["size"]:
            content, self._received = bytes(self._received), bytearray()
            self._on_file(piece["name"], content)
