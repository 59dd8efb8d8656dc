"""An incremental decoder for AWS's event-stream framing. No I/O.

botocore's decoder parses every frame's headers, which costs more CPU than all other processing of a
token. A frame is: total length, headers length, CRC32 of those two, headers, payload, and CRC32 of
all preceding bytes.
"""

from struct import Struct
from zlib import crc32

from shannon_gateway.backends.errors import BackendError

_PRELUDE = Struct(">III")
_CHECKSUM_BYTES = 4
_MAX_FRAME_BYTES = 25 * 2**20
_PAYLOAD_PART = b":event-type\x07\x00\x0bPayloadPart"
_EVENT = b":message-type\x07\x00\x05event"


class FrameDecoder:
    """Decodes frames. Check `failure` after each call; the payloads returned with it are valid."""

    def __init__(self) -> None:
        self.failure: BackendError | None = None
        self._buffer = bytearray()

    def decode_frames(self, data: bytes) -> bytes:
        buffer = self._buffer
        buffer += data
        payloads = []
        start, buffer_length = 0, len(buffer)
        while buffer_length - start >= _PRELUDE.size:
            length, headers_length, _ = _PRELUDE.unpack_from(buffer, start)
            if not _PRELUDE.size + _CHECKSUM_BYTES + headers_length <= length <= _MAX_FRAME_BYTES:
                self.failure = BackendError("corrupt event stream")
                break
            if start + length > buffer_length:
                break
            payload_start = start + _PRELUDE.size + headers_length
            end = start + length - _CHECKSUM_BYTES
            if crc32(buffer[start:end]) != int.from_bytes(buffer[end : start + length]):
                self.failure = BackendError("corrupt event stream")
                break
            if buffer.find(_PAYLOAD_PART, start, payload_start) >= 0:
                payloads.append(buffer[payload_start:end])
            elif buffer.find(_EVENT, start, payload_start) < 0:
                self.failure = BackendError("SageMaker broke off the stream")
                break
            start += length
        del buffer[:start]
        return b"".join(payloads)
