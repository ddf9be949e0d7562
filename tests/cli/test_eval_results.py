"""Results files, whose images and classes are paired rightly or refused, and whose AP is that of a peer."""

import contextlib
import io

import numpy as np
import pytest
from PIL import Image

from boxwright import BadArgumentError
from boxwright.specs.presets import COCO, COCO_CATEGORY_IDS
from tests.support.eval_runs import ap_of, run_eval, write
from tests.support.evaluation_samples import AVERAGES, BOXES, as_voc, head_of

NAMES = ["nut", "bolt", "washer"]
SIDE = 256


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def place(classes):
    """Return the photo's number, the class and the bbox of each object. No two photos have one in the same place."""
    return [
        (photo, class_id, [80 * index, 40 * photo, 50, 30])
        for photo in range(1, 5)
        for index, class_id in enumerate(classes)
    ]


def save_yolo(objects, names=NAMES):
    for photo in {photo for photo, _, _ in objects}:
        rows = [
            (class_id, *np.divide([x + w / 2, y + h / 2, w, h], SIDE))
            for owner, class_id, (x, y, w, h) in objects
            if owner == photo
        ]
        write(f"labels/val/{photo:04}.txt", "\n".join(" ".join(map(str, row)) for row in rows))
        write(f"images/val/{photo:04}.png", Image.new("L", (SIDE, SIDE)))
    return write("data.yaml", f"val: images/val\nnames: {list(names)}")


def as_coco_file(objects, category_ids=(1, 2, 3), image_ids=(14, 13, 12, 11), names=NAMES):
    return {
        "images": [
            {"id": image_id, "file_name": f"val/{index:04}.png", "height": SIDE, "width": SIDE}
            for index, image_id in enumerate(image_ids, 1)
        ],
        "categories": [
            {"id": category_id, "name": name} for category_id, name in zip(category_ids, names, strict=True)
        ],
        "annotations": [
            {"id": index, "image_id": image_ids[photo - 1], "category_id": category_ids[class_id], "bbox": bbox}
            for index, (photo, class_id, bbox) in enumerate(objects, 1)
        ],
    }


def save_voc(objects):
    for photo in range(1, 5):
        image_objects = [
            (NAMES[class_id], [x, y, x + w, y + h]) for owner, class_id, (x, y, w, h) in objects if owner == photo
        ]
        write(f"voc/{photo:04}.xml", as_voc(image_objects))


def save_predictions(objects, category_ids=range(1, 81), *, has_file_names=True):
    """As Ultralytics 8.4.190 writes them: `{"image_id": 7, "file_name": "0007.jpg", "category_id": 1, ...}`."""
    results = [
        {"image_id": photo, "category_id": category_ids[class_id], "bbox": bbox, "score": 0.9}
        | ({"file_name": f"{photo:04}.png"} if has_file_names else {})
        for photo, class_id, bbox in objects
    ]
    write("p.json", results)


@pytest.mark.parametrize("classes", [[0, 1, 2], [0, 1], [1]])
def test_ultralytics_predictions_are_perfect_against_every_kind_of_label(classes):
    objects = place(classes)
    save_predictions(objects)
    save_yolo(objects)
    save_voc(objects)
    write("spec.json", BOXES | {"labels": NAMES})
    for labels in ("data.yaml", "labels", "voc --detector spec.json"):
        assert ap_of(f"p.json --annotations {labels}") == 1, labels
    for category_ids in ((1, 2, 3), (0, 1, 2), (2, 7, 90)):
        write("coco.json", as_coco_file(objects, category_ids, image_ids=(2, 3, 4, 1)))
        assert ap_of("p.json --annotations coco.json") == 1, category_ids


@pytest.mark.parametrize("category_ids", [range(1, 81), COCO_CATEGORY_IDS], ids=["as for coco128", "as for COCO"])
@pytest.mark.parametrize("classes", [[0, 16, 79], [0, 16, 40]])
def test_cocos_classes_have_either_of_ultralytics_numberings(category_ids, classes):
    objects = place(classes)
    save_predictions(objects, category_ids)
    write("coco.json", as_coco_file(objects, COCO_CATEGORY_IDS, names=COCO))
    assert ap_of(f"p.json --annotations {save_yolo(objects, COCO)}") == 1
    assert ap_of("p.json --annotations coco.json") == 1


@pytest.mark.parametrize(("classes", "first"), [([0, 1, 2], 0), ([0, 1, 2], 1), ([1, 2], 0)])
def test_older_predictions_are_read_where_only_one_numbering_holds(classes, first):
    save_predictions(place(classes), range(first, 4), has_file_names=False)
    assert ap_of(f"p.json --annotations {save_yolo(place(classes))}") == 1


def test_category_ids_that_could_be_shifted_are_refused_until_they_are_stated():
    save_predictions(place([0, 1]), has_file_names=False)
    line = f"p.json --annotations {save_yolo(place([0, 1]))}"
    with pytest.raises(BadArgumentError, match=r"8 as class\+1 .*; 0 as annotations .*--category-ids"):
        ap_of(line)
    assert ap_of(f"{line} --category-ids class+1") == 1
    assert ap_of(f"{line} --category-ids annotations") == 0
    assert ap_of(f"{line} --pair nut=1 --pair bolt=2") == 1
    with pytest.raises(BadArgumentError, match=r"category_id 2, which no pair has.*--pair"):
        ap_of(f"{line} --pair nut=1")


def test_a_model_with_another_order_than_a_coco_file_is_refused_until_its_names_are_given():
    objects = place([0, 1, 2]) + [(photo, 0, [x, 0, 10, 10]) for photo in range(1, 5) for x in (0, 20, 40)]
    write("coco.json", as_coco_file(objects))
    save_predictions(objects, (1, 3, 2))
    with pytest.raises(BadArgumentError, match="unclear what its category_id means"):
        ap_of("p.json --annotations coco.json")
    write("spec.json", BOXES | {"labels": ["nut", "washer", "bolt"]})
    assert ap_of("p.json --annotations coco.json --detector spec.json") == 1


def test_image_ids_that_could_be_names_are_refused_until_they_are_stated():
    objects = place([0, 1, 2])
    write("coco.json", as_coco_file(objects, image_ids=(2, 3, 4, 1)))
    save_predictions(objects, has_file_names=False)
    with pytest.raises(BadArgumentError, match="0 objects as ids, and on 12 as names"):
        ap_of("p.json --annotations coco.json")
    assert ap_of("p.json --annotations coco.json --image-ids name") == 1
    assert ap_of("p.json --annotations coco.json --image-ids id") == 0
    save_predictions([(photo % 4 + 1, *rest) for photo, *rest in objects], has_file_names=False)
    assert ap_of("p.json --annotations coco.json") == 1


@pytest.mark.parametrize(("other", "has_file_names"), [("night/0001.png", True), ("val/1.png", False)])
def test_a_name_that_two_photos_share_is_refused(other, has_file_names):
    table = as_coco_file(place([0]))
    table["images"].append(table["images"][0] | {"id": 99, "file_name": other})
    write("coco.json", table)
    save_predictions(place([0]), has_file_names=has_file_names)
    with pytest.raises(BadArgumentError, match="it could be for"):
        ap_of("p.json --annotations coco.json")


def test_names_that_voc_lacks_are_never_passed_over():
    save_voc(place([0, 1]))
    save_predictions(place([0, 1]), ["Mutter", "Bolzen"])
    with pytest.raises(BadArgumentError, match="'Mutter'"):
        ap_of("p.json --annotations voc")
    done = run_eval("p.json --annotations voc --pair nut=Mutter --json")
    assert (done.figures["AP"], done.codes) == (0.5, ["unknown_classes"])
    assert ap_of("p.json --annotations voc --pair nut=Mutter --pair bolt=Bolzen") == 1


def test_results_that_hold_corners_are_refused():
    objects = [(photo, 0, [30, 20 * photo, 40, 30]) for photo in range(1, 5)]
    save_predictions([(photo, class_id, [x, y, x + w, y + h]) for photo, class_id, (x, y, w, h) in objects])
    with pytest.raises(BadArgumentError, match="hold corners: as corners they land on 4 objects"):
        ap_of(f"p.json --annotations {save_yolo(objects)}")


def test_thresholds_are_keyed_by_the_class_that_they_are_for():
    save_predictions(place([0, 2]))
    save_yolo(place([0, 2])).unlink()
    assert list(run_eval("p.json --annotations labels --json").figures["options"]["class_thresholds"]) == ["0", "2"]
    write("coco.json", as_coco_file(place([0, 2]), names=["2", "1", "0"]))
    thresholds = run_eval("p.json --annotations coco.json --json").figures["options"]["class_thresholds"]
    assert list(thresholds) == ["label:2", "label:0"]


def ask_pycocotools(table, results, cap=100):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        extras = [
            {"iscrowd": 0, "area": annotation["bbox"][2] * annotation["bbox"][3]} | annotation
            for annotation in table["annotations"]
        ]
        truth.dataset = table | {"annotations": extras, "info": {}}
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(results), "bbox")
        judge.params.maxDets = [1, 10, cap]
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    precision = judge.eval["precision"][..., 0, -1]
    return [precision[precision >= 0].mean(), *judge.stats[list(AVERAGES.values())[1:]]]


@pytest.mark.parametrize(("count", "cap"), [(30, 100), (160, 320)])
def test_ious_on_thresholds_close_scores_and_crowded_images_score_as_in_pycocotools(count, cap):
    """Shifts of 4 and 12 give a box 36 wide IoUs of 0.8 and 0.5, and the last bit of a width decides each."""
    random = np.random.default_rng(count)
    corners = random.uniform(15, 200, (4 * count, 2)).round(2).tolist()
    objects = [(index % 4 + 1, index % 7 // 6, [x, y, 36, 32]) for index, (x, y) in enumerate(corners)]
    table = as_coco_file(objects, image_ids=(11, 12, 13, 14))
    results = [
        {
            "image_id": 10 + photo,
            "category_id": class_id + 1,
            "bbox": [round(x - random.choice([4, 12]), 2), y, w, h],
            "score": 0.9 + random.uniform(0, 1e-8),
        }
        for photo, class_id, (x, y, w, h) in objects
    ]
    figures = run_eval(f"{write('r.json', results)} --annotations {write('coco.json', table)} --json").figures
    wanted = [
        None if figure < 0 else pytest.approx(figure, abs=1e-12) for figure in ask_pycocotools(table, results, cap)
    ]
    assert [figures[name] for name in AVERAGES] == wanted
    assert figures["max_detections"] == cap


def test_the_raised_cap_holds_for_heads_and_a_baseline_and_is_said():
    bboxes = [[12 * (index % 20), 12 * (index // 20), 9, 9] for index in range(400)]
    objects = [(1, 0, bbox) for bbox in bboxes]
    save_predictions(objects)
    write("heads/0001.npz", head_of([[x, y, x + w, y + h, 0.9, 0] for x, y, w, h in bboxes]))
    line = f"heads --annotations {save_yolo(objects)} --detector {write('spec.json', BOXES)} --baseline p.json"
    done = run_eval(f"{line} --json")
    assert (done.figures["AP"], done.figures["baseline"]["AP"], done.figures["best_f1"]["f1"]) == (1, 1, 1)
    assert "400 objects, so the cap of 100 detections is raised to 800" in done.stderr
    assert "The cap is 800 detections." in " ".join(run_eval(line).stdout.split())


def iou(box, other):
    width = max(min(box[2], other[2]) - max(box[0], other[0]), 0)
    height = max(min(box[3], other[3]) - max(box[1], other[1]), 0)
    areas = sum((corners[2] - corners[0]) * (corners[3] - corners[1]) for corners in (box, other))
    return width * height / (areas - width * height)


def judge_slowly(truths, detections, min_iou):
    """Return whether each detection that counts is true, best first."""
    taken = set()
    verdicts = []
    for photo, box, _ in sorted(detections, key=lambda detection: -detection[2]):
        near = [(iou(box, true), index, hard) for index, (owner, true, hard) in enumerate(truths) if owner == photo]
        near = [candidate for candidate in near if candidate[0] >= min_iou]
        free = [candidate for candidate in near if not candidate[2] and candidate[1] not in taken]
        if free:
            taken.add(max(free)[1])
        if free or not any(hard for _, _, hard in near):
            verdicts.append(bool(free))
    return np.array(verdicts)


@pytest.mark.parametrize("seed", range(3))
def test_difficult_boxes_score_as_in_a_slow_version(seed):
    random = np.random.default_rng(seed)
    truths = []
    detections = []
    for photo in range(5):
        for _ in range(6):
            corner = random.uniform(10, 100, 2)
            box = np.r_[corner, corner + random.uniform(40, 120, 2)]
            truths.append((photo, box.tolist(), random.random() < 0.4))
            guesses = [*(box + random.normal(0, 4, (random.integers(4), 4))), np.r_[corner + 2, corner + 12]]
            detections += [(photo, guess.tolist(), random.random()) for guess in guesses]
        image_objects = [
            ("cat", box, f"<difficult>{hard:d}</difficult>") for owner, box, hard in truths if owner == photo
        ]
        write(f"voc/{photo}.xml", as_voc(image_objects))
    results = [
        {"image_id": photo, "category_id": "cat", "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for photo, (x1, y1, x2, y2), score in detections
    ]
    figures = run_eval(f"{write('r.json', results)} --annotations voc --json").figures

    count = sum(not hard for _, _, hard in truths)
    aps = []
    for min_iou in np.linspace(0.5, 0.95, 10):
        hits = judge_slowly(truths, detections, min_iou).cumsum()
        precisions = hits / np.arange(1, len(hits) + 1)
        aps.append(np.mean([precisions[hits / count >= recall].max(initial=0) for recall in np.linspace(0, 1, 101)]))
    hits = judge_slowly(truths, detections, 0.5).cumsum()
    best_f1 = (2 * hits / (np.arange(1, len(hits) + 1) + count)).max()
    got = (figures["true_boxes"], figures["AP"], figures["AP50"], figures["best_f1"]["f1"])
    assert got == pytest.approx((count, np.mean(aps), aps[0], best_f1))


def test_results_and_heads_outside_a_voc_split_do_not_count():
    save_voc(place([0]))
    write("voc/ImageSets/Main/val.txt", "0001\n")
    save_predictions([(photo, 0, [0, 40, 50, 30]) for photo in range(1, 5)], NAMES)
    for photo in range(1, 5):
        write(f"heads/{photo:04}.jpg.npz", head_of([[0, 40, 50, 70, 0.9, 0]]))
    write("spec.json", BOXES | {"labels": NAMES})
    for source in ("p.json", "heads"):
        figures = run_eval(f"{source} --annotations voc --split val --detector spec.json --json").figures
        assert (figures["images"], figures["AP"]) == (1, 1)


def test_classes_paired_by_numbers_alone_are_refused_if_the_run_shows_them_swapped():
    objects = place([0, 1, 2])
    for photo in range(1, 5):
        rows = [
            [x, y, x + w, y + h, 0.9, (class_id + 1) % 3] for owner, class_id, (x, y, w, h) in objects if owner == photo
        ]
        write(f"heads/{photo:04}.npz", head_of(rows))
    line = f"heads --annotations {save_yolo(objects)} --detector {write('spec.json', BOXES)}"
    with pytest.raises(BadArgumentError, match=r"cannot be paired in order of id\. .* --pair nut=1"):
        ap_of(line)
    assert ap_of(f"{line} --pair nut=1 --pair bolt=2 --pair washer=0") == 1
    write("spec.json", BOXES | {"labels": NAMES})
    done = run_eval(f"{line} --json")
    assert (done.figures["AP"], done.codes) == (0, ["classes_differ"])
