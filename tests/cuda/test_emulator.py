"""The emulator is the judge of the kernels, so it has to run sound CUDA rightly and catch the unsound."""

import os
import subprocess
import sys

import numpy as np
import pytest

from boxwright.cuda.kernel import THREADS, Kernel
from tests.emulator.device import EmulatedDevice, LaunchError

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
    return EmulatedDevice(sources=lambda _: SOURCE, **settings)


def kernel(name):
    return Kernel("toy.cu", name, np.float32)


@pytest.mark.parametrize("reverse", [False, True])
def test_shuffles_shared_memory_barriers_and_atomics(reverse):
    device = toy(reverse=reverse)
    total = device.allocate([1], np.int32)
    device.launch(kernel("sum"), 1001, device.upload(np.arange(1001), np.int32), np.int32(1001), total)
    assert device.download(total) == [500_500]


@pytest.mark.parametrize("reverse", [False, True])
def test_ballots(reverse):
    device = toy(reverse=reverse)
    votes = device.allocate([THREADS], np.uint32)
    device.launch(kernel("vote"), THREADS, votes)
    wanted = np.packbits(np.arange(THREADS) % 3 == 0, bitorder="little").view(np.uint32).repeat(32)
    np.testing.assert_array_equal(device.download(votes), wanted)


def test_running_in_reverse_exposes_a_missing_barrier():
    for value, reverse in ((1, False), (2, True)):
        device = toy(reverse=reverse)
        seen = device.allocate([THREADS], np.int32)
        device.launch(kernel("missing_barrier"), THREADS, seen, np.int32(value))
        assert (device.download(seen) == value).all() != reverse


@pytest.mark.parametrize("name", ["stranded_barrier", "stranded_vote"])
def test_waiting_for_a_thread_that_has_returned_is_caught(name):
    with pytest.raises(LaunchError, match="never arrive"):
        toy().launch(kernel(name), THREADS, np.int32(40))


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
    with pytest.raises(LaunchError, match=words):
        toy().launch(kernel("missing_barrier"), THREADS, toy().allocate([THREADS], dtype), *rest)


def test_address_sanitizer_passes_the_kernels_and_catches_an_overrun():
    code = """
import numpy as np
from boxwright import backend, selftest
from tests.cuda.test_emulator import EmulatedDevice, kernel, toy
selftest.proven(backend.cuda_backend(EmulatedDevice(sanitize=True)))
print("the kernels are clean", flush=True)
one_short, total = toy().upload(np.zeros(1000), "i4"), toy().allocate([1], "i4")
toy(sanitize=True).launch(kernel("sum"), 1001, one_short, np.int32(1001), total)
"""
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    environment = os.environ | {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0"}
    run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False)
    assert "the kernels are clean" in run.stdout, run.stderr
    assert "heap-buffer-overflow" in run.stderr
