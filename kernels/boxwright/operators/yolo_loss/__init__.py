"""`yolo_loss`, and `yolov3_loss`, its older interface."""
