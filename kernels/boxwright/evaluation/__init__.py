"""Compare detections with true boxes: matches, whole-detector losses, and figures over many images."""
