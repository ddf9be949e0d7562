"""The emulator is the judge of the kernels, so it has to run sound CUDA rightly and catch the unsound."""

import numpy as np
import pytest

from boxwright.devices.kernels import THREADS, Kernel, blocks_for
from boxwright.devices.stream import Stream
from tests.emulator.device import EmulatedDevice
from tests.emulator.modules import LaunchError
from tests.support.sanitizers import under_address_sanitizer

pytestmark = pytest.mark.emulated

SOURCE = """
extern "C" __global__ void sum(const int* values, int count, int* total) {
    __shared__ int warps[8];
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    int value = at < count ? values[at] : 0;
    for (int distance = 16; distance; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x < 8) atomicAdd(total, warps[threadIdx.x]);
}
extern "C" __global__ void vote(unsigned* votes) { votes[threadIdx.x] = __ballot_sync(~0u, threadIdx.x % 3 == 0); }
extern "C" __global__ void missing_barrier(int* seen, int value) {
    __shared__ int shared;
    if (threadIdx.x == 0) shared = value;
    seen[threadIdx.x] = shared;
}
extern "C" __global__ void stranded_barrier(int count) { if (threadIdx.x < count) __syncthreads(); }
extern "C" __global__ void stranded_vote(int count) { if (threadIdx.x < count) __ballot_sync(~0u, 1); }
"""


def toy(**settings):
    return Stream(EmulatedDevice(sources=lambda _: SOURCE, **settings), {})


def kernel(name):
    return Kernel("toy.cu", name, np.float32)


def total_of(stream, values, count):
    total = stream.zeros([1], np.int32)
    stream.launch(kernel("sum"), blocks_for(count), stream.upload(values.astype(np.int32)), np.int32(count), total)
    return stream.download(total)[0].item()


@pytest.mark.parametrize("reverse", [False, True])
def test_shuffles_shared_memory_barriers_and_atomics(reverse):
    assert total_of(toy(reverse=reverse), np.arange(1001), 1001) == 500_500


@pytest.mark.parametrize("reverse", [False, True])
def test_ballots(reverse):
    stream = toy(reverse=reverse)
    votes = stream.allocate([THREADS], np.uint32)
    stream.launch(kernel("vote"), 1, votes)
    wanted = np.packbits(np.arange(THREADS) % 3 == 0, bitorder="little").view(np.uint32).repeat(32)
    np.testing.assert_array_equal(*stream.download(votes), wanted)


def test_running_in_reverse_exposes_a_missing_barrier():
    for value, reverse in ((1, False), (2, True)):
        stream = toy(reverse=reverse)
        seen = stream.allocate([THREADS], np.int32)
        stream.launch(kernel("missing_barrier"), 1, seen, np.int32(value))
        assert (stream.download(seen)[0] == value).all() != reverse


@pytest.mark.parametrize("name", ["stranded_barrier", "stranded_vote"])
def test_waiting_for_a_thread_that_has_returned_is_caught(name):
    stream = toy()
    stream.launch(kernel(name), 1, np.int32(40))
    with pytest.raises(LaunchError, match="never arrive"):
        stream.download()
    assert total_of(stream, np.arange(5), 5) == 10


@pytest.mark.parametrize(
    ("dtype", "rest", "words"),
    [
        (np.int32, [], "takes 2 arguments, not 1"),
        (np.int32, [1], "argument 1 is Python's int"),
        (np.int32, [np.int64(1)], "argument 1 is i8, but the kernel takes i4 in 4 bytes"),
        (np.int32, [np.float32(1)], "argument 1 is f4"),
        (np.float32, [np.int32(1)], r"argument 0 is \*f4, but the kernel takes \*i4"),
    ],
)
def test_a_launch_is_checked_against_the_kernels_parameters(dtype, rest, words):
    stream = toy()
    with pytest.raises(LaunchError, match=words):
        stream.launch(kernel("missing_barrier"), 1, stream.allocate([THREADS], dtype), *rest)


def test_work_waits_for_its_own_stream():
    device = EmulatedDevice()
    memory = device.allocate(4)
    stream = device.new_stream()
    other = device.new_stream()
    device.zero(stream, memory.ptr, 4)
    other.synchronize()
    assert memory.bytes.all()
    stream.synchronize()
    assert not memory.bytes.any()


def test_memory_that_is_freed_under_queued_work_is_caught():
    device = EmulatedDevice()
    memory = device.allocate(4)
    stream = device.new_stream()
    device.zero(stream, memory.ptr, 4)
    del memory
    with pytest.raises(LaunchError, match="freed while work on it was queued"):
        stream.synchronize()


def test_address_sanitizer_catches_an_overrun_of_one_element():
    code = f"from {__name__} import *; total_of(toy(sanitize=True), np.zeros(1000), 1001)"
    assert "heap-buffer-overflow" in under_address_sanitizer("-c", code).stderr
