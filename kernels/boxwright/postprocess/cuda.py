"""From a batch's heads to its kept rows, without leaving the GPU.

    gate               decode.cu       lists the rows that could matter
    decode             decode.cu       decodes those, and lists their candidates
    decay_scores       matrix_nms.cu   only with Matrix NMS
    select_detections  selection.cu    orders, suppresses, and goes back to the image
    score_classes      decode.cu       only with `return_class_scores`

Each kernel finds the lengths of its lists on the GPU, so the host waits once, for the answer. The buffers for
candidates and detections are therefore sized by a guess. If either fills, the batch runs once more, with room
that is then known to be enough.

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
from boxwright.devices.stream import Stream
from boxwright.postprocess.heads import Stored
from boxwright.postprocess.job import KeptRows
from boxwright.postprocess.plan import MAX_MATRIX_CANDIDATES, Plan
from boxwright.postprocess.statuses import StatusError
from boxwright.postprocess.structs import Model, SelectionParams, fields_of, point_head, write_model, write_params

_BOX_ALIGNMENT = 16


class Batch(Structure):
    _fields_ = (
        ("params", SelectionParams),
        *fields_of(c_void_p, "transforms counts filtered_rows boxes angles candidates spare max_overlaps seen"),
        *fields_of(c_void_p, "summaries detections class_scores"),
        *fields_of(c_int, "images rows classes"),
        ("candidate_capacity", c_uint),
        ("detection_capacity", c_int),
    )


class Records(NamedTuple):
    """The dtypes of the buffers' elements."""

    Box: np.dtype[np.void]
    Counts: np.dtype[np.void]
    Key: np.dtype[np.void]
    ImageTransform: np.dtype[np.void]
    Detection: np.dtype[np.void]
    Summary: np.dtype[np.void]


def _make_records(real: Real) -> Records:
    def alike(kind: DTypeLike, names: str) -> np.dtype[np.void]:
        return np.dtype([(name, kind) for name in names.split()])

    detection = np.dtype([("box", real, 4), ("score", real), ("class_id", np.int32), ("row", np.int32)])
    padded = detection.itemsize + -detection.itemsize % _BOX_ALIGNMENT
    return Records(
        Box=alike(real, "x1 y1 x2 y2"),
        Counts=alike(np.uint32, "filtered_rows candidates non_finite_row decayed crowded_class huge_row"),
        Key=np.dtype([("sort_key", f"u{np.dtype(real).itemsize}"), ("pair", np.uint32)], align=True),
        ImageTransform=alike(real, "scale_x scale_y pad_left pad_top width height"),
        Detection=np.dtype([*detection.descr, ("padding", np.void, padded - detection.itemsize)]),
        Summary=alike(np.int32, "candidates detections truncated status index"),
    )


RECORDS = {real: _make_records(real) for real in (np.float32, np.float64)}


CANDIDATE_CAPACITY, DETECTION_CAPACITY = 2**15, 2**10
"""The first guess, for each image. There is always room for two candidates a row, if there can be so many."""

_TILE = 512  # as in suppression.cuh
_BLOCKS_A_BATCH, _BLOCKS_AN_IMAGE = 2048, 256  # for lists of unknown length: enough to fill a large GPU
_ANSWER_ALIGNMENT = 16


class _Pass(NamedTuple):
    """One run of the kernels, but for its addresses."""

    batch: Batch
    sizes: tuple[int, ...]
    """In bytes, of the buffers: counts, filtered_rows, boxes, angles, candidates, spare, max_overlaps or seen, answer."""
    detections_at: int
    class_scores_at: int
    """Where those lie in the answer, which starts with the summaries."""
    launches: list[tuple[Kernel, int, bool]]
    """Each kernel, its blocks, and whether it takes the model."""


class _Prepared(NamedTuple):
    geometry: list[object]
    """All that the rest depends on, beside the plan."""
    model: Model
    first_pass: _Pass


def select_rows(gpu: Gpu, plan: Plan, arrays: list[Stored], fits: Array | None, budget: Budget) -> list[KeptRows]:
    """Run a plan on a GPU. Heads that lie there already are read after the work on their caller's stream."""
    return gpu.run(_select_rows, plan, arrays, fits, budget, on_callers_stream=GpuTensor in map(type, arrays))


def _select_rows(
    stream: Stream, plan: Plan, arrays: list[Stored], fits: Array | None, budget: Budget
) -> list[KeptRows]:
    tensors, geometry = [], list[object]((CANDIDATE_CAPACITY, DETECTION_CAPACITY))
    for head, array in zip(plan.heads, arrays, strict=True):
        tensors.append(tensor := stream.upload(array.values if head.is_sparse else array))
        geometry += array.shape, tensor.strides
    prepared: _Prepared | None = plan.for_options.get(_prepare)
    if prepared is None or prepared.geometry != geometry:
        prepared = plan.for_options[_prepare] = _prepare(plan, arrays, tensors, geometry)

    model = Model.from_buffer_copy(prepared.model)
    for struct, head, array, tensor in zip(model.heads, plan.heads, arrays, tensors, strict=False):
        struct.view.data = tensor.address
        if head.is_sparse:
            struct.indices, struct.count = stream.upload(array.indices).address, len(array.indices)
    if plan.layout.priors:
        model.priors = stream.upload_table(plan.layout, plan.layout.priors.table(plan.real)).address
    thresholds = stream.upload(plan.thresholds()).address if plan.options.by_class else None
    fits_at = None if fits is None else stream.upload(fits.astype(plan.real)).address

    run, wanted = prepared.first_pass, plan.options.max_detections
    summaries, answer = _launch(stream, plan, model, run, thresholds, fits_at)
    for candidates, _, truncated, *_ in summaries:
        if candidates > run.batch.candidate_capacity or (truncated and run.batch.detection_capacity < wanted):
            counts = [summary[0] for summary in summaries]
            run = _plan_pass(plan, len(summaries), run.batch.rows, max(counts), min(max(counts), wanted))
            _spend(budget, run.batch, counts)
            summaries, answer = _launch(stream, plan, model, run, thresholds, fits_at)
            break
    return _unpack(plan, run, summaries, answer)


def _prepare(plan: Plan, arrays: list[Stored], tensors: list[GpuTensor], geometry: list[object]) -> _Prepared:
    rows, options = sum(plan.count_rows(arrays)), plan.options
    if (scores := rows * plan.layout.num_classes) > MAX_NUMBER:
        raise OverLimitError(f"An image has {scores:,} scores, over the CUDA back end's limit of {MAX_NUMBER:,}.")
    model = write_model(plan, arrays)
    for struct, head, tensor in zip(model.heads, plan.heads, tensors, strict=False):
        point_head(struct, head, tensor)
    room = min(scores, max(CANDIDATE_CAPACITY, 2 * rows)) if options.multi_label else rows
    first_pass = _plan_pass(plan, len(arrays[0]), rows, room, min(room, DETECTION_CAPACITY, options.max_detections))
    return _Prepared(geometry, model, first_pass)


def _plan_pass(plan: Plan, images: int, rows: int, candidate_capacity: int, detection_capacity: int) -> _Pass:
    options, real, classes, record = plan.options, plan.real, plan.layout.num_classes, RECORDS[plan.real]
    is_matrix, real_bytes = options.nms == "matrix", np.dtype(real).itemsize
    launches = [
        (Kernel("decode.cu", "filter_rows", real), images * blocks_for(rows), True),
        (Kernel("decode.cu", "decode", real), _share_blocks(images, blocks_for(rows * WARP)), True),
    ]
    if is_matrix:
        groups = 1 if options.class_agnostic else classes
        launches.append((Kernel("matrix_nms.cu", "decay_scores", real), _share_blocks(images, groups), False))
    launches.append((Kernel("selection.cu", "select_detections", real, _TILE), images, False))
    if options.return_class_scores:
        blocks = _share_blocks(images, blocks_for(detection_capacity * WARP))
        launches.append((Kernel("decode.cu", "score_classes", real), blocks, True))

    detections_at = -(-images * record.Summary.itemsize // _ANSWER_ALIGNMENT) * _ANSWER_ALIGNMENT
    class_scores_at = detections_at + images * detection_capacity * record.Detection.itemsize
    sizes = (
        images * record.Counts.itemsize,
        images * rows * sizeof(c_int),
        images * rows * record.Box.itemsize,
        images * rows * real_bytes * plan.layout.is_rotated,
        images * candidate_capacity * record.Key.itemsize,
        images * candidate_capacity * record.Key.itemsize,
        images * candidate_capacity * (real_bytes * is_matrix + sizeof(c_int) * (options.nms == "fast")),
        class_scores_at + images * detection_capacity * classes * real_bytes * options.return_class_scores,
    )
    batch = Batch(write_params(plan), images=images, rows=rows, classes=classes)
    batch.candidate_capacity, batch.detection_capacity = candidate_capacity, detection_capacity
    return _Pass(batch, sizes, detections_at, class_scores_at, launches)


def _share_blocks(images: int, wanted_by_each: int) -> int:
    """Return the blocks for a list in each image. If they are fewer than it wants, they take further items in turn."""
    return images * min(wanted_by_each, _BLOCKS_AN_IMAGE, _BLOCKS_A_BATCH // images + 1)


def _launch(
    stream: Stream, plan: Plan, model: Model, run: _Pass, thresholds: int | None, fits: int | None
) -> tuple[list[tuple[int, ...]], Array]:
    """Return each image's `Summary` as a tuple, and the bytes of the whole answer."""
    batch = Batch.from_buffer_copy(run.batch)
    batch.transforms, batch.params.thresholds = fits, thresholds
    counts, batch.filtered_rows, batch.boxes, angles, batch.candidates, batch.spare, own, answer = stream.scratch_many(
        run.sizes
    )
    batch.counts, batch.summaries, batch.detections = counts, answer, answer + run.detections_at
    if batch.params.is_rotated:
        batch.angles = angles
    if batch.params.matrix or batch.params.fast:
        batch.max_overlaps = batch.seen = own
    if plan.options.return_class_scores:
        batch.class_scores = answer + run.class_scores_at
    stream.fill_with_zeros(counts, run.sizes[0])
    for kernel, blocks, takes_model in run.launches:
        stream.launch(kernel, blocks, *((model, batch) if takes_model else (batch,)))
    data = stream.download_bytes(answer, run.sizes[-1])
    return np.ndarray(batch.images, RECORDS[plan.real].Summary, data).tolist(), data


def _spend(budget: Budget, batch: Batch, candidates: list[int]) -> None:
    """A kernel cannot be stopped, so a second pass is charged its worst case. The first's buffers bound its work."""
    budget.check_candidates(batch.candidate_capacity)
    rivals = MAX_MATRIX_CANDIDATES if batch.params.matrix else batch.detection_capacity * batch.params.greedy
    rivals = batch.candidate_capacity if batch.params.fast else rivals
    budget.spend_on_nms(sum(count * min(count, rivals) for count in candidates) // _TILE)  # so many go at once


def _unpack(plan: Plan, run: _Pass, summaries: list[tuple[int, ...]], answer: Array) -> list[KeptRows]:
    """Each array is a copy, since the answer's bytes may be the stream's, which its next call writes over."""
    shape, kept = (len(summaries), run.batch.detection_capacity), []
    detections = np.ndarray(shape, RECORDS[plan.real].Detection, answer, run.detections_at)
    all_class_scores = None
    if plan.options.return_class_scores:
        all_class_scores = np.ndarray((*shape, plan.layout.num_classes), plan.real, answer, run.class_scores_at)
    for image, (_, count, truncated, fault, culprit) in enumerate(summaries):
        if fault:
            raise StatusError(fault, image, culprit)
        own = detections[image, :count]
        class_scores = None if all_class_scores is None else all_class_scores[image, :count].copy()
        class_ids, rows = own["class_id"].astype(np.int64), own["row"].astype(np.int64)
        kept.append(KeptRows(own["box"].copy(), own["score"].copy(), class_ids, bool(truncated), class_scores, rows))
    return kept
