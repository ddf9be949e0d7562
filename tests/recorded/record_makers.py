"""Record how the makers' own code resizes images and decodes outputs, into makers.npz.

It needs torchvision, transformers and ultralytics. Run it as `python -m tests.recorded.record_makers`.
"""

import json
from types import SimpleNamespace

import numpy as np
import torch
import transformers
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from ultralytics.data.augment import LetterBox

from tests.recorded.cases import save

USUAL_SIZES = [(1080, 1920), (1920, 1080), (428, 640), (480, 640), (512, 512), (800, 1333), (375, 1242), (800, 1400)]
PROCESSORS = {
    "detr": ("DetrImageProcessorPil", {"size": {"shortest_edge": 24, "longest_edge": 40}}),
    "yolos": ("YolosImageProcessorPil", {"size": {"shortest_edge": 32, "longest_edge": 60}, "resample": 3}),
    "conditional_detr": ("ConditionalDetrImageProcessorPil", {"size": {"shortest_edge": 24, "longest_edge": 30}}),
    "deformable_detr": ("DeformableDetrImageProcessorPil", {"size": {"height": 20, "width": 28}, "do_rescale": False}),
    "rt_detr": ("RTDetrImageProcessorPil", {"size": {"height": 24, "width": 24}}),
    "d_fine": ("RTDetrImageProcessor", {"size": {"height": 24, "width": 24}, "do_normalize": True}),
    "rf_detr": ("RfDetrImageProcessor", {"size": {"height": 24, "width": 24}}),
}


def place_with_torchvision(height, width):
    batch, _ = GeneralizedRCNNTransform(800, 1333, [0], [1]).eval()([torch.zeros(1, height, width)])
    return *batch.tensors.shape[2:], 0, 0, *batch.image_sizes[0]


def place_with_ultralytics(height, width):
    padded = LetterBox((640, 640), auto=True, stride=32)(image=np.zeros((height, width, 3), np.uint8))
    is_image = padded[..., 0] == 0
    rows = np.flatnonzero(is_image.any(axis=1))
    columns = np.flatnonzero(is_image.any(axis=0))
    return *padded.shape[:2], rows[0], columns[0], len(rows), len(columns)


def place_with_processor(processor, height, width):
    sides = processor.resize(torch.zeros(1, height, width, dtype=torch.uint8), size=processor.size).shape[1:]
    return *sides, 0, 0, *sides


def record_placements(sizes):
    """Each answer is the input's height and width, and the image's top, left, height and width in it."""
    detr = transformers.DetrImageProcessor()
    yolos = transformers.YolosImageProcessor()
    placements = {
        "torchvision": [place_with_torchvision(*size) for size in sizes],
        "ultralytics": [place_with_ultralytics(*size) for size in sizes],
        "detr": [place_with_processor(detr, *size) for size in sizes],
        "yolos": [place_with_processor(yolos, *size) for size in sizes],
    }
    return "placement", {"sizes": np.array(sizes)}, {}, {name: np.array(rows) for name, rows in placements.items()}


def record_processor(model_type, random):
    """Record the pixels of one image, and the detections in made-up outputs for a model of three labels."""
    name, settings = PROCESSORS[model_type]
    processor = getattr(transformers, name)(**settings)
    image = random.integers(0, 256, (37, 58, 3), np.uint8)
    has_background = model_type in ("detr", "yolos")
    logits = random.normal(-4, 2, (1, 40, 4 if has_background else 3)).astype(np.float32)
    if has_background:
        logits[..., -1] += 4
    boxes = np.dstack([random.uniform(0.3, 0.7, (1, 40, 2)), random.uniform(0.05, 0.3, (1, 40, 2))]).astype(np.float32)
    outputs = SimpleNamespace(logits=torch.tensor(logits), pred_boxes=torch.tensor(boxes))
    (found,) = processor.post_process_object_detection(outputs, threshold=0.25, target_sizes=[image.shape[:2]])
    order = found["scores"].argsort(descending=True)
    answer = {name: values[order].numpy() for name, values in found.items()}
    answer["pixels"] = processor(image, return_tensors="pt")["pixel_values"].numpy()
    arguments = {"model_type": model_type, "settings": json.loads(processor.to_json_string())}
    return "processor", {"image": image, "logits": logits, "pred_boxes": boxes}, arguments, answer


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    random_sizes = generator.integers(100, 2000, (24, 2)).tolist()
    processors = [record_processor(model_type, generator) for model_type in PROCESSORS]
    save("makers", [record_placements([*USUAL_SIZES, *random_sizes]), *processors])
