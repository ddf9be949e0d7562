"""The two clients: thin shells that send the exchanges, one blocking and one not."""

import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate

import anyio
import httpx

from boxwright import BoxwrightError, Detections, Detector, Evaluation
from boxwright.core.images import GivenImages
from boxwright.evaluation.evaluate import Evaluate
from boxwright.postprocess.calls import Detect, Heads
from boxwright.protocol.headers import parse_key
from boxwright.specs.options import merge_options
from boxwright_client import exchanges
from boxwright_client.addresses import Address, read_address
from boxwright_client.connections import AsyncConnections, Connections
from boxwright_client.detecting import Detecting
from boxwright_client.direct import DirectConnections, is_direct
from boxwright_client.exchanges import Exchange, P, T
from boxwright_client.messages import Request
from boxwright_client.retries import Retries


class _Base(ABC):
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout: float | None = 30.0,
        retries: int = 3,
        sparse: bool = True,
        **http: Any,
    ) -> None:
        """`url` may be `unix:///path/to/socket`. `timeout` is the seconds allowed for connecting and for each read
        or write. A 503 or a failed connection is tried again `retries` times. Without `sparse`, `detect` sends
        whole heads. Other keywords, such as `headers` or `verify`, go to httpx.
        """
        headers = httpx.Headers(http.pop("headers", None))
        if api_key is not None:
            headers["Authorization"] = f"Bearer {parse_key(api_key)}"
        self._retries, self._detecting, self._header_names = retries, Detecting(sparse=sparse), set(headers)
        self._connect(read_address(url), headers, {"timeout": timeout, **http})

    @abstractmethod
    def _connect(self, address: Address, headers: httpx.Headers, settings: dict[str, Any]) -> None:
        """Make the pool. It opens connections as they are needed."""


def _blocking(build: Callable[P, Exchange[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._send(build(*args, **kwargs))

    return _copy_documentation(method, build)


def _awaitable(
    build: Callable[P, Exchange[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._send(build(*args, **kwargs))

    return _copy_documentation(method, build)


def _copy_documentation(method: T, build: Callable[..., object]) -> T:
    """Make `help` show the exchange's name, text and parameters. The server chooses the back end."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [
        own,
        *(one for name, one in inspect.signature(build).parameters.items() if name != "backend"),
    ]
    for name in ("__name__", "__doc__"):
        setattr(method, name, getattr(build, name))
    method.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return method


class Client(_Base):
    """A connection pool to one server, safe to share between threads and forked processes. Each route is a method."""

    def _connect(self, address: Address, headers: httpx.Headers, settings: dict[str, Any]) -> None:
        self._connections = (
            DirectConnections(address, headers, settings["timeout"])
            if is_direct(address, headers, settings)
            else Connections(address, headers, settings)
        )

    inspect = _blocking(exchanges.inspect)
    nms = _blocking(exchanges.nms)
    yolo_box = _blocking(exchanges.yolo_box)
    box_coder = _blocking(exchanges.box_coder)
    prior_box = _blocking(exchanges.prior_box)
    yolo_loss = _blocking(exchanges.yolo_loss)
    yolov3_loss = _blocking(exchanges.yolov3_loss)
    multibox_target = _blocking(exchanges.multibox_target)
    ssd_loss = _blocking(exchanges.ssd_loss)
    detectors = _blocking(exchanges.detectors)
    detector = _blocking(exchanges.detector)
    info = _blocking(exchanges.info)
    healthz = _blocking(exchanges.healthz)
    readyz = _blocking(exchanges.readyz)

    def detect(
        self,
        detector: str | Mapping[str, Any] | Detector,
        heads: Heads,
        images: GivenImages = None,
        options: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> list[Detections]:
        """As `boxwright.Detector.detect`. `detector` is a preset's or the server's name, a spec or a `Detector`.

        Only the rows that could reach the thresholds are sent, whenever that is smaller.
        """
        return self._converse(Detect, detector, heads, images=images, options=merge_options(options, keywords))

    def evaluate(
        self,
        detector: str | Mapping[str, Any] | Detector,
        heads: Heads,
        images: GivenImages = None,
        options: Mapping[str, Any] | None = None,
        *,
        truth: Sequence[Mapping[str, Any]],
        match_iou: float = 0.5,
        loss_options: Mapping[str, Any] | None = None,
        return_loss: bool = True,
        **keywords: Any,
    ) -> list[Evaluation]:
        """As `boxwright.Detector.evaluate`. The heads are sent whole if there is a loss to compute."""
        own = {"truth": truth, "match_iou": match_iou, "loss_options": loss_options or {}, "return_loss": return_loss}
        return self._converse(Evaluate, detector, heads, images=images, options=merge_options(options, keywords), **own)

    def _converse(self, kind: type[Detect], detector: object, heads: object, **others: object) -> list[Any]:
        conversation = self._detecting.converse(kind, detector, heads, **others)
        step = next(conversation)
        while isinstance(step, Exchange):
            try:
                answer = self._send(step)
            except BoxwrightError as error:
                step = conversation.throw(error)
            else:
                step = conversation.send(answer)
        return step.result()

    def _send(self, exchange: Exchange[T]) -> T:
        retries = Retries(self._retries, exchange.path)
        while True:
            try:
                reply = self._connections.send(Request(exchange.path, exchange.frame, self._header_names))
            except BoxwrightError as error:
                time.sleep(retries.pause_after(error))
                continue
            if 200 <= reply.status < 300:
                return exchange.result(reply.body)
            time.sleep(retries.pause_after(reply))

    def close(self) -> None:
        self._connections.close()

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base):
    """A connection pool to one server, for asyncio. Each route is a method to await, with `Client`'s arguments.

    A call may be cancelled at any moment, and the client may serve several event loops.
    """

    def _connect(self, address: Address, headers: httpx.Headers, settings: dict[str, Any]) -> None:
        self._connections = AsyncConnections(address, headers, settings)

    inspect = _awaitable(exchanges.inspect)
    nms = _awaitable(exchanges.nms)
    yolo_box = _awaitable(exchanges.yolo_box)
    box_coder = _awaitable(exchanges.box_coder)
    prior_box = _awaitable(exchanges.prior_box)
    yolo_loss = _awaitable(exchanges.yolo_loss)
    yolov3_loss = _awaitable(exchanges.yolov3_loss)
    multibox_target = _awaitable(exchanges.multibox_target)
    ssd_loss = _awaitable(exchanges.ssd_loss)
    detectors = _awaitable(exchanges.detectors)
    detector = _awaitable(exchanges.detector)
    info = _awaitable(exchanges.info)
    healthz = _awaitable(exchanges.healthz)
    readyz = _awaitable(exchanges.readyz)

    async def detect(
        self,
        detector: str | Mapping[str, Any] | Detector,
        heads: Heads,
        images: GivenImages = None,
        options: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> list[Detections]:
        """Turn a network's outputs into one `Detections` an image. The arguments are those of `Client.detect`."""
        return await self._converse(Detect, detector, heads, images=images, options=merge_options(options, keywords))

    async def evaluate(
        self,
        detector: str | Mapping[str, Any] | Detector,
        heads: Heads,
        images: GivenImages = None,
        options: Mapping[str, Any] | None = None,
        *,
        truth: Sequence[Mapping[str, Any]],
        match_iou: float = 0.5,
        loss_options: Mapping[str, Any] | None = None,
        return_loss: bool = True,
        **keywords: Any,
    ) -> list[Evaluation]:
        """Detect, and compare with the true boxes. The arguments are those of `Client.evaluate`."""
        own = {"truth": truth, "match_iou": match_iou, "loss_options": loss_options or {}, "return_loss": return_loss}
        return await self._converse(
            Evaluate, detector, heads, images=images, options=merge_options(options, keywords), **own
        )

    async def _converse(self, kind: type[Detect], detector: object, heads: object, **others: object) -> list[Any]:
        conversation = self._detecting.converse(kind, detector, heads, **others)
        step = next(conversation)
        while isinstance(step, Exchange):
            try:
                answer = await self._send(step)
            except BoxwrightError as error:
                step = conversation.throw(error)
            else:
                step = conversation.send(answer)
        return step.result()

    async def _send(self, exchange: Exchange[T]) -> T:
        retries = Retries(self._retries, exchange.path)
        while True:
            try:
                reply = await self._connections.send(Request(exchange.path, exchange.frame, self._header_names))
            except BoxwrightError as error:
                await anyio.sleep(retries.pause_after(error))
                continue
            if 200 <= reply.status < 300:
                return exchange.result(reply.body)
            await anyio.sleep(retries.pause_after(reply))

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def __aenter__(self: T) -> T:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
