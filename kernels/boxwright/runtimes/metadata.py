"""Where makers describe a model, and Ultralytics' description from any format in the form of ONNX's metadata."""

import ast
import json
import zlib
from pathlib import Path

from boxwright.core.errors import BadArgumentError, describe_value, import_extra, naming_source

ULTRALYTICS_CONFIG = "metadata.yaml"
PADDLE_CONFIG = "infer_cfg.yml"
HUGGING_FACE_CONFIG = "config.json"
HUGGING_FACE_PROCESSOR_CONFIG = "preprocessor_config.json"

_JSON_MEMBER = "metadata.json"
_LITERAL_MEMBERS = ("temp_meta.txt", "meta.txt")
"""Older releases of Ultralytics, and YOLOv5, wrote a Python literal under these names."""
_MAX_BYTES = 2**22
_MAX_YAML_ALIASES = 16
"""Each alias may double the text that a value stands for."""
_ZIP_ERRORS = (zlib.error, EOFError, RuntimeError)
_LITERAL_ERRORS = (SyntaxError, TypeError, MemoryError)


def list_description_files(path: Path) -> list[Path]:
    """Return the paths at which some maker would describe a model file, whether or not they exist."""
    folder = path.absolute().parent
    files = [folder / ULTRALYTICS_CONFIG, folder / PADDLE_CONFIG]
    for name in (HUGGING_FACE_CONFIG, HUGGING_FACE_PROCESSOR_CONFIG):
        files += [folder / name, folder / ".." / name]
    return files


def read_zipped_metadata(path: Path) -> dict[str, str]:
    """Return the description in the zip archive at the end of a `.tflite` file. It is empty if there is none."""
    import zipfile  # It would add 4 ms to `import boxwright`.

    if not zipfile.is_zipfile(path):
        return {}
    errors = (zipfile.BadZipFile, *_ZIP_ERRORS, *_LITERAL_ERRORS)
    with naming_source("its metadata is damaged", *errors), zipfile.ZipFile(path) as archive:
        names = [name for name in (_JSON_MEMBER, *_LITERAL_MEMBERS) if name in archive.namelist()]
        if not names:
            return {}
        with archive.open(names[0]) as member:
            text = _decode(member.read(_MAX_BYTES + 1))
        return _write_as_text(json.loads(text) if names[0] == _JSON_MEMBER else ast.literal_eval(text))


def read_yaml_metadata(folder: Path) -> dict[str, str]:
    """Return the description in a folder's `metadata.yaml`. It is empty if there is no such file."""
    path = folder / ULTRALYTICS_CONFIG
    if not path.is_file():
        return {}
    yaml = import_extra("yaml", "openvino")
    with naming_source(f"its {ULTRALYTICS_CONFIG} is damaged", yaml.YAMLError), path.open("rb") as file:
        text = _decode(file.read(_MAX_BYTES + 1))
        num_aliases = sum(isinstance(token, yaml.AliasToken) for token in yaml.scan(text))
        if num_aliases > _MAX_YAML_ALIASES:
            raise BadArgumentError(f"it has more than {_MAX_YAML_ALIASES} aliases.")
        return _write_as_text(yaml.safe_load(text))


def _decode(data: bytes) -> str:
    if len(data) > _MAX_BYTES:
        raise BadArgumentError(f"it has more than {_MAX_BYTES:,} bytes.")
    return data.decode("utf-8-sig")


def _write_as_text(description: object) -> dict[str, str]:
    if not isinstance(description, dict):
        raise BadArgumentError(f"it must hold an object, not {describe_value(description)}.")
    names = description.get("names")
    if isinstance(names, dict):  # JSON turns the class ids into text.
        description["names"] = {int(str(class_id)): name for class_id, name in names.items()}
    return {str(key): str(value) for key, value in description.items()}
