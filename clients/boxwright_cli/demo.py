"""`boxwright demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from boxwright.core.images import Canvas, Image, Size
from boxwright.core.tensors import shape_text
from boxwright.core.validation import as_mapping
from boxwright.devices.native_core import WHY_NO_CORE
from boxwright.postprocess.backend import CPU
from boxwright.specs.families import YoloV3
from boxwright_cli import scene
from boxwright_cli.drawings import check_drawing_path, save_drawing
from boxwright_cli.terminal import print_results
from boxwright_client import Client

_SPEC = YoloV3(
    input_size=Size(height=416, width=416),
    num_classes=len(scene.LABELS),
    labels=scene.LABELS,
    resize="letterbox",
    strides=(32, 16),
    anchors=(((80, 80), (130, 130), (260, 220)), ((30, 30), (45, 90), (90, 45))),
)


def demo(out: Annotated[Path, Option(help="Where to save the picture.")] = Path("demo.png")) -> None:
    """Draw a scene, encode it as YOLO heads, and decode those through a real server."""
    from boxwright_service import Settings, create_app, running  # slow to import

    check_drawing_path(out)
    image = Image(height=scene.HEIGHT, width=scene.WIDTH)
    heads = scene.encode(_SPEC, image.transform(Canvas(_SPEC.input_size.width, _SPEC.input_size.height, _SPEC.resize)))
    shapes = " and ".join(shape_text(head.shape) for head in heads)
    print(f"Drew a scene and encoded it as YOLOv3 heads, {shapes}.")
    print("The heads are synthetic: no network ran. Everything from here on is real.")

    with (
        running(create_app(Settings.model_construct(), CPU)) as url,
        Client(url, trust_env=False) as client,
    ):
        print(f"Started a server at {url}, with the {CPU.name} back end, and sent it the heads through the SDK.")
        results = client.detect(as_mapping(_SPEC), heads, images=[as_mapping(image)])

    if WHY_NO_CORE:
        print(WHY_NO_CORE)
    print_results(results)
    save_drawing(scene.paint(), results[0], out)
    print(f"Saved {out}.")
