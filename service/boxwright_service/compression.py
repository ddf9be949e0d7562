"""gzip and deflate, as `Content-Encoding` and `Accept-Encoding` name them."""

import re
import zlib

from boxwright.core.budget import Budget
from boxwright.core.errors import BadBodyError, describe_value
from boxwright_service.bodies import Body
from boxwright_service.limits import Limits
from boxwright_service.transfer import Answer, in_chunks

_WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}  # each also picks zlib's container
_PIECE = 2**14  # zlib holds its output twice, which for one piece is at most 16 MiB
_REFUSED = re.compile(r"\s*q=0(\.0*)?\s*")


def decompress(body: Body, encoding: str, limits: Limits, budget: Budget) -> Body:
    """Decompress a body, and stop as soon as the result is over the limit on a body."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in _WINDOWS:
        raise BadBodyError(f"Content-Encoding must be gzip or deflate, not {describe_value(encoding)}.")
    stream, plain = zlib.decompressobj(_WINDOWS[encoding]), bytearray()
    try:
        for start in range(0, len(body), _PIECE):
            plain += stream.decompress(body[start : start + _PIECE], limits.max_body_bytes + 1 - len(plain))
            limits.check_body(len(plain), "The decompressed body")
            budget.check_memory(len(plain))
            budget.check_time()
            if stream.unused_data:
                raise BadBodyError(f"The body goes on after its {encoding} stream ends.")
    except zlib.error as error:
        raise BadBodyError(f"The body is not {encoding}, as Content-Encoding says: {error}.") from None
    if not stream.eof:
        raise BadBodyError(f"The body stops before its {encoding} stream ends.")
    budget.reserve(len(plain))
    return memoryview(plain)


def compress(answer: Answer, accepted: str, budget: Budget) -> Answer:
    """Return the answer in the first encoding that `accepted` allows, if there is one."""
    for offer in accepted.lower().split(","):
        name, _, weight = offer.partition(";")
        if (name := name.strip()) in _WINDOWS and not _REFUSED.fullmatch(weight):
            stream, pieces = zlib.compressobj(1, wbits=_WINDOWS[name]), []
            for chunk in in_chunks(answer.pieces):
                budget.check_time()
                pieces.append(stream.compress(chunk))
            return Answer([*pieces, stream.flush()], {**answer.headers, "Content-Encoding": name})
    return answer
