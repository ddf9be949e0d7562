"""What the back ends, the server and the SDK need of every operator."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from boxwright.fields import Extensible

Result = TypeVar("Result")


class Response(Extensible, ABC, Generic[Result]):
    """A dataclass with the fields of an operator's HTTP response."""

    @abstractmethod
    def result(self) -> Result:
        """What the operator returns in Python."""


class Call(ABC, Generic[Result]):
    """A dataclass with an operator's arguments. One that `fields.read` has built is safe to compute."""

    name: ClassVar[str]
    response: ClassVar[type[Response[Any]]]

    @property
    @abstractmethod
    def batch(self) -> int:
        """The number of images."""

    @property
    @abstractmethod
    def answer_values(self) -> int:
        """The most values that the answer can hold, known before any is computed."""

    answer_hint: ClassVar[str] = "Send less at a time."
    """How a caller can make the answer smaller."""
