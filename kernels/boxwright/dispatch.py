"""Take a call made in process to the back end that can read its tensors."""

from typing import Any

from boxwright.calls import Call
from boxwright.calls.base import Result
from boxwright.fields import read
from boxwright.gpu_tensors import gpu_of
from boxwright.startup import BackendChoice, open_backend, open_backend_on


def compute(kind: type[Call[Result]], arguments: dict[str, Any], choice: BackendChoice) -> Result:
    for tensor in kind.tensors_among(arguments):
        if (ordinal := gpu_of(tensor)) is not None:
            backend = open_backend_on(ordinal, choice)
            if backend.gpu:  # otherwise `read` refuses the tensor, by name
                arguments |= backend.gpu.borrow({name: arguments[name] for name in kind.tensor_fields})
            break
    else:
        backend = open_backend(choice)
    return backend.run(read(kind, arguments)).result()
