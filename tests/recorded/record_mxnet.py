"""Record MXNet's answers into mxnet.npz. Run it with `make record`, which gives it Python 3.9."""

import mxnet
import numpy as np

from tests.recorded.cases import boxes, save


def regular_anchors():
    """On a grid, a small box has almost the same IoU with several anchors, so the last bit decides."""
    levels = [
        mxnet.nd.contrib.MultiBoxPrior(mxnet.nd.zeros((1, 1, side, side)), sizes=[size], ratios=[1, 2, 0.5])
        for side, size in ((11, 0.2), (5, 0.45))
    ]
    return mxnet.nd.concat(*levels, dim=1).asnumpy()


def cases(random):
    for anchor, count, arguments in (
        (regular_anchors(), 9, {}),
        (regular_anchors(), 40, {"negative_mining_ratio": 0.7, "overlap_threshold": 0.6, "ignore_label": -7}),
        (regular_anchors(), 9, {"negative_mining_ratio": 3, "negative_mining_thresh": 0.25}),
        (boxes(random, 150)[None], 6, {"negative_mining_ratio": 2.5, "variances": (0.5, 0.25, 1, 2)}),
        (boxes(random, 20)[None], 30, {"overlap_threshold": 0}),
    ):
        label = np.hstack([random.integers(0, 3, (3 * count, 1)), boxes(random, 3 * count)]).reshape(3, count, 5)
        label[1, count // 2 :] = label[2] = -1
        logits = random.normal(0, 2, (3, 4, anchor.shape[1]))
        tensors = {"anchor": anchor, "label": label, "cls_pred": logits}
        tensors = {name: value.astype("float32") for name, value in tensors.items()}
        given = {name: mxnet.nd.array(value) for name, value in tensors.items()}
        loc_target, loc_mask, cls_target = mxnet.nd.contrib.MultiBoxTarget(**given, **arguments)
        answer = {"loc_target": loc_target, "loc_mask": loc_mask, "cls_target": cls_target}
        yield "multibox_target", tensors, arguments, {name: value.asnumpy() for name, value in answer.items()}

        loc_pred = mxnet.nd.array(random.normal(size=loc_target.shape))
        positives = (cls_target > 0).sum(axis=1)
        entropies = -given["cls_pred"].log_softmax(axis=1).pick(cls_target, axis=1) * (cls_target >= 0)
        misses = mxnet.nd.smooth_l1((loc_pred - loc_target) * loc_mask, scalar=1)
        answer = {
            name: (terms.sum(axis=1) / mxnet.nd.maximum(positives, 1)).asnumpy()
            for name, terms in (("localization", misses), ("classification", entropies))
        }
        answer["num_positive"] = positives.asnumpy().astype("int64")
        yield "ssd_loss", tensors | {"loc_pred": loc_pred.asnumpy()}, {"negative_mining_ratio": -1} | arguments, answer


if __name__ == "__main__":
    save("mxnet", cases(np.random.default_rng(0)))
