"""Prove a model's spec by experiment, on images with no labels. Only the commands need this, so it is imported late.

No tensor shows a wrong `cell_offset`, variance, axis order or pixel convention, but the model does. Under the right
geometry its boxes follow an image that is moved, shrunk and mirrored, and under the right pixels it is surest of them.
`views` makes those views, `rivals` lists the specs to try, `trials` tries them, and `verdict` judges the results.
"""

from boxwright.models.check.verdict import CheckResult, check_spec, load_sample

__all__ = ["CheckResult", "check_spec", "load_sample"]
