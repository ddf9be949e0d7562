"""What an API key may be. The server and the SDK hold to the same rule, and neither ever shows one."""

import re

from boxwright.errors import BadArgumentError


def read_key(key: object) -> str:
    """Space around it is dropped, since a key that was saved to a file often ends in a line break."""
    if not isinstance(key, str) or not re.fullmatch("[!-~]+", key := key.strip()):
        raise BadArgumentError("An API key is one or more ASCII letters, digits or marks, with no spaces.", "api_key")
    return key
