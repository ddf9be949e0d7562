"""Tell which format some labels are in, and hand them to its reader."""

from pathlib import Path

from boxwright.core.errors import BadArgumentError
from boxwright.core.file_search import check_exists, list_files
from boxwright.datasets.coco import load_coco
from boxwright.datasets.dataset import Dataset, ReadOptions
from boxwright.datasets.voc import load_voc
from boxwright.datasets.yolo import load_yolo_folder, load_yolo_yaml


def load_dataset(path: Path, options: ReadOptions) -> Dataset:
    """Read COCO's JSON, a YOLO `data.yaml`, or a folder with a `data.yaml`, VOC's XML files or YOLO's text files."""
    check_exists(path)
    suffix = path.suffix.lower()
    if path.is_file() and suffix in (".txt", ".xml"):
        raise BadArgumentError(f"{path}: give the whole folder of labels, and not one of its files.")
    if not path.is_dir():
        return load_yolo_yaml(path, options) if suffix in (".yaml", ".yml") else load_coco(path, options)
    if (path / "data.yaml").is_file():
        return load_yolo_yaml(path / "data.yaml", options)
    if list_files(path, [".xml"], options.on_skip):
        return load_voc(path, options)
    if list_files(path, [".txt"], options.on_skip):
        return load_yolo_folder(path, options)
    raise BadArgumentError(f"{path}: it has no data.yaml, and no .txt or .xml labels. For COCO, give the JSON file.")
