"""Watch a server, and talk to it a byte at a time."""

import http.client
import time
from contextlib import closing, contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families


def until(condition):
    """Its first true value."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def wait_for_workers(server, count):
    until(lambda: server.log.read_text().count("startup complete") == count)


def scrape(url):
    """Each sample's value, by its name and its labels' values."""
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", verify=False).text)
    return {
        (sample.name.removeprefix("boxwright_"), *(sample.labels[name] for name in sorted(sample.labels))): sample.value
        for family in families
        for sample in family.samples
    }


@contextmanager
def begun(url, length, body=b"", route="nms", headers=None):
    """A request of which only `body` has been sent."""
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)) as connection:
        connection.request("POST", f"/v1/{route}", body, {"Content-Length": length, **(headers or {})})
        yield connection


def answer_to(connection):
    with connection.getresponse() as response:
        return httpx.Response(response.status, headers=response.getheaders(), content=response.read())
