"""`multibox_target` and `ssd_loss`, which assign true boxes to an SSD's anchors in the same way."""
