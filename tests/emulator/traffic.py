"""`make traffic`: count what the GPU benchmark's workload asks of a device. The emulator cannot time it."""

from functools import partial

from benchmarks import workloads
from benchmarks.equality import as_rows, assert_same_rows
from benchmarks.tables import print_table
from boxwright import Detector
from boxwright.postprocess.backend import cuda_backend
from tests.emulator.device import EmulatedDevice

COUNTS = {
    "launches": "Launches",
    "fills": "Memsets",
    "waits": "Waits",
    "uploaded": "Bytes up",
    "downloaded": "Bytes down",
    "allocated": "Bytes allocated",
}


def rows(workload):
    yield "640 px", *COUNTS.values()
    device = EmulatedDevice()
    backend = cuda_backend(device)
    detector = Detector(**workload.spec)
    # A first call uploads the anchors, and fetches the heads to check them for warnings.
    detector.detect([device.put(head) for head in workload.heads], backend=backend)
    for place, batch, dtype in (
        ("GPU", 1, "float32"),
        ("GPU", 32, "float32"),
        ("host", 1, "float32"),
        ("host", 1, "float16"),
    ):
        heads = [head.astype(dtype).repeat(batch, axis=0) for head in workload.heads]
        sent = [device.put(head) for head in heads] if place == "GPU" else heads
        counts = {}
        for threshold in (0.25, 0.001):
            detect = partial(detector.detect, score_threshold=threshold, multi_label=True, clip=False)
            device.traffic.clear()
            for got, wanted in zip(detect(sent, backend=backend), detect(heads, backend="numpy"), strict=True):
                assert_same_rows(got, as_rows(wanted))
            counts.setdefault(tuple(f"{device.traffic[key]:,}" for key in COUNTS), []).append(str(threshold))
        for cells, thresholds in counts.items():
            yield f"Batch {batch}, {dtype} on the {place}, threshold {' or '.join(thresholds)}", *cells


if __name__ == "__main__":
    kind, heads = workloads.from_command_line(__doc__)
    print(f"{kind} heads on the emulator. Results are checked against NumPy's.")
    print_table(rows(heads.large))
