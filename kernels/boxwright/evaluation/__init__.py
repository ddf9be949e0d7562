"""Compare detections with the ground truth: matches and losses for a call, and AP and thresholds for a dataset."""
