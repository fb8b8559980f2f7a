"""Decodes frames with pydicom. Run as a script, it serves requests on its standard streams."""

import io
import json
import os
import sys
import tempfile
import warnings

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels import iter_pixels
from pydicom.uid import ImplicitVRLittleEndian

# libjpeg only prints these, and fills the rest of the image with made-up values.
_CORRUPTION_SIGNS = (b"Corrupt JPEG", b"Premature end")


def read_frames(path: str, indices: list[int], seekable: bool) -> NDArray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        if seekable:
            return np.stack(list(iter_pixels(path, indices=indices)))
        dataset = pydicom.dcmread(path, force=True)
        dataset.file_meta.setdefault("TransferSyntaxUID", ImplicitVRLittleEndian)
        return np.stack(list(iter_pixels(dataset, indices=indices)))


def _serve() -> None:
    """Answer each request with a length, then an array in NumPy's format or an error's text."""
    with os.fdopen(os.dup(1), "wb") as replies, tempfile.TemporaryFile(buffering=0) as chatter:
        os.dup2(chatter.fileno(), 1)
        os.dup2(chatter.fileno(), 2)
        for request in sys.stdin:
            reply = io.BytesIO()
            start = chatter.tell()
            try:
                frames = read_frames(*json.loads(request))
                chatter.seek(start)
                printed = chatter.read()
                if any(sign in printed for sign in _CORRUPTION_SIGNS):
                    raise ValueError(printed.decode("latin-1"))
                np.save(reply, frames)
            except Exception as error:
                reply.write((" ".join(str(error).split())[:160] or repr(error)).encode())
            replies.write(reply.tell().to_bytes(8) + reply.getvalue())
            replies.flush()


if __name__ == "__main__":
    _serve()
