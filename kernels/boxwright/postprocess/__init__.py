"""From heads to detections: `prepare` checks and plans a call, and `run` gives it to a back end."""
