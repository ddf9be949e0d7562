"""Record some of torchvision's anchors into torchvision.npz. `make record` runs it if TORCH_PYTHON has torchvision."""

import numpy as np
import torch
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

from tests.recorded.cases import save

MODELS = {
    "ssd300-torchvision": (detection.ssd300_vgg16, 300, 300),
    "ssdlite320": (detection.ssdlite320_mobilenet_v3_large, 320, 320),
    "retinanet": (detection.retinanet_resnet50_fpn, 160, 352),
    "fcos": (detection.fcos_resnet50_fpn, 160, 352),
}


def cases():
    for name, (build, height, width) in MODELS.items():
        model, batch = build(weights=None, weights_backbone=None).eval(), torch.zeros(1, 3, height, width)
        with torch.no_grad():
            features = list(model.backbone(batch).values())
        (anchors,) = model.anchor_generator(ImageList(batch, [(height, width)]), features)
        rows = np.union1d(np.arange(0, len(anchors), 37), np.arange(len(anchors) - 200, len(anchors)))
        arguments = {"preset": name, "input_size": {"height": height, "width": width}, "count": len(anchors)}
        yield "anchors", {"rows": rows}, arguments, {"corners": anchors.numpy()[rows]}


if __name__ == "__main__":
    save("torchvision", cases())
