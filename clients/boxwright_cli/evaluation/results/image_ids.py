"""Work out which labelled image each result is for."""

from typing import Literal

from boxwright import BadArgumentError, InputError
from boxwright.core.errors import describe_value, naming_source
from boxwright_cli.evaluation.annotations.dataset import Dataset, LabelledImage
from boxwright_cli.evaluation.image_names import ImageNames, pick_image
from boxwright_cli.evaluation.results.placement import Placement
from boxwright_cli.evaluation.results.table import ImageKey, ResultsTable

ImageIds = Literal["id", "name"]

_REMEDY = "Give each result a file_name with its folder."


def place_results(table: ResultsTable, dataset: Dataset, stated: ImageIds | None) -> Placement:
    """A `file_name` says which photo is meant. Without one, `image_id` is a COCO file's id, or else a photo's name.

    Ids that could be either are taken as ids, unless as names they put more results on true boxes. That is refused.
    """
    if stated == "id":
        return _place_by_id(table, dataset)
    has_file_names = any(key.file_name for key in table.image_keys)
    known = {image.id for image in dataset.images}
    strays = [key for key in table.image_keys if key.image_id not in known]
    if stated == "name" or dataset.format != "coco" or table.is_ultralytics:
        return _place_by_name(table, dataset)
    try:
        by_name = _place_by_name(table, dataset)
    except InputError:
        if len(strays) == len(table.image_keys):
            raise
        return _place_by_id(table, dataset)
    if has_file_names or strays:
        return by_name
    by_id = _place_by_id(table, dataset)
    if by_id.owners != by_name.owners:
        _check_ids(by_id, by_name)
    return by_id


def _check_ids(by_id: Placement, by_name: Placement) -> None:
    hits_by_id = by_id.count_hits().total()
    hits_by_name = by_name.count_hits().total()
    if hits_by_name > hits_by_id:
        raise BadArgumentError(
            "each image_id could be an image's id, or a photo's name as Ultralytics writes it. The results land on "
            f"{hits_by_id:,} true boxes as ids, and on {hits_by_name:,} as names. "
            "Say which, with --image-ids name or --image-ids id."
        )


def _place_by_id(table: ResultsTable, dataset: Dataset) -> Placement:
    by_id = {image.id: image for image in (*dataset.images, *dataset.other_splits)}
    for key in table.image_keys:
        if key.image_id not in by_id:
            raise BadArgumentError(
                f"image_id {describe_value(key.image_id)}: the annotations have no image of that id."
            )
    return Placement(table, [by_id[key.image_id] for key in table.image_keys])


def _place_by_name(table: ResultsTable, dataset: Dataset) -> Placement:
    names = ImageNames([*dataset.images, *dataset.other_splits])
    return Placement(table, [_find_by_name(key, names) for key in table.image_keys])


def _find_by_name(key: ImageKey, names: ImageNames) -> LabelledImage:
    if key.file_name:
        with naming_source(f"file_name {describe_value(key.file_name)}"):
            return pick_image(names.find_photo(key.file_name), _REMEDY)
    with naming_source(f"image_id {describe_value(key.image_id)}"):
        return pick_image(names.find(key.image_id), _REMEDY)
