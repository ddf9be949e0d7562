"""What the server and the SDK send each other: binary frames, JSON and headers."""

from boxwright.protocol.frames import (
    FRAME_MAGIC,
    FRAME_MEDIA_TYPE,
    FramePieces,
    list_frame_pieces,
    parse_frame_header,
    split_frame,
    unpack_frame,
)
from boxwright.protocol.headers import CALL_ID, REQUEST_ID, parse_key
from boxwright.protocol.json_text import dump_json

__all__ = [
    "CALL_ID",
    "FRAME_MAGIC",
    "FRAME_MEDIA_TYPE",
    "REQUEST_ID",
    "FramePieces",
    "dump_json",
    "list_frame_pieces",
    "parse_frame_header",
    "parse_key",
    "split_frame",
    "unpack_frame",
]
