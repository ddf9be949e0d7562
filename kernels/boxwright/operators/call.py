"""What the back ends, the server and the SDK need of every operator."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from boxwright.base.fields import Extensible
from boxwright.base.gpu_tensors import GpuTensor
from boxwright.base.quantized import stored_values

Result = TypeVar("Result")


class Response(Extensible, ABC, Generic[Result]):
    """A dataclass with the fields of an operator's HTTP response."""

    @abstractmethod
    def result(self) -> Result:
        """What the operator returns in Python."""


class WholeResponse(Response[Any]):
    """A response that the operator returns in Python as it is."""

    def result(self) -> Any:
        return self


class Call(ABC, Generic[Result]):
    """A dataclass with an operator's arguments. One that `fields.read` has built is safe to compute."""

    name: ClassVar[str]
    response: ClassVar[type[Response[Any]]]
    tensor_fields: ClassVar[tuple[str, ...]] = ()
    """The arguments that hold a tensor, or a list of them. In process, these may be on a GPU."""

    def list_tensors(self) -> list[Any]:
        """Return the stored values of every tensor among the arguments."""
        tensors: list[Any] = []
        for name in self.tensor_fields:
            if (value := getattr(self, name)) is not None:
                tensors += map(stored_values, value if isinstance(value, (list, tuple)) else (value,))
        return tensors

    @property
    def on_gpu(self) -> bool:
        return GpuTensor in map(type, self.list_tensors())

    @property
    def work(self) -> int:
        """A rough measure, in values, by which `auto` chooses a back end."""
        return sum(tensor.size for tensor in self.list_tensors())

    @property
    def is_quick(self) -> bool:
        """Whether a CPU usually takes about a millisecond, and never more than a few dozen, whatever the values."""
        return False

    @property
    def box_pairs(self) -> int:
        """How many times a true box may be compared with something."""
        return 0

    @property
    @abstractmethod
    def batch(self) -> int:
        """The number of images."""

    @property
    @abstractmethod
    def answer_values(self) -> int:
        """The most values that the answer can hold, known before any is computed."""

    def count_working_bytes(self, answer_values: int) -> int:
        """Return the most memory that computing takes on a CPU, with the answer's arrays."""
        return 4 * answer_values

    answer_hint: ClassVar[str] = "Send less at a time."
    """How a caller can make the answer smaller."""
