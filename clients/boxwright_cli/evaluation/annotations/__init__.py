"""Read true boxes, in any of the forms that people keep them in."""

from pathlib import Path

from boxwright import BadArgumentError
from boxwright.core.errors import naming_source
from boxwright_cli.evaluation.annotations import coco, voc, yolo
from boxwright_cli.evaluation.annotations.dataset import Dataset, Wanted
from boxwright_cli.evaluation.annotations.files import list_files


def load_annotations(path: Path, wanted: Wanted) -> Dataset:
    """`path` is COCO's JSON, a YOLO `data.yaml`, or a folder with one of those, or of YOLO text or VOC XML files."""
    with naming_source(str(path)):
        path.stat()
    if path.is_file() and path.suffix.lower() in (".txt", ".xml"):
        raise BadArgumentError(f"{path}: give the whole folder of labels, and not one of its files.")
    if not path.is_dir():
        is_yaml = path.suffix.lower() in (".yaml", ".yml")
        return yolo.load_yaml(path, wanted) if is_yaml else coco.load(path, wanted)
    if (path / "data.yaml").is_file():
        return yolo.load_yaml(path / "data.yaml", wanted)
    if list_files(path, [".xml"]):
        return voc.load(path, wanted)
    if list_files(path, [".txt"]):
        return yolo.load_folder(path, wanted)
    raise BadArgumentError(f"{path}: it has no data.yaml, and no .txt or .xml labels. For COCO, give the JSON file.")
