"""Score detections that something else has saved, as a COCO results file."""
