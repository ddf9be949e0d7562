"""Read labeled images from COCO, YOLO and VOC files, and read saved heads and results."""

from boxwright.datasets.dataset import Category, Dataset, LabeledImage, UnclearError
from boxwright.datasets.files import load_heads

__all__ = ["Category", "Dataset", "LabeledImage", "UnclearError", "load_heads"]
