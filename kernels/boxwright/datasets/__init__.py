"""Read labeled images from COCO, YOLO and VOC files, and read saved heads and results."""
