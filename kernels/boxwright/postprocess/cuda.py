"""The CUDA back end: from a batch's heads to its kept rows, without leaving the GPU.

    filter_rows        decode.cu      lists the rows that pass the score filter
    decode             decode.cu      decodes those, and lists their candidates
    decay_scores       selection.cu   only if the NMS method decays scores
    select_detections  selection.cu   orders, suppresses, and goes back to the image
    score_classes      decode.cu      only with `return_class_scores`

Each kernel finds the lengths of its lists on the GPU, so the host waits once, for the results. The buffers for
candidates and detections are therefore sized by a guess. If either fills, the batch runs once more, with capacities
that are then known to be enough.

The structs, the buffers' sizes and the launches are worked out once and kept with the plan. A call then fills in only
the addresses.
"""

from ctypes import Structure, c_int, c_uint, c_void_p, sizeof
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from boxwright.core.budget import Budget
from boxwright.core.errors import OverLimitError
from boxwright.core.tensors import Array, GpuTensor, Real
from boxwright.core.validation import MAX_NUMBER
from boxwright.devices.gpu import Gpu
from boxwright.devices.kernels import WARP, Kernel, blocks_for
from boxwright.devices.stream import Stream, round_up
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.job import KeptRows
from boxwright.postprocess.plan import Plan
from boxwright.postprocess.statuses import StatusError
from boxwright.postprocess.structs import Model, SelectionParams, fields_of, point_head, write_model, write_params

CANDIDATE_CAPACITY = 2**15
"""The first guess for each image. It is raised to two candidates a row, if there can be so many."""
DETECTION_CAPACITY = 2**10
"""The first guess for each image."""

_SELECTION_THREADS = 512  # as in suppression.cuh
_BOX_ALIGNMENT = 16
# These bound the blocks for a list of unknown length, and are enough to fill a large GPU.
_BLOCKS_PER_BATCH = 2048
_MAX_BLOCKS_PER_IMAGE = 256


class Batch(Structure):
    """The ctypes mirror of the kernels' argument, which `csrc/cuda/records.cuh` describes."""

    _fields_ = (
        ("params", SelectionParams),
        *fields_of(c_void_p, "transforms counts filtered_rows boxes angles candidates spare nms_scratch"),
        *fields_of(c_void_p, "summaries detections class_scores"),
        *fields_of(c_int, "images rows classes"),
        ("candidate_capacity", c_uint),
        ("detection_capacity", c_int),
    )


class Records(NamedTuple):
    """The dtypes of the buffers' elements, each named as its C++ struct is."""

    Box: np.dtype[np.void]
    Counts: np.dtype[np.void]
    Key: np.dtype[np.void]
    ImageTransform: np.dtype[np.void]
    Detection: np.dtype[np.void]
    Summary: np.dtype[np.void]


def _make_records(real: Real) -> Records:
    def record_of(kind: DTypeLike, names: str) -> np.dtype[np.void]:
        return np.dtype([(name, kind) for name in names.split()])

    detection = np.dtype([("box", real, 4), ("score", real), ("class_id", np.int32), ("row", np.int32)])
    padding = -detection.itemsize % _BOX_ALIGNMENT
    return Records(
        Box=record_of(real, "x1 y1 x2 y2"),
        Counts=record_of(np.uint32, "filtered_rows candidates non_finite_row decayed crowded_class huge_row"),
        Key=np.dtype([("sort_key", f"u{np.dtype(real).itemsize}"), ("pair", np.uint32)], align=True),
        ImageTransform=record_of(real, "scale_x scale_y pad_left pad_top width height"),
        Detection=np.dtype([*detection.descr, ("padding", np.void, padding)]),
        Summary=record_of(np.int32, "candidates detections truncated status index"),
    )


RECORDS = {real: _make_records(real) for real in (np.float32, np.float64)}


class _BufferSizes(NamedTuple):
    """The bytes in each buffer of a pass. One that is not needed has 0."""

    counts: int
    filtered_rows: int
    boxes: int
    angles: int
    candidates: int
    spare: int
    nms_scratch: int
    results: int
    """The summaries, then the detections, then the class scores, so that one copy fetches them all."""


class _Pass(NamedTuple):
    """One run of the kernels, but for its addresses."""

    batch: Batch
    sizes: _BufferSizes
    detections_offset: int
    class_scores_offset: int
    launches: list[tuple[Kernel, int, bool]]
    """Each kernel, its blocks, and whether it takes the model."""


def select_rows(gpu: Gpu, plan: Plan, arrays: list[Stored], transforms: Array | None, budget: Budget) -> list[KeptRows]:
    """Run a plan on a GPU. Heads that lie there already are read after the work on their caller's stream."""
    return gpu.run(_select_rows, plan, arrays, transforms, budget, on_callers_stream=GpuTensor in map(type, arrays))


def _select_rows(
    stream: Stream, plan: Plan, arrays: list[Stored], transforms: Array | None, budget: Budget
) -> list[KeptRows]:
    tensors = []
    geometry: list[object] = [CANDIDATE_CAPACITY, DETECTION_CAPACITY]  # This is all that the plan does not decide.
    for head, array in zip(plan.heads, arrays, strict=True):
        tensor = stream.upload(array.values if head.is_sparse else array)
        tensors.append(tensor)
        geometry += (array.shape, tensor.strides)
    prepared = plan.for_options.get(_prepare)
    if prepared is None or prepared[0] != geometry:
        prepared = _prepare(plan, arrays, tensors, geometry)
    _, blank_model, run = prepared

    model = Model.from_buffer_copy(blank_model)
    for struct, head, array, tensor in zip(model.heads, plan.heads, arrays, tensors, strict=False):
        struct.view.data = tensor.address
        if head.is_sparse:
            struct.indices = stream.upload(array.indices).address
            struct.count = len(array.indices)
    if plan.layout.priors:
        model.priors = stream.upload_table(plan.layout, plan.layout.priors.table(plan.real)).address
    thresholds_address = stream.upload(plan.thresholds()).address if plan.options.by_class else None
    transforms_address = None if transforms is None else stream.upload(transforms.astype(plan.real)).address

    summaries, results = _launch(stream, plan, model, run, thresholds_address, transforms_address)
    if _was_too_small(plan, run.batch, summaries):
        run = _plan_second_pass(plan, run.batch, [summary[0] for summary in summaries], budget)
        summaries, results = _launch(stream, plan, model, run, thresholds_address, transforms_address)
    return _unpack(plan, run, summaries, results)


def _prepare(
    plan: Plan, arrays: list[Stored], tensors: list[GpuTensor], geometry: list[object]
) -> tuple[list[object], Model, _Pass]:
    """Work out the model and the first pass, and keep them. The model is shared by plans that differ in options."""
    written = plan.for_heads.get(_write_model)
    if written is None or written[0] != geometry:
        written = (geometry, *_write_model(plan, arrays, tensors))
        plan.for_heads[_write_model] = written
    _, model, rows = written
    candidate_capacity = rows
    if plan.options.multi_label:
        candidate_capacity = min(rows * plan.layout.num_classes, max(CANDIDATE_CAPACITY, 2 * rows))
    detection_capacity = min(candidate_capacity, DETECTION_CAPACITY, plan.options.max_detections)
    prepared = (geometry, model, _plan_pass(plan, len(arrays[0]), rows, candidate_capacity, detection_capacity))
    plan.for_options[_prepare] = prepared
    return prepared


def _write_model(plan: Plan, arrays: list[Stored], tensors: list[GpuTensor]) -> tuple[Model, int]:
    """Return the model's struct with its tensors' strides, and the number of rows in one image."""
    rows = sum(plan.count_rows(arrays))
    scores = rows * plan.layout.num_classes
    if scores > MAX_NUMBER:
        raise OverLimitError(f"An image has {scores:,} scores, over the CUDA back end's limit of {MAX_NUMBER:,}.")
    model = write_model(plan, arrays)
    for struct, head, tensor in zip(model.heads, plan.heads, tensors, strict=False):
        point_head(struct, head, tensor)
    return model, rows


def _was_too_small(plan: Plan, batch: Batch, summaries: list[tuple[int, ...]]) -> bool:
    """Return whether any image had more candidates, or more wanted detections, than its buffers hold."""
    wants_more = plan.options.max_detections > batch.detection_capacity
    for candidates, _, truncated, _, _ in summaries:
        if candidates > batch.candidate_capacity or (truncated and wants_more):
            return True
    return False


def _plan_second_pass(plan: Plan, first: Batch, candidate_counts: list[int], budget: Budget) -> _Pass:
    """A kernel cannot be stopped, so a second pass is charged its worst case. The first's buffers bound its work."""
    candidate_capacity = max(candidate_counts)
    detection_capacity = min(candidate_capacity, plan.options.max_detections)
    budget.check_candidates(candidate_capacity)
    method = plan.options.nms_method
    pairs = sum(count * method.count_compared(count, detection_capacity) for count in candidate_counts)
    budget.spend_on_nms(pairs // _SELECTION_THREADS)  # So many are compared at once.
    return _plan_pass(plan, first.images, first.rows, candidate_capacity, detection_capacity)


def _plan_pass(plan: Plan, images: int, rows: int, candidate_capacity: int, detection_capacity: int) -> _Pass:
    classes = plan.layout.num_classes
    batch = Batch(write_params(plan), images=images, rows=rows, classes=classes)
    batch.candidate_capacity = candidate_capacity
    batch.detection_capacity = detection_capacity

    records = RECORDS[plan.real]
    real_bytes = np.dtype(plan.real).itemsize
    method = plan.options.nms_method
    needs_scratch = method.decays_scores or method.compares_with == "better"
    key_bytes = images * candidate_capacity * records.Key.itemsize
    class_score_bytes = images * detection_capacity * classes * real_bytes if plan.options.return_class_scores else 0
    detections_offset = round_up(images * records.Summary.itemsize, _BOX_ALIGNMENT)
    class_scores_offset = detections_offset + images * detection_capacity * records.Detection.itemsize
    sizes = _BufferSizes(
        counts=images * records.Counts.itemsize,
        filtered_rows=images * rows * sizeof(c_int),
        boxes=images * rows * records.Box.itemsize,
        angles=images * rows * real_bytes if plan.layout.is_rotated else 0,
        candidates=key_bytes,
        spare=key_bytes,
        nms_scratch=key_bytes if needs_scratch else 0,
        results=class_scores_offset + class_score_bytes,
    )
    return _Pass(batch, sizes, detections_offset, class_scores_offset, _list_launches(plan, batch))


def _list_launches(plan: Plan, batch: Batch) -> list[tuple[Kernel, int, bool]]:
    real = plan.real
    images = batch.images
    launches = [
        (Kernel("decode.cu", "filter_rows", real), images * blocks_for(batch.rows), True),
        (Kernel("decode.cu", "decode", real), _share_blocks(images, blocks_for(batch.rows * WARP)), True),
    ]
    if plan.options.nms_method.decays_scores:
        groups = 1 if plan.options.class_agnostic else batch.classes
        launches.append((Kernel("selection.cu", "decay_scores", real), _share_blocks(images, groups), False))
    launches.append((Kernel("selection.cu", "select_detections", real, _SELECTION_THREADS), images, False))
    if plan.options.return_class_scores:
        blocks = _share_blocks(images, blocks_for(batch.detection_capacity * WARP))
        launches.append((Kernel("decode.cu", "score_classes", real), blocks, True))
    return launches


def _share_blocks(images: int, wanted_per_image: int) -> int:
    """Return the blocks for a list in each image. If they are fewer than it wants, they take further items in turn."""
    return images * min(wanted_per_image, _MAX_BLOCKS_PER_IMAGE, _BLOCKS_PER_BATCH // images + 1)


def _launch(
    stream: Stream, plan: Plan, model: Model, run: _Pass, thresholds: int | None, transforms: int | None
) -> tuple[list[tuple[int, ...]], Array]:
    """Run a pass. Return each image's `Summary` as a tuple, and the bytes of all the results."""
    sizes = run.sizes
    counts, filtered_rows, boxes, angles, candidates, spare, nms_scratch, results = stream.scratch_many(sizes)
    batch = Batch.from_buffer_copy(run.batch)
    batch.params.thresholds = thresholds
    batch.transforms = transforms
    batch.counts = counts
    batch.filtered_rows = filtered_rows
    batch.boxes = boxes
    batch.candidates = candidates
    batch.spare = spare
    batch.summaries = results
    batch.detections = results + run.detections_offset
    if sizes.angles:
        batch.angles = angles
    if sizes.nms_scratch:
        batch.nms_scratch = nms_scratch
    if plan.options.return_class_scores:
        batch.class_scores = results + run.class_scores_offset

    stream.fill_with_zeros(counts, sizes.counts)
    for kernel, blocks, takes_model in run.launches:
        arguments = (model, batch) if takes_model else (batch,)
        stream.launch(kernel, blocks, *arguments)
    data = stream.download_bytes(results, sizes.results)
    return np.ndarray(batch.images, RECORDS[plan.real].Summary, data).tolist(), data


def _unpack(plan: Plan, run: _Pass, summaries: list[tuple[int, ...]], results: Array) -> list[KeptRows]:
    """Each array is a copy, since the results' bytes may be the stream's, which its next call writes over."""
    shape = (len(summaries), run.batch.detection_capacity)
    all_detections = np.ndarray(shape, RECORDS[plan.real].Detection, results, run.detections_offset)
    all_class_scores = None
    if plan.options.return_class_scores:
        all_class_scores = np.ndarray((*shape, plan.layout.num_classes), plan.real, results, run.class_scores_offset)
    kept = []
    for image, (_, count, truncated, status, index) in enumerate(summaries):
        if status:
            raise StatusError(status, image, index)
        detections = all_detections[image, :count]
        boxes = detections["box"].copy()
        scores = detections["score"].copy()
        class_ids = detections["class_id"].astype(np.int64)
        class_scores = None if all_class_scores is None else all_class_scores[image, :count].copy()
        rows = detections["row"].astype(np.int64)
        kept.append(KeptRows(boxes, scores, class_ids, bool(truncated), class_scores, rows))
    return kept
