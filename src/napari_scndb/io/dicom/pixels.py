"""Stored pixel values. Compressed ones are decoded in a child process, which may crash safely."""

import atexit
import io
import json
import os
import subprocess
import sys
import threading

import numpy as np
from numpy.typing import NDArray

from napari_scndb.errors import InputError
from napari_scndb.io.dicom import decoder
from napari_scndb.io.dicom.files import ImageFile
from napari_scndb.io.reading import reading

_DECODE_TIMEOUT_SECONDS = 120


def read_pixels(file: ImageFile, indices: list[int]) -> NDArray:
    """``[frame, row, column]`` before any rescaling."""
    if file.compressed:
        return _child.decode(file, indices)
    with reading(file.path, "a readable DICOM image"):
        return decoder.read_frames(str(file.path), indices, file.seekable)


class _DecoderProcess:
    """Started on first use and after a crash.

    It is a plain script: multiprocessing would import the user's ``__main__`` again.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()

    def decode(self, file: ImageFile, indices: list[int]) -> NDArray:
        with self._lock:
            try:
                reply = self._ask([str(file.path.absolute()), indices, file.seekable])
            except BaseException:
                self.stop()  # or its late answer would be taken for the next file's
                raise
            if not reply:
                self.stop()
        if not reply.startswith(np.lib.format.MAGIC_PREFIX):
            cause = reply.decode() or "the decoder crashed on it"
            raise InputError(f"{file.path}: the compressed pixel data is damaged ({cause})")
        return np.load(io.BytesIO(reply))

    def _ask(self, request: list[object]) -> bytes:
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
            process.stdin.write(json.dumps(request).encode() + b"\n")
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
