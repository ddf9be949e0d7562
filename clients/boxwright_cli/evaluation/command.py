"""The command's arguments, and its steps."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from boxwright import BadArgumentError, Detector
from boxwright.errors import naming_source
from boxwright_cli.detectors import (
    ApiKey,
    DetectorName,
    DetectorsFile,
    LocalBackend,
    ResizeChoice,
    ServerUrl,
    connect,
    find_spec,
)
from boxwright_cli.evaluation.annotations import load_annotations
from boxwright_cli.evaluation.pairing import pair_classes, pair_files
from boxwright_cli.evaluation.printing import as_json, print_outcome
from boxwright_cli.evaluation.report import report as html_report
from boxwright_cli.evaluation.run import run
from boxwright_cli.terminal import print_json, print_notices


def evaluate(
    heads: Annotated[Path, Argument(help="A .npz for each image, named after it.", metavar="HEADS_DIR")],
    annotations: Annotated[Path, Option(help="The true boxes, in COCO's format.", metavar="COCO.json")],
    detector: DetectorName,
    url: ServerUrl = None,
    api_key: ApiKey = None,
    json: Annotated[bool, Option("--json", help="Print the figures as JSON, not as tables.")] = False,
    report: Annotated[Path | None, Option(help="Also write an HTML page here.")] = None,
    images: Annotated[Path | None, Option(help="The photos' folder, to show them in the report.")] = None,
    worst: Annotated[int, Option(min=0, help="How many of the worst images to show.")] = 12,
    detectors: DetectorsFile = None,
    resize: ResizeChoice = None,
    score_threshold: Annotated[float, Option(help="The lowest score to keep.")] = 0.001,
    iou_threshold: Annotated[float, Option(help="The most that rivals may overlap.")] = 0.6,
    max_detections: Annotated[int, Option(help="The most boxes for an image.")] = 100,
    multi_label: Annotated[bool, Option(help="Let a box have several classes.")] = True,
    match_iou: Annotated[float, Option(help="The least IoU of a match, for F1 and the counts.")] = 0.5,
    loss: Annotated[bool, Option(help="Compute each image's loss, if the family has one.")] = True,
    backend: LocalBackend = None,
) -> None:
    """Score saved heads against COCO annotations: AP, the best threshold, and the worst images."""
    if images and not report:
        raise BadArgumentError("--images needs --report, the page to show them in.")
    for folder in filter(None, (images, report and report.parent)):  # before the work, and not after
        if not folder.is_dir():
            raise BadArgumentError(f"{folder}: it is not a folder.")
    settings: dict[str, Any] = {
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "max_detections": max_detections,
        "multi_label": multi_label,
        "match_iou": match_iou,
    }
    with connect(url, api_key) as client:
        own, coco = Detector(**find_spec(detector, detectors, client, resize)), load_annotations(annotations)
        files, classes = pair_files(heads, coco), pair_classes(own.spec, coco)
        # A class that nobody annotated would have only false alarms.
        paired = sorted(set(classes.of_category.values()))
        wanted = paired if len(paired) < own.spec.num_classes - (own.spec.head_layout.background is not None) else None
        # A spec, and not a name, keeps this run out of that detector's metrics.
        ask = partial(client.evaluate, own) if client else partial(own.evaluate, backend=backend)
        outcome = run(partial(ask, **settings, classes=wanted, return_loss=loss), files, coco, classes, worst)

    if json:
        print_json(as_json(outcome))
    else:
        print_outcome(outcome)
    print_notices(outcome.notices)
    if report:
        sources = {"detector": Path(detector).name, "annotations": annotations.name}
        page = html_report(outcome, sources | settings, images)
        with naming_source(str(report)):
            report.write_text(page, "utf-8")
