"""The headers that the server and the SDK both know: a request's id, and an API key."""

import re

from boxwright.core.errors import BadArgumentError

REQUEST_ID = "X-Request-ID"
"""The id in the server's log: the caller's or a proxy's, or else a new one."""
CALL_ID = "Boxwright-Call-ID"
"""The server sends this back as it came. Proxies know nothing of it, so they leave it alone."""


def parse_key(key: object) -> str:
    """Space around it is dropped, since a key that was saved to a file often ends in a line break."""
    if not isinstance(key, str) or not re.fullmatch("[!-~]+", key := key.strip()):
        raise BadArgumentError("An API key is one or more ASCII letters, digits or marks, with no spaces.", "api_key")
    return key
