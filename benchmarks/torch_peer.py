"""YOLOv3's post-processing as a careful PyTorch user writes it: filter, decode what is left, `batched_nms`.

Constants are built beforehand, all but NMS is done for the whole batch at once, and one copy brings the answer back.
"""

from typing import Any

import numpy as np
import torch
from torchvision.ops import batched_nms

from boxwright.core.tensors import Array


class TorchPeer:
    def __init__(self, spec: dict[str, Any], device: str) -> None:
        self._depth, levels = 5 + spec["num_classes"], []
        for stride, anchors in zip(spec["strides"], spec["anchors"], strict=True):
            rows, columns = (spec["input_size"][side] // stride for side in ("height", "width"))
            levels.append([[(x, y, stride, *size) for y, x in np.ndindex(rows, columns)] for size in anchors])
        self._constants = torch.tensor(np.hstack(levels), dtype=torch.float32, device=device)  # [A, cells, 5]

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def detect(self, heads: list[Any], threshold: float) -> list[Array]:
        """For each image, `[K, 6]`: class, score and corners."""
        batch = len(heads[0])
        raw = torch.cat([head.view(batch, len(self._constants), self._depth, -1) for head in heads], dim=3)
        image, anchor, cell = (raw[:, :, 4].sigmoid() >= threshold).nonzero(as_tuple=True)
        logits, constants = raw[image, anchor, :, cell], self._constants[anchor, cell]
        activated = logits.sigmoid()
        centers = (activated[:, :2] + constants[:, :2]) * constants[:, 2:3]
        halves = logits[:, 2:4].exp() * constants[:, 3:] / 2
        boxes, scores = torch.cat([centers - halves, centers + halves], dim=1), activated[:, 5:] * activated[:, 4:5]

        row, class_id = (scores >= threshold).nonzero(as_tuple=True)
        found = torch.column_stack([class_id, scores[row, class_id], boxes[row]])
        counts = image[row].bincount(minlength=batch).tolist() if batch > 1 else [len(row)]
        kept = [
            own[batched_nms(own[:, 2:], own[:, 1], classes, 0.45)[:300]]
            for own, classes in zip(found.split(counts), class_id.split(counts), strict=True)
        ]
        return [part.numpy() for part in torch.cat(kept).cpu().split([len(part) for part in kept])]
