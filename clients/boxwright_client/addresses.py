"""Where a server is."""

from typing import NamedTuple

import httpx

from boxwright.core.errors import BadArgumentError, describe_value

_UNIX = "unix://"


class Address(NamedTuple):
    url: httpx.URL
    socket: str | None
    """The path of a Unix socket, which stands in for the URL's host."""

    @property
    def name(self) -> str:
        """What an error message calls it. It holds no password."""
        return self.socket or self.url.netloc.decode()


def read_address(url: str) -> Address:
    if url.lower().startswith(_UNIX) and (socket := url[len(_UNIX) :]):
        return Address(httpx.URL("http://localhost"), socket)
    if not url.lower().startswith(("http://", "https://")):
        raise BadArgumentError(
            f"url must start with http://, https:// or {_UNIX}, but is {describe_value(url)}.", "url"
        )
    try:
        return Address(httpx.URL(url), None)
    except httpx.InvalidURL as error:
        raise BadArgumentError(f"url is {describe_value(url)}: {error}.", "url") from None
