"""Decodes compressed frames. Run as a script, it serves requests on its standard streams."""

import io
import json
import os
import sys
import tempfile
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

# GDCM tells the processes of JPEG, and of JPEG 2000, by the stream itself. pydicom offers it only
# some of them, so the others go under the name of a relative.
DECODED_AS = {
    **{syntax: syntax for syntax in (uid.RLELossless, *uid.JPEGLSTransferSyntaxes)},
    **dict.fromkeys(uid.JPEGTransferSyntaxes, uid.JPEGLossless),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, uid.JPEG2000),
}
# libjpeg only prints these, and fills the rest of the image with made-up values.
_CORRUPTION_SIGNS = (b"Corrupt JPEG", b"Premature end")


def _decode(stream: bytes, syntax: str, options: dict[str, Any]) -> NDArray:
    decoder = get_decoder(DECODED_AS[uid.UID(syntax)])
    # Named, because another installed plugin may take over a frame that this one finds damaged.
    plugin = "pydicom" if syntax == uid.RLELossless else "gdcm"
    return decoder.as_array(encapsulate([stream]), decoding_plugin=plugin, **options)[0]


def _serve() -> None:
    """A request is a line of JSON, then a frame's stream.

    The answer is a length, then an array in NumPy's format or an error's text.
    """
    warnings.simplefilter("ignore", UserWarning)
    with os.fdopen(os.dup(1), "wb") as replies, tempfile.TemporaryFile(buffering=0) as chatter:
        os.dup2(chatter.fileno(), 1)
        os.dup2(chatter.fileno(), 2)
        for request in sys.stdin.buffer:
            size, syntax, options = json.loads(request)
            reply = io.BytesIO()
            start = chatter.tell()
            try:
                frame = _decode(sys.stdin.buffer.read(size), syntax, options)
                chatter.seek(start)
                printed = chatter.read()
                if any(sign in printed for sign in _CORRUPTION_SIGNS):
                    raise ValueError(printed.decode("latin-1"))
                np.save(reply, frame)
            except Exception as error:
                reply.write((" ".join(str(error).split())[:160] or repr(error)).encode())
            replies.write(reply.tell().to_bytes(8) + reply.getvalue())
            replies.flush()


if __name__ == "__main__":
    _serve()
