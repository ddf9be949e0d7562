"""From a batch's rows to its detections, without leaving the GPU.

    gate               candidates.cuh   lists the rows that could matter
    decode             candidates.cuh   decodes those, and lists their candidates
    decay_scores       matrix_nms.cu    only with Matrix NMS
    select_detections  selection.cu     orders, suppresses, and maps to the image
    score_classes      candidates.cuh   only with `return_class_scores`

Each kernel finds the lengths of its lists on the GPU, so the host waits once, for the answer. The buffers for
candidates and detections are therefore sized by a guess. If either fills, the batch runs once more, with room
that is then known to be enough.
"""

from collections.abc import Iterator, Sequence
from ctypes import Structure, c_int, sizeof
from typing import NamedTuple

import numpy as np

from boxwright.allowance import allowance
from boxwright.arrays import Array, Real, blame
from boxwright.calls.detect import scale_refusal
from boxwright.calls.selecting import LARGEST_COORDINATE, MOST_MATRIX_CANDIDATES, Selecting, crowding_refusal
from boxwright.cuda.kernel import WARP, Kernel, blocks_for
from boxwright.cuda.lane import Lane
from boxwright.cuda.records import Fault, Job, records
from boxwright.errors import InputError, OverLimitError
from boxwright.fields import LARGEST
from boxwright.images import Image, Resize, Size

CANDIDATE_ROOM, DETECTION_ROOM = 2**15, 2**10
"""The first guess, for each image. There is always room for two candidates a row, if there can be so many."""

_TILE = 512  # as in suppression.cuh
_BLOCKS_A_BATCH, _BLOCKS_AN_IMAGE = 2048, 256  # for lists of unknown length: enough to fill a large GPU


class Rows(NamedTuple):
    """A batch's rows, as one `.cu` file reads them."""

    file: str
    model: Structure
    per_image: int
    classes: int
    background: int | None
    gate: float
    box_type: Real
    score_type: Real

    @property
    def real(self) -> Real:
        """The wider type, which holds the other exactly."""
        return self.box_type if self.score_type is np.float32 else self.score_type


class Canvas(NamedTuple):
    """The input that boxes are decoded in, and the images that they go back to."""

    input_size: Size
    resize: Resize
    images: Sequence[Image] | None


class Found(NamedTuple):
    """One image's `K` detections."""

    boxes: Array
    scores: Array
    class_ids: Array
    truncated: bool
    class_scores: Array | None
    rows: Array


def select(lane: Lane, call: Selecting, rows: Rows, canvas: Canvas | None = None) -> list[Found]:
    """Without a `canvas`, boxes are neither moved nor clipped."""
    job, wanted = _job(lane, call, rows, canvas), call.options.max_detections
    summaries, *outputs = _run(lane, call, rows, job)
    most = max(summaries["candidates"].tolist(), default=0)
    if most > job.candidate_room or (job.detection_room < wanted and summaries["truncated"].any()):
        job.candidate_room, job.detection_room = most, min(most, wanted)
        _spend(job, summaries["candidates"].tolist())
        summaries, *outputs = _run(lane, call, rows, job)
    return list(_unpack(call, rows, summaries, *outputs))


def _spend(job: Job, candidates: list[int]) -> None:
    """A kernel cannot be stopped, so a second pass is charged its worst case. The first's buffers bound its work."""
    allowance().check_candidates(job.candidate_room)
    rivals = MOST_MATRIX_CANDIDATES if job.matrix else job.detection_room * job.greedy
    allowance().spend_on_nms(sum(count * min(count, rivals) for count in candidates) // _TILE)  # so many go at once


def _job(lane: Lane, call: Selecting, rows: Rows, canvas: Canvas | None) -> Job:
    options, scores = call.options, rows.per_image * rows.classes
    if scores > LARGEST:
        raise OverLimitError(f"An image has {scores:,} scores, over the CUDA back end's limit of {LARGEST:,}.")
    room = min(scores, max(CANDIDATE_ROOM, 2 * rows.per_image)) if options.multi_label else rows.per_image
    job = Job(
        images=call.batch,
        rows=rows.per_image,
        classes=rows.classes,
        background=-1 if rows.background is None else rows.background,
        multi_label=options.multi_label,
        greedy=options.nms == "greedy",
        matrix=options.nms == "matrix",
        class_agnostic=options.class_agnostic,
        candidate_room=room,
        detection_room=min(room, DETECTION_ROOM, options.max_detections),
        gate=rows.score_type(rows.gate),
        score_threshold=rows.score_type(options.score_threshold),
        iou_threshold=options.iou_threshold,
        largest_coordinate=rows.box_type(LARGEST_COORDINATE[np.dtype(rows.box_type).itemsize]),
    )
    if canvas:
        job.clip, job.width, job.height = options.clip, canvas.input_size.width, canvas.input_size.height
    if options.by_class and rows.per_image:
        thresholds = options.thresholds(rows.classes).astype(rows.score_type)
        job.thresholds = lane.upload(thresholds.astype(rows.real)).address
    if canvas and canvas.images:
        fits = [(*image.fit(canvas.input_size, canvas.resize), image.width, image.height) for image in canvas.images]
        job.frames = lane.upload(np.array(fits, records(np.dtype(rows.real)).Frame)).address
    return job


def _run(lane: Lane, call: Selecting, rows: Rows, job: Job) -> list[Array]:
    """Return the `[N]` summaries, the `[N, detection_room]` detections, and their class scores if wanted."""
    batch, options, real = job.images, call.options, rows.real
    record = records(np.dtype(real))
    job.tallies = lane.zeros([batch], record.Tally).address
    job.survivors = lane.scratch(batch * rows.per_image * sizeof(c_int))
    job.boxes = lane.scratch(batch * rows.per_image * record.Box.itemsize)
    job.candidates = lane.scratch(key_bytes := batch * job.candidate_room * record.Key.itemsize)
    job.spare = lane.scratch(key_bytes)
    answer = [lane.allocate([batch], record.Summary), lane.allocate((batch, job.detection_room), record.Detection)]
    job.summaries, job.detections = answer[0].address, answer[1].address

    lane.launch(Kernel(rows.file, "gate", real), batch * blocks_for(rows.per_image), rows.model, job)
    lane.launch(Kernel(rows.file, "decode", real), _a_warp_each(batch, rows.per_image), rows.model, job)
    if job.matrix:
        job.most_overlap = lane.scratch(batch * job.candidate_room * np.dtype(real).itemsize)
        groups = 1 if options.class_agnostic else rows.classes
        lane.launch(Kernel("matrix_nms.cu", "decay_scores", real), _blocks(batch, groups), job)
    lane.launch(Kernel("selection.cu", "select_detections", real, _TILE), batch, job)
    if options.return_class_scores:
        answer.append(lane.allocate((batch, job.detection_room, rows.classes), real))
        job.class_scores = answer[2].address
        lane.launch(Kernel(rows.file, "score_classes", real), _a_warp_each(batch, job.detection_room), rows.model, job)
    return lane.download(*answer)


def _a_warp_each(batch: int, most_items: int) -> int:
    """The blocks for a list in each image. Warps take further items in turn."""
    return _blocks(batch, blocks_for(most_items * WARP))


def _blocks(batch: int, wanted_by_each: int) -> int:
    return batch * min(wanted_by_each, _BLOCKS_AN_IMAGE, _BLOCKS_A_BATCH // max(batch, 1) + 1)


def _unpack(
    call: Selecting, rows: Rows, summaries: Array, detections: Array, all_class_scores: Array | None = None
) -> Iterator[Found]:
    """Each array is a copy, so that keeping one image's results does not keep the batch's buffers."""
    all_boxes, all_scores, all_class_ids, all_rows = (detections[name] for name in ("box", "score", "class_id", "row"))
    for image, (_, count, truncated, fault, culprit) in enumerate(summaries.tolist()):
        if fault:
            raise _refusal(call, image, fault, culprit)
        kept, class_scores = (image, slice(count)), None
        if all_class_scores is not None:
            class_scores = all_class_scores[kept].astype(rows.score_type)
            call.check_class_scores(image, all_rows[kept], class_scores)
        boxes, scores = all_boxes[kept].astype(rows.box_type), all_scores[kept].astype(rows.score_type)
        yield Found(boxes, scores, all_class_ids[kept].astype(np.int64), bool(truncated), class_scores, all_rows[kept])


def _refusal(call: Selecting, image: int, fault: int, culprit: int) -> InputError:
    if fault == Fault.TINY_SCALE:
        return scale_refusal(image)
    if fault == Fault.CROWDED_CLASS:
        return crowding_refusal(call.options, culprit)
    places = call.locate(image, culprit)
    return blame(places.box) if fault == Fault.HUGE_BOX else places.unsound()
