"""The headers that tie an answer to its request."""

REQUEST_ID = "X-Request-ID"
"""The id in the server's log: the caller's or a proxy's, or else a new one."""
CALL_ID = "Boxwright-Call-ID"
"""The server sends this back as it came. Proxies know nothing of it, so they leave it alone."""
