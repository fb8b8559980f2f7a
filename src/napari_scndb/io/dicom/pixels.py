"""Stored pixel values. Compressed ones are decoded in a child process, which may crash safely."""

import atexit
import io
import json
import os
import subprocess
import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.datadict import keyword_for_tag
from pydicom.encaps import get_frame
from pydicom.pixels import as_pixel_options, get_decoder

from napari_scndb.errors import InputError
from napari_scndb.io.dicom import decoder
from napari_scndb.io.dicom.files import ImageFile, opened, syntax_of
from napari_scndb.io.dicom.tags import tag_of

_DECODE_TIMEOUT_SECONDS = 120
_PIXEL_MODULE: list[int] = [
    tag_of(keyword)
    for keyword in (
        *("SamplesPerPixel", "PhotometricInterpretation", "NumberOfFrames", "Rows", "Columns"),
        *("BitsAllocated", "BitsStored", "PixelRepresentation"),
    )
]


def read_pixels(file: ImageFile, indices: list[int]) -> NDArray:
    """``[frame, row, column]`` before any rescaling. Padding is NaN."""
    with opened(file.stored, _PIXEL_MODULE) as (header, pixels):
        if pixels is None:
            raise InputError(f"{file.path}: it has lost its pixel data since it was opened")
        syntax, options = syntax_of(header), as_pixel_options(header)
        options |= {"pixel_keyword": keyword_for_tag(pixels.tag), "pixel_vr": pixels.vr}
        if padding := file.padding:
            # Clearing the unused bits would turn a value that uses them into a real one.
            most = 2 ** (options["bits_stored"] - options["pixel_representation"])
            options["correct_unused_bits"] = -most <= padding[0] <= padding[1] < most
        if file.compressed:
            n_frames = options["number_of_frames"]
            streams = (get_frame(pixels.stream, i, number_of_frames=n_frames) for i in indices)
            options["number_of_frames"] = 1
            frames = [_child.decode(file, stream, syntax, options) for stream in streams]
        else:
            decoded = get_decoder(syntax).iter_array(pixels.stream, indices=indices, **options)
            frames = [frame for frame, _ in decoded]
    stored = np.stack(frames)
    if not padding:
        return stored
    return np.where((stored >= padding[0]) & (stored <= padding[1]), np.float32("nan"), stored)


class _DecoderProcess:
    """Started on first use and after a crash.

    It is a plain script: multiprocessing would import the user's ``__main__`` again.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()

    def decode(
        self, file: ImageFile, stream: bytes, syntax: str, options: dict[str, Any]
    ) -> NDArray:
        request = json.dumps([len(stream), syntax, options]).encode() + b"\n" + stream
        with self._lock:
            try:
                reply = self._ask(request)
            except BaseException:
                self.stop()  # or its late answer would be taken for the next file's
                raise
            if not reply:
                self.stop()
        if not reply.startswith(np.lib.format.MAGIC_PREFIX):
            cause = reply.decode() or "the decoder crashed on it"
            raise InputError(f"{file.path}: the compressed pixel data is damaged ({cause})")
        return np.load(io.BytesIO(reply))

    def _ask(self, request: bytes) -> bytes:
        """The child's answer; empty if it died or hung."""
        if self._process is None or self._owner != os.getpid() or self._process.poll() is not None:
            command = [sys.executable, "-P", decoder.__file__]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self._owner = os.getpid()
        process = self._process
        assert process.stdin and process.stdout
        watchdog = threading.Timer(_DECODE_TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            process.stdin.write(request)
            process.stdin.flush()
            size = int.from_bytes(process.stdout.read(8))
            reply = process.stdout.read(size)
        finally:
            watchdog.cancel()
        return reply if len(reply) == size else b""

    def stop(self) -> None:
        if self._process and self._owner == os.getpid():
            self._process.kill()
            self._process.communicate()
        self._process = None


_child = _DecoderProcess()
atexit.register(_child.stop)
