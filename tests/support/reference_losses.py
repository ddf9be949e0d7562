"""The losses written the slow, obvious way: every pair of boxes, one image at a time, in Python floats."""

import itertools
import math

import numpy as np

from tests.support.reference import around, iou, sigmoid


def bce(z, t):
    return max(z, 0) - z * t + math.log1p(math.exp(-abs(z)))


def yolo_loss(x, gt_box, gt_label, gt_score, level):
    """The four parts, the objectness mask and the matches."""
    mask_of = level["anchor_mask"]
    classes = level["class_num"]
    s = level["scale_x_y"]
    height, width = x.shape[1:]
    x = x.astype(float).reshape(len(mask_of), 5 + classes, height, width)
    d = level["downsample_ratio"]
    anchors = [(w / (d * width), h / (d * height)) for w, h in np.reshape(level["anchors"], (-1, 2)).tolist()]
    truth = {row: box for row, box in enumerate(gt_box.tolist()) if min(box[2:]) >= 1e-6}

    mask = np.zeros((len(mask_of), height, width))
    for a, row, column in np.ndindex(mask.shape):
        tx, ty, tw, th = x[a, :4, row, column]
        anchor_w, anchor_h = anchors[mask_of[a]]
        center = (column + s * sigmoid(tx) - (s - 1) / 2) / width, (row + s * sigmoid(ty) - (s - 1) / 2) / height
        box = around(*center, math.exp(tw) * anchor_w, math.exp(th) * anchor_h)
        if any(iou(box, around(*true)) > level["ignore_thresh"] for true in truth.values()):
            mask[a, row, column] = -1

    xy = 0
    wh = 0
    classification = 0
    matches = [-1] * len(gt_box)
    e = min(1 / classes, 1 / 40) if level["use_label_smooth"] else 0
    for index, (gx, gy, gw, gh) in truth.items():
        shapes = [iou(around(0, 0, *anchor), around(0, 0, gw, gh)) for anchor in anchors]
        best = shapes.index(max(shapes))
        if best not in mask_of:
            continue
        a = mask_of.index(best)
        matches[index] = a
        column = min(int(gx * width), width - 1)
        row = min(int(gy * height), height - 1)
        score = float(gt_score[index])
        mask[a, row, column] = score
        k = (2 - gw * gh) * score
        tx, ty, tw, th, _, *logits = x[a, :, row, column]
        xy += k * (bce(tx, gx * width - column) + bce(ty, gy * height - row))
        wh += k * (abs(tw - math.log(gw / anchors[best][0])) + abs(th - math.log(gh / anchors[best][1])))
        classification += score * sum(bce(z, 1 - e if c == gt_label[index] else e) for c, z in enumerate(logits))

    cells = zip(mask.flat, x[:, 4].flat, strict=True)
    objectness = sum(m * bce(z, 1) if m > 1e-5 else bce(z, 0) for m, z in cells if m > -0.5)
    return [xy, wh, objectness, classification], mask, matches


def multibox_target(anchors, label, logits, settings):
    """Each anchor's class target, with None if it is ignored, and the positives' codes."""
    anchors = anchors.tolist()
    truth = [row for row in label.tolist() if row[0] != -1]
    ious = [[iou(anchor, row[1:5]) for row in truth] for anchor in anchors]
    owners = {}
    pairs = itertools.product(range(len(anchors)), range(len(truth)))
    for anchor, box in sorted(pairs, key=lambda pair: -ious[pair[0]][pair[1]]):
        if ious[anchor][box] > 1e-6 and anchor not in owners and box not in owners.values():
            owners[anchor] = box
    for anchor, row in enumerate(ious):
        if 0 < settings["overlap_threshold"] < max(row, default=0):
            owners.setdefault(anchor, row.index(max(row)))

    negatives = [anchor for anchor in range(len(anchors)) if anchor not in owners]
    if settings["negative_mining_ratio"] > 0:
        negatives = [index for index in negatives if max(ious[index], default=0) < settings["negative_mining_thresh"]]
        negatives.sort(key=lambda index: -cross_entropy(logits[:, index], 0))
        del negatives[max(int(len(owners) * settings["negative_mining_ratio"]), settings["minimum_negative_samples"]) :]
    elif not truth:
        negatives = []

    targets = [0 if anchor in negatives else None for anchor in range(len(anchors))]
    codes = {}
    for anchor, box in owners.items():
        ax, ay, aw, ah = centered(anchors[anchor])
        gx, gy, gw, gh = centered(truth[box][1:5])
        code = (gx - ax) / aw, (gy - ay) / ah, math.log(gw / aw), math.log(gh / ah)
        targets[anchor] = int(truth[box][0]) + 1
        codes[anchor] = np.divide(code, settings["variances"])
    return targets, codes


def ssd_loss(targets, codes, logits, loc_pred):
    """The localization and classification parts."""
    misses = [abs(miss) for anchor, code in codes.items() for miss in loc_pred[anchor] - code]
    localization = sum(miss**2 / 2 if miss < 1 else miss - 0.5 for miss in misses)
    classification = sum(cross_entropy(logits[:, index], row) for index, row in enumerate(targets) if row is not None)
    return localization / max(len(codes), 1), classification / max(len(codes), 1)


def centered(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]


def cross_entropy(logits, row):
    logits = logits.tolist()
    return math.log(sum(math.exp(logit - logits[row]) for logit in logits))
