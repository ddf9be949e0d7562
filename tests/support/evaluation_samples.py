"""Scenes with known boxes, and COCO's own code as the judge of them."""

import contextlib
import io

import numpy as np

BOXES = {"family": "end_to_end", "input_size": {"height": 256, "width": 256}, "num_classes": 3}
"""Its head is the detections themselves."""
AVERAGES = {"AP": 0, "AP50": 1, "AP75": 2, "AP_small": 3, "AP_medium": 4, "AP_large": 5, "AR": 8}
"""Where `COCOeval.stats` has each."""


def head_of(rows):
    """From rows of x1, y1, x2, y2, score and class."""
    return np.array([[*rows, [0, 0, 0, 0, 0, -1]]], np.float32)


def random_scene(random):
    """A head and its truth. Some scenes are empty, some have crowds, and the coarse values make ties common."""

    def boxes(count):
        low = random.integers(0, 8, (count, 2)) * 8
        return np.hstack([low, low + random.choice([16, 24, 48, 64, 128], (count, 2))])

    count = random.choice([0, 1, 4, 12])
    truth = {"boxes": boxes(count), "class_ids": random.integers(0, 3, count), "crowd": random.random(count) < 0.15}
    seen = np.repeat(np.arange(count), random.integers(0, 3, count))
    found = np.vstack([truth["boxes"][seen] + random.choice([0, 0, 2, 6], (len(seen), 4)), boxes(3)])
    class_ids = np.append(truth["class_ids"][seen], random.integers(0, 3, 3))
    return head_of(np.column_stack([found, random.integers(1, 33, len(found)) / 32, class_ids])), truth


def as_coco(truths, category_ids=(0, 1, 2)):
    annotations = [
        {
            "image_id": image,
            "category_id": category_ids[class_id],
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1) * 0.7,  # a mask's
            "iscrowd": int(crowd),
        }
        for image, truth in enumerate(truths)
        for (x1, y1, x2, y2), class_id, crowd in zip(*(truth[name].tolist() for name in truth), strict=True)
    ]
    return {
        "images": [
            {"id": index, "file_name": f"{index}.jpg", "height": 256, "width": 256} for index in range(len(truths))
        ],
        "categories": [{"id": category_id, "name": f"kind {category_id}"} for category_id in category_ids],
        "annotations": [annotation | {"id": index + 1} for index, annotation in enumerate(annotations)],
    }


def save_as_yolo(folder, truths, photo=None):
    from PIL import Image

    photo = photo or Image.new("RGB", (256, 256))
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True)
    for index, truth in enumerate(truths):
        photo.save(folder / f"images/{index}.png")
        low, high = np.hsplit(truth["boxes"] / (photo.size * 2), 2)
        if len(low):
            np.savetxt(folder / f"labels/{index}.txt", np.c_[truth["class_ids"], (low + high) / 2, high - low], "%.10g")


def as_voc(objects, size=(256, 256)):
    """From names, boxes and any more XML."""
    nodes = [
        f"<object><name>{name}</name>{''.join(more)}<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax>"
        f"<ymax>{y2}</ymax></bndbox></object>"
        for name, (x1, y1, x2, y2), *more in objects
    ]
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{''.join(nodes)}</annotation>"


def save_as_voc(folder, truths, names):
    folder.mkdir()
    for index, truth in enumerate(truths):
        (folder / f"{index}.xml").write_text(
            as_voc(zip(np.take(names, truth["class_ids"]), truth["boxes"], strict=True))
        )


def judged(dataset, results, category_ids=None, iou_type="bbox"):
    """pycocotools' verdict on the first images, one for each result."""
    from pycocotools.coco import COCO  # here, since a machine that checks a GPU need not have it
    from pycocotools.cocoeval import COCOeval

    found = [record for index, detections in enumerate(results) for record in detections.to_coco(index, category_ids)]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = dataset | {"info": {}}
        truth.createIndex()
        judge = COCOeval(truth, truth.loadRes(found), iou_type)
        judge.params.imgIds = list(range(len(results)))
        judge.evaluate()
        judge.accumulate()
        judge.summarize()
    return judge
