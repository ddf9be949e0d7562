"""`boxwright eval`, run as people run it."""

import json
import unicodedata
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from boxwright import BadArgumentError, Detector
from boxwright_cli.evaluation.annotations import load_annotations
from boxwright_cli.evaluation.pairing import pair_classes, pair_files
from tests.evaluation_samples import AVERAGES, BOXES, as_coco, judged, random_scene
from tests.samples import SSD, YOLO, yolo_heads

EVAL = "eval heads --annotations coco.json --detector spec.json"
GAPS = (1, 7, 90)
HOSTILE = "<script>alert(1)</script>\"'&amp;[bold]$worst 自行车"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def lay_out(tmp_path):
    def write(dataset, heads=(), spec=BOXES):
        (tmp_path / "coco.json").write_text(json.dumps(dataset, ensure_ascii=False), "utf-8-sig")
        (tmp_path / "spec.json").write_text(json.dumps(spec))
        for name, arrays in dict(heads).items():
            (path := tmp_path / "heads" / f"{name}.npz").parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, *arrays)
        return tmp_path / "coco.json"

    return write


def one_box(file_names=("0.jpg",), bbox=(5, 5, 40, 40), categories=("a", "b", "c")):
    return {
        "images": [{"id": at, "file_name": name, "height": 64, "width": 96} for at, name in enumerate(file_names)],
        "categories": [{"id": 10 * at, "name": name} for at, name in enumerate(categories)],
        "annotations": [{"image_id": 0, "category_id": 10.0, "bbox": bbox}],
    }


def test_it_has_the_figures_of_pycocotools_in_process_and_through_a_server(boxwright, lay_out, url):
    random = np.random.default_rng(0)
    heads, truths = zip(*(random_scene(random) for _ in range(23)), strict=True)
    lay_out(dataset := as_coco(truths, GAPS), {at: [head] for at, head in enumerate(heads[:20])})
    judge = judged(dataset, [Detector(**BOXES).detect(head, score_threshold=0.001)[0] for head in heads[:20]], GAPS)
    got = json.loads(boxwright(EVAL, "--json"))
    assert [got[name] for name in AVERAGES] == pytest.approx(judge.stats[list(AVERAGES.values())])
    assert (got["images"], got["images_without_heads"], got["warnings"][0]["code"]) == (20, 3, "no_loss")
    assert json.loads(boxwright(EVAL, "--json", "--url", url)) == got
    printed = " ".join(boxwright(EVAL).split())
    for words in ("3 annotated images had no heads", f"{got['AP']:.4f}", "kind 90", "The best F1", "the most errors"):
        assert words in printed


def test_names_stay_text_and_the_report_needs_no_other_file(boxwright, lay_out, tmp_path):
    stem = '<img src=x onerror="y">é'
    dataset = one_box([f"{stem}.png", "lost.png"], categories=["a", HOSTILE, "c"])
    lay_out(dataset, {stem: yolo_heads(1), "lost": yolo_heads(1, seed=1)}, YOLO)
    Image.new("RGB", (96, 64)).save(tmp_path / f"{stem}.png")
    assert HOSTILE in boxwright(EVAL, "--report", "out.html", "--images", ".", COLUMNS="200")
    page = Page(tmp_path / "out.html")
    assert not page.tags & {"script", "img", "link"}
    assert [link[:23] for link in page.links] == ["data:image/jpeg;base64,"]
    for words in (HOSTILE, stem, "highest loss", "lost.png: No such file"):
        assert words in page.text


def test_a_box_outside_its_image_costs_only_that_images_loss(boxwright, lay_out):
    lay_out(one_box(["0.jpg", "1.jpg"], bbox=[500, 5, 40, 40]), {0: yolo_heads(1), 1: yolo_heads(1)}, YOLO)
    got = json.loads(boxwright(EVAL, "--json"))
    assert [(one["name"], one["loss"] is None) for one in got["worst_images"]] == [("1.jpg", False), ("0.jpg", True)]
    assert got["warnings"][0]["message"].startswith("heads/0.npz: A true box is mostly outside")


def test_a_bad_heads_file_is_named(boxwright, lay_out, tmp_path):
    lay_out(one_box(), {0: yolo_heads(1)[:1]}, YOLO)
    assert "heads/0.npz: " in boxwright(EVAL, status=1)
    (tmp_path / "heads/0.npz").write_text("not arrays")
    assert "heads/0.npz: it is not a .npz file" in boxwright(EVAL, status=1)
    lay_out(one_box(), {"stray": yolo_heads(1)}, YOLO)
    assert "heads/stray.npz: the annotations have no image of that name" in boxwright(EVAL, status=1)


def test_heads_find_their_images(lay_out, tmp_path):
    names = {
        "a.b.jpg": "a.b",
        "day\\1.png": "day/1",
        "night/1.png": "night/1.png",
        "é.JPG": unicodedata.normalize("NFD", "é"),
    }
    coco = load_annotations(lay_out(one_box(names), dict.fromkeys([*names.values(), "._a.b"], ())))
    pairs = [(image.file_name, path) for image, path in pair_files(tmp_path / "heads", coco)]
    assert pairs == [(image, tmp_path / "heads" / f"{name}.npz") for image, name in names.items()]
    lay_out(one_box(names), {"1": ()})
    with pytest.raises(BadArgumentError, match=r"1\.npz: it could be for"):
        pair_files(tmp_path / "heads", coco)


@pytest.mark.parametrize(
    ("spec", "categories", "class_of"),
    [
        (YOLO, ["x", "y", "z"], {0: 0, 10: 1, 20: 2}),
        (YOLO | {"labels": ["z", "x", "Y"]}, ["x", "y", "z"], {0: 1, 10: 2, 20: 0}),
        (YOLO | {"labels": ["z", "x", "y"]}, ["unused", "z"], {10: 0}),
        (SSD, ["x", "y"], {0: 1, 10: 2}),
    ],
)
def test_categories_find_their_classes(lay_out, spec, categories, class_of):
    coco = load_annotations(lay_out(one_box(categories=categories)))
    assert pair_classes(Detector(**spec).spec, coco).of_category == class_of


def test_categories_that_cannot_be_paired_are_not_guessed_at(lay_out):
    coco = load_annotations(lay_out(one_box(categories=["x", "y"])))
    with pytest.raises(BadArgumentError, match=r"2 categories, but the detector has 3 classes.*no label 'y'"):
        pair_classes(Detector(**YOLO, labels=["x", "b", "c"]).spec, coco)


@pytest.mark.parametrize(
    ("dataset", "words"),
    [
        ([], "must hold COCO's images"),
        (one_box() | {"images": []}, r"annotations\[0\].image_id is 0, which is nothing's id"),
        (one_box() | {"categories": [{"id": 10, "name": "a"}] * 2}, "two categories have the id 10"),
        (one_box(bbox=[1, 2, 3]), r"annotations\[0\].bbox must be a list of 4"),
        (one_box(bbox=[9, 9, -3, 3]), "negative size"),
    ],
)
def test_bad_annotations_are_named(lay_out, dataset, words):
    with pytest.raises(BadArgumentError, match=rf"coco\.json: .*{words}"):
        load_annotations(lay_out(dataset))
