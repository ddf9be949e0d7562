"""The command's arguments, and its steps."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from boxwright import BadArgumentError, Detector
from boxwright.core.call_warnings import CallWarning
from boxwright.core.errors import describe_value, naming_source
from boxwright.core.files import write_atomically
from boxwright.core.validation import as_mapping
from boxwright.evaluation.coco import import_library
from boxwright.specs.parsing import parse_spec
from boxwright_cli.detectors import (
    ApiKey,
    DetectorsFile,
    InputSize,
    LocalBackend,
    ResizeChoice,
    ServerUrl,
    connect,
    find_spec,
    open_model,
    read_size,
)
from boxwright_cli.evaluation.annotations import load_annotations
from boxwright_cli.evaluation.annotations.dataset import Dataset, LabelledImage, Wanted
from boxwright_cli.evaluation.annotations.files import is_file, is_folder
from boxwright_cli.evaluation.cap import choose_cap
from boxwright_cli.evaluation.comparison import compare_outcomes
from boxwright_cli.evaluation.coverage import account_for_images
from boxwright_cli.evaluation.outcome import sum_up
from boxwright_cli.evaluation.outputs import check_report_path
from boxwright_cli.evaluation.pairing import name_of, read_pairs
from boxwright_cli.evaluation.printing import as_json, escape_undecodable, print_outcome, write_options
from boxwright_cli.evaluation.report import report as html_report
from boxwright_cli.evaluation.results.category_ids import CategoryIds
from boxwright_cli.evaluation.results.image_ids import ImageIds
from boxwright_cli.evaluation.results.source import ResultsFile, ResultsFlags
from boxwright_cli.evaluation.run import Run, run_source
from boxwright_cli.evaluation.sources import HeadsFolder, Model, Settings, Source
from boxwright_cli.inputs import list_detector_files
from boxwright_cli.terminal import print_json, print_skipped, print_warnings

_SOURCE = "An ONNX model, a COCO results file, or a folder with a .npz of heads for each image."
_LABELS = "COCO's JSON, YOLO's data.yaml or labels folder, or a folder of VOC XML."
_SPEC = "A spec file, a preset or a name. Heads need one."
_SPLIT = "Which photos: a key of data.yaml, a list in VOC's ImageSets, or a folder of YOLO labels."
_PAIR = "Pair a category with a label or a class number. Repeat it for more."
_CAP = "100, or twice an image's true boxes if it has more"


def evaluate(
    source: Annotated[Path, Argument(help=_SOURCE, metavar="SOURCE")],
    annotations: Annotated[Path, Option(help=_LABELS)],
    detector: Annotated[str | None, Option(help=_SPEC, metavar="NAME_OR_FILE")] = None,
    images: Annotated[Path | None, Option(help="The photos' folder, if it is not beside the labels.")] = None,
    split: Annotated[str | None, Option(help=_SPLIT, show_default="val of a data.yaml, or else all")] = None,
    pair: Annotated[list[str] | None, Option(help=_PAIR, metavar="CATEGORY=LABEL")] = None,
    baseline: Annotated[Path | None, Option(help="Another source, to compare with.", metavar="SOURCE")] = None,
    baseline_detector: Annotated[
        str | None, Option(help="Its spec, if not --detector.", metavar="NAME_OR_FILE")
    ] = None,
    min_precision: Annotated[float | None, Option(min=0, max=1, help="Choose thresholds by this, and not F1.")] = None,
    json: Annotated[bool, Option("--json", help="Print the figures as JSON, not as tables.")] = False,
    report: Annotated[Path | None, Option(help="Also write an HTML page here.")] = None,
    worst: Annotated[int, Option(min=0, help="How many of the worst images to show.")] = 12,
    skip_absent: Annotated[bool, Option("--skip-absent", help="Leave out images that a results file lacks.")] = False,
    image_ids: Annotated[ImageIds | None, Option(help="What a results file's image_id is, if unclear.")] = None,
    category_ids: Annotated[CategoryIds | None, Option(help="What its category_id is, if unclear.")] = None,
    url: ServerUrl = None,
    api_key: ApiKey = None,
    detectors: DetectorsFile = None,
    input_size: InputSize = None,
    resize: ResizeChoice = None,
    score_threshold: Annotated[float, Option(help="The lowest score to keep.")] = 0.001,
    iou_threshold: Annotated[float, Option(help="For AP, the most that rivals may overlap.")] = 0.6,
    max_detections: Annotated[
        int | None, Option(min=1, help="For AP, the most boxes for an image.", show_default=_CAP)
    ] = None,
    multi_label: Annotated[bool, Option(help="For AP, let a box have several classes.")] = True,
    match_iou: Annotated[float, Option(min=0, max=1, help="The least IoU of a match, for F1 and the counts.")] = 0.5,
    loss: Annotated[bool, Option(help="Compute each image's loss, if the family has one.")] = True,
    backend: LocalBackend = None,
) -> None:
    """Score a detector against labels: AP, the thresholds to deploy, and the worst images."""
    import_library()
    if images and not is_folder(images):
        raise BadArgumentError(f"{images}: it is not a folder.")
    if report:
        named = filter(None, (source, baseline, annotations))
        specs = [file for name in (detector, baseline_detector) for file in list_detector_files(name, detectors)]
        check_report_path(report, [*named, *specs])

    with connect(url, api_key) as client:

        def open_source(path: Path, name: str | None) -> Source:
            with naming_source(str(path)):
                path.stat()
            if is_file(path) and path.suffix.lower() != ".json":
                network, spec = open_model(path, name, detectors, client, input_size=input_size, resize=resize)
                kind: Callable[..., Source] = partial(Model, network)
            else:
                size = {"input_size": read_size(input_size)} if input_size else {}
                given = parse_spec(find_spec(name, detectors, client, resize) | size) if name else None
                if not is_folder(path):
                    return ResultsFile(path, given, ResultsFlags(skip_absent, image_ids, category_ids))
                if not given:
                    raise BadArgumentError(f"{path}: heads need --detector, to say what they mean.")
                spec = given
                kind = HeadsFolder
            own = Detector(**as_mapping(spec))  # a spec, and not a name, keeps this run out of that detector's metrics
            ask = partial(client.evaluate, own) if client else partial(own.evaluate, backend=backend)
            return kind(path, own.spec, ask, loss)

        sources = [open_source(source, detector)]
        if baseline:
            sources.append(open_source(baseline, baseline_detector or detector))
        if (image_ids or category_ids) and not any(isinstance(one, ResultsFile) for one in sources):
            raise BadArgumentError("--image-ids and --category-ids are for a results file, and no source is one.")
        dataset = load_annotations(annotations, _describe_needs(sources, images, split))
        _attach(sources, dataset, pair or [])
        if report:
            check_report_path(report, _list_inputs(sources, dataset))
        shared = _list_shared_images(sources, dataset)
        cap = choose_cap(shared, max_detections)
        settings = Settings(score_threshold, iou_threshold, cap.max_detections, multi_label, match_iou)
        runs = _run_all(sources, dataset, shared, settings)

    coverage = account_for_images(dataset, sources, list(runs[-1].scored), cap.notices)
    outcome, *others = (sum_up(run, coverage, settings, worst, min_precision) for run in runs)
    comparison = compare_outcomes(outcome, others[0], worst) if others else None
    options = write_options(outcome.advice.options, as_toml=(detector or "").lower().endswith(".toml"))
    if json:
        print_json(escape_undecodable(as_json(outcome, comparison)))
    else:
        print_outcome(outcome, comparison, options)
    its_own = (one for other in others for one in other.notices if one not in outcome.notices)
    print_warnings([*outcome.notices, *(CallWarning(one.code, f"In the baseline: {one.message}") for one in its_own)])
    if report:
        paths = {"source": source, "baseline": baseline, "detector": detector, "annotations": annotations}
        names = {key: Path(path).name for key, path in paths.items() if path}
        has_photos = bool(images) or any(image.photo and is_file(image.photo) for image in shared[:10])
        page = html_report(outcome, comparison, options, names | vars(settings), has_photos=has_photos)
        write_atomically(report, page.encode("utf-8", "backslashreplace"))
    if coverage.broken:
        total = len(coverage.broken) + len(coverage.scored)
        print(f"boxwright: {len(coverage.broken)} of {total} photos could not be read.", file=sys.stderr)
        raise Exit(1)


def _describe_needs(sources: Sequence[Source], photos: Path | None, split: str | None) -> Wanted:
    return Wanted(
        photos,
        split,
        keeps_shapes=any(one.has_shapes for one in sources),
        num_keypoints=next((one.num_keypoints for one in sources if one.num_keypoints), None),
        needs_photos=any(isinstance(one, Model) for one in sources),
    )


def _attach(sources: Sequence[Source], dataset: Dataset, pair_flags: Sequence[str]) -> None:
    """Pair each source's images and classes with the dataset's. A `--pair` that fits no source is refused."""
    pairs = read_pairs(pair_flags, dataset)
    for source in sources:
        source.attach(dataset, pairs)
    obeyed = {pair.category_id for source in sources for pair in source.classes.pairs if pair.by == "stated"}
    for category, label in pairs.items():
        if category.id not in obeyed:
            names = f"{describe_value(name_of(category))} the class {describe_value(label)}"
            raise BadArgumentError(f"--pair gives {names}, but no source uses that label or number.")


def _list_inputs(sources: Sequence[Source], dataset: Dataset) -> Iterator[Path]:
    yield from dataset.files
    yield from (image.photo for image in (*dataset.images, *dataset.other_splits) if image.photo)
    yield from {place for source in sources for place in source.places.values()}


def _list_shared_images(sources: Sequence[Source], dataset: Dataset) -> list[LabelledImage]:
    """Return the images that every source has. One whose photo could not be measured is named and skipped."""
    for image in dataset.images:
        if image.error:
            print_skipped(image.error)
    shared = [image for image in dataset.images if all(image in source.places for source in sources)]
    if not shared:
        also = " that the baseline has" if sources[1:] else ""
        raise BadArgumentError(f"{sources[0].path}: it has no annotated image{also}.")
    return _require_some([image for image in shared if not image.error])


def _run_all(sources: Sequence[Source], dataset: Dataset, images: list[LabelledImage], settings: Settings) -> list[Run]:
    """Each run takes the images that the one before could read, so the last has those that count for all."""
    runs = []
    for source in sources:
        runs.append(run_source(source, dataset, images, settings))
        images = _require_some(list(runs[-1].scored))
    return runs


def _require_some(images: list[LabelledImage]) -> list[LabelledImage]:
    if not images:
        raise BadArgumentError("None of the photos could be read.")
    return images
