"""What every other layer builds on: errors, validation, tensors, geometry, images and detections."""
