"""Label files as people save them, and the pairing of what they name with images and classes."""

import json
import unicodedata

import numpy as np
import pytest
from PIL import Image

from boxwright import BadArgumentError, Detector
from boxwright.results.photos import measure_photo, open_photo
from boxwright_cli.evaluation.annotations import load_annotations
from boxwright_cli.evaluation.annotations.dataset import Wanted
from boxwright_cli.evaluation.pairing import pair_classes
from boxwright_cli.evaluation.sources import pair_files
from tests.evaluation_samples import BOXES, as_voc
from tests.network.test_eval_command import one_box
from tests.samples import SSD

LINE, BOX = "1 0.5 0.25 0.2 0.1", [80, 20, 120, 30]


@pytest.fixture
def load(tmp_path):
    """Write files, in which None is a photo 200 wide by 100 high, and load the first or `path`."""

    def write_and_load(files, path=None, **wanted):
        for name, content in files.items():
            (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                Image.new("RGB", (200, 100)).save(file)
            else:
                file.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return load_annotations(tmp_path / (path or next(iter(files))), Wanted(**wanted))

    return write_and_load


def objects_of(dataset):
    names = {one.id: one.name or one.id for one in dataset.categories}
    return {
        image.file_name: [(names[one.category], pytest.approx(list(one.box))) for one in image.objects]
        for image in dataset.images
    }


def test_coco_as_other_tools_write_it(load):
    image = {"id": "7", "height": "100", "width": 200.0, "coco_url": "http://a/b/c.jpg", "neg_category_ids": []}
    box = {"image_id": 7, "category_id": "10", "bbox": ["80", 20, 40, 10], "area": None}
    categories = [{"id": "10", "name": 10, "supercategory": 0}, {"id": "9", "name": "nine", "supercategory": None}]
    annotations = [box | {"iscrowd": flag} for flag in (0.0, None, "1", True)]
    dataset = load({"a.json": {"images": [image], "categories": categories, "annotations": annotations}})
    assert objects_of(dataset) == {"c.jpg": [("10", BOX)] * 4}
    assert [one.crowd for one in dataset.images[0].objects] == [False, False, True, True]
    assert [one.name for one in dataset.categories] == ["nine", "10"]
    assert [one.code for one in dataset.notices] == ["federated_labels"]


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({"bbox": [50, 30, 90, 60]}, ["bbox_format"]),
        ({"bbox": [10, 10, 30, 30], "area": 400}, ["bbox_format"]),
        ({"bbox": [10, 10, 30, 30], "area": 900}, []),
        ({"bbox": [0, 0, 96, 64], "area": 96 * 64}, []),
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, ["truth_normalized"]),
    ],
)
def test_a_bbox_in_another_form_is_warned_of(load, change, codes):
    (table := one_box())["annotations"][0] |= change
    assert [one.code for one in load({"a.json": table}).notices] == codes


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ([], "must hold COCO's images"),
        (one_box() | {"images": []}, r"annotations\[0\].image_id is 0, which is nothing's id"),
        (one_box() | {"categories": [{"id": 10, "name": "a"}] * 2}, "two categories have the id 10"),
        (one_box(bbox=[1, 2, 3]), r"annotations\[0\].bbox must be a list of 4"),
        (one_box(bbox=[9, 9, -3, 3]), "negative size"),
        (one_box(bbox=[9, 9, "nan", 3]), "finite"),
    ],
)
def test_bad_coco_is_named(load, table, words):
    with pytest.raises(BadArgumentError, match=rf"coco\.json: .*{words}"):
        load({"coco.json": table})


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff\r\n{LINE}  \r\n\r\n",
        "1.0\t.5\t2.5e-1\t0.2\t0.1\r",
        "1 0.4 0.2 0.6 0.25 0.5 0.3",
        f"{LINE} 0.5 0.5 2 0 0 0",
    ],
)
def test_yolo_labels_as_people_save_them(load, text):
    files = {"labels/Val/a.b.TXT": text, "labels/classes.txt": "\ufeffcat\r\ndog\r\n", "labels/._c.txt": "\0"}
    dataset = load(files | {"Images/Val/A.b.JPG": None, "Images/c.png": None, "labels/lost.txt": LINE}, "labels")
    assert objects_of(dataset) == {"c.png": [], "Val/A.b.JPG": [("dog", BOX)]}
    assert [one.code for one in dataset.notices] == ["labels_without_photos"]


@pytest.mark.parametrize(
    "text",
    [
        "val: ../valid/images\nnames: ['yes', 'no']",
        "\ufeffpath: /content/gone\r\nval: valid\\images\r\nnames:\r\n  1: no\r\n  0: yes\r\n",
        "path: valid\nval: [images]\nnames: [yes, no]",
        "val: list.txt\nnames: [yes, no]",
    ],
)
def test_a_data_yaml_finds_its_photos(load, text):
    files = {
        "set/valid/labels/a.txt": LINE,
        "set/valid/images/a.jpg": None,
        "set/list.txt": "./valid/images/a.jpg\r\n\r\n",
    }
    assert objects_of(load({"set/data.yaml": text} | files | {"valid/images/other.jpg": None})) == {
        "a.jpg": [("no", BOX)]
    }


def test_a_yaml_says_whether_a_line_has_key_points(load):
    text = "val: images\nkpt_shape: [2, 2]"
    files = {"data.yaml": text, "labels/a.txt": f"{LINE} 0.1 0.1 0.9 0.9", "images/a.jpg": None}
    assert objects_of(load(files)) == {"a.jpg": [(1, BOX)]}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1 0,5 0,25 0,2 0,1", "'0,5' is not a number"),
        ("1 nan 0.2 0.2 0.2", "'nan' is not a number"),
        ("1 100 25 40 10", "its coordinates must be fractions"),
        (f"{LINE} 0.9", "it has 6 numbers"),
        ("2 0.5 0.5 0.1 0.1", "2 is not one of the 2 named classes"),
        ("1 0.5 0.5 -0.1 0.1", "its box has a negative size"),
    ],
)
def test_a_bad_line_is_named_by_file_and_number(load, line, words):
    with pytest.raises(BadArgumentError, match=rf"a\.txt, line 3: {words}"):
        load({"data.yaml": "val: images\nnames: [a, b]", "images/a.jpg": None, "labels/a.txt": f"{LINE}\r\n\r\n{line}"})


@pytest.mark.parametrize(
    ("files", "path", "words"),
    [
        ({"labels/a.txt": LINE}, "labels", "need the photos' sizes.*Give --images"),
        ({"labels/a.txt": LINE, "images/b.jpg": None}, "labels", "no photo, such as .* has a label file"),
        ({"labels/a.txt": LINE, "labels/A.TXT": LINE, "images/a.jpg": None}, "labels", "has the same name"),
        ({"data.yaml": "train: images"}, None, "names no photos as 'val'"),
        ({"data.yaml": "val: gone"}, None, "there is no .*gone"),
        ({"data.yaml": "val: ["}, None, r"data\.yaml: while parsing"),
        ({"voc/a.xml": "<annotation>\n<size>"}, "voc", r"a\.xml: no element found: line 2"),
        ({"voc/a.xml": "<annotations/>"}, "voc", "VOC's files start with 'annotation'"),
        ({"voc/a.xml": as_voc([("a", BOX), ("a", [1, "", 3, 4])])}, "voc", "object 2: its bndbox/ymin is ''"),
        ({"voc/a.xml": as_voc([], (0, 0))}, "voc", "it has no size"),
        ({"labels/a.txt": LINE}, None, "give the whole folder"),
        ({"empty/a.jpg": None}, "empty", "it has no data.yaml"),
    ],
)
def test_labels_that_cannot_be_read(load, files, path, words):
    with pytest.raises(BadArgumentError, match=words):
        load(files, path)


def test_voc_as_people_save_it(load):
    part = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    text = as_voc([("\r\n chat é ", BOX, part), ("dog", ["80.0", 20, 120, 30], "<difficult>1</difficult>")], (0, 0))
    dataset = load({"Annotations/a.XML": f"\ufeff{text}", "JPEGImages/a.jpg": None, "JPEGImages/b.jpg": None}, ".")
    assert objects_of(dataset) == {"a.jpg": [("chat é", BOX), ("dog", BOX)], "b.jpg": []}
    assert (dataset.images[0].width, dataset.images[0].truth({"chat é": 0, "dog": 1})["crowd"]) == (200, [False, True])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_a_turned_photo_is_measured_upright(tmp_path, suffix):
    (exif := Image.Exif())[0x0112] = 8
    Image.new("RGB", (20, 10)).save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert measure_photo(path) == open_photo(path).size[::-1]


def test_heads_find_their_images(load, tmp_path):
    names = {
        "a.b.jpg": "a.b",
        "day\\1.png": "day/1",
        "night/1.png": "night/1.png",
        "é.JPG": unicodedata.normalize("NFD", "é"),
    }
    dataset = load({"coco.json": one_box(names)} | {f"heads/{name}.npz": "" for name in [*names.values(), "._a.b"]})
    pairs = [(image.file_name, path) for image, path in pair_files(tmp_path / "heads", dataset).items()]
    assert pairs == [(image, tmp_path / "heads" / f"{name}.npz") for image, name in names.items()]
    (tmp_path / "heads/1.npz").touch()
    with pytest.raises(BadArgumentError, match=r"1\.npz: it could be for"):
        pair_files(tmp_path / "heads", dataset)


def pair(load, labels, categories, used=None):
    table = one_box() | {"categories": [{"id": str(5 * at), "name": name} for at, name in enumerate(categories)]}
    box = table["annotations"][0]
    table["annotations"] = [box | {"category_id": 5 * at} for at in used or range(len(categories))]
    spec = labels if isinstance(labels, dict) else BOXES | {"num_classes": len(labels), "labels": list(labels)}
    classes = pair_classes(Detector(**spec).spec, load({"coco.json": table}))
    return [classes.of_category.get(5 * at) for at in range(len(categories))], classes.rule, bool(classes.notices)


DARKNET = ["motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor"]
COCO = ["tv", "dining table", "potted plant", "couch", "airplane", "motorcycle"]


@pytest.mark.parametrize(
    ("labels", "categories", "used", "wanted"),
    [
        (BOXES, "xyz", None, ([0, 1, 2], "in order of id", False)),
        (SSD, "xy", None, ([1, 2], "in order of id", False)),
        ("abc", "xyz", None, ([0, 1, 2], "in order of id", True)),
        (DARKNET, COCO, None, (np.arange(6)[::-1].tolist(), "by name", False)),
        (["Fire_Hydrant", "a", "A"], ["A", "fire hydrant", "a"], None, ([2, 0, 1], "by name", False)),
        ("zxy", ["unused", "z"], [1], ([None, 0], "by name", False)),
        ("abcd", "dxab", None, ([3, 2, 0, 1], "by name, and then by elimination", True)),
        ("abcd", "axcy", None, ([0, 1, 2, 3], "by name, and then in order of id", True)),
    ],
)
def test_categories_find_their_classes(load, labels, categories, used, wanted):
    assert pair(load, labels, categories, used) == wanted


@pytest.mark.parametrize(("labels", "categories"), [("abcd", "bxay"), ("abc", "axy"), ("xbc", "xy"), ("yyx", "xy")])
def test_what_stays_unclear_is_refused_by_name(load, labels, categories):
    with pytest.raises(BadArgumentError, match=r"The spec has no label .*'y'\."):
        pair(load, labels, categories)
