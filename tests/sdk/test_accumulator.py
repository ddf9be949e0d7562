import numpy as np
import pytest

from boxwright import BoxwrightWarning, Detector, InputError
from boxwright_client import Accumulator, Client
from tests.support.evaluation_samples import AVERAGES, BOXES, as_coco, head_of, judged, random_scene
from tests.support.samples import YOLO, yolo_heads

OPTIONS = {"score_threshold": 0.01, "return_loss": False}


def evaluated(scenes, **options):
    return [Detector(**BOXES).evaluate(head, truth=[truth], **OPTIONS | options)[0] for head, truth in scenes]


def summary_of(scenes, **settings):
    accumulator = Accumulator(**settings)
    accumulator.add(evaluated(scenes), [truth for _, truth in scenes])
    return accumulator.summary()


def random_scenes(seed, count):
    random = np.random.default_rng(seed)
    return [random_scene(random) for _ in range(count)]


@pytest.mark.parametrize("seed", range(4))
def test_a_stream_has_the_figures_of_pycocotools(url, seed):
    scenes = random_scenes(seed, 30)
    accumulator = Accumulator(["a", "b", "c"])
    with Client(url) as client:
        for head, truth in scenes:
            truth = [truth | {"areas": np.prod(truth["boxes"][:, 2:] - truth["boxes"][:, :2], axis=1) * 0.7}]
            accumulator.add(client.evaluate(BOXES, head, truth=truth, **OPTIONS), truth)
    summary = accumulator.summary()
    judge = judged(as_coco([truth for _, truth in scenes]), evaluated(scenes))
    assert [getattr(summary, name) for name in AVERAGES] == pytest.approx(judge.stats[list(AVERAGES.values())])
    assert [figures.label for figures in summary.classes] == ["a", "b", "c"]
    for figures in summary.classes:
        precision = judge.eval["precision"][:, :, figures.class_id, 0, -1]
        assert (figures.AP, *figures.precisions) == pytest.approx((precision.mean(), *precision[0]))


def test_the_best_f1_is_the_best_of_evaluating_at_every_threshold():
    def f1(threshold):
        results = evaluated(scenes, score_threshold=threshold)
        hits = 2 * sum(found.true_positives for found in results)
        return hits / (hits + sum(found.false_positives + found.false_negatives for found in results))

    scenes = random_scenes(5, 20)
    summary = summary_of(scenes)
    assert (summary.best_f1.f1, summary.best_f1.threshold) == max(
        (f1(index / 32), index / 32) for index in range(1, 33)
    )
    errors = [
        found.false_positives + found.false_negatives
        for found in evaluated(scenes, score_threshold=summary.best_f1.threshold)
    ]
    assert [int(image.name) for image in summary.worst_images] == sorted(range(20), key=lambda index: -errors[index])[
        :10
    ]


def test_a_window_forgets_older_images():
    scenes = random_scenes(6, 20)
    got = summary_of(scenes, window=8)
    wanted = summary_of(scenes[-8:])
    assert (got.images, got.AP, got.best_f1) == (8, wanted.AP, wanted.best_f1)
    assert sorted(int(image.name) for image in got.worst_images) == list(range(12, 20))


def test_the_worst_images_have_the_highest_loss():
    truth = [{"boxes": [[4, 4, 40, 40]], "class_ids": [1]}] * 5
    accumulator = Accumulator()
    results = Detector(**YOLO).evaluate(yolo_heads(5), truth=truth)
    accumulator.add(results, truth, list("abcde"))
    summary = accumulator.summary(worst=2)
    losses = [found.loss for found in results]
    assert [image.name for image in summary.worst_images] == ["abcde"[index] for index in np.argsort(losses)[:-3:-1]]
    assert summary.mean_loss == pytest.approx(np.mean(losses))


def test_nothing_to_judge_is_none_and_nothing_found_is_zero():
    one_box = {"boxes": [[0, 0, 9, 9]], "class_ids": [0]}
    no_box = {"boxes": [], "class_ids": []}
    assert (summary_of([]).AP, summary_of([(head_of([[0, 0, 9, 9, 1, 0]]), no_box)]).AP) == (None, None)
    missed = summary_of([(head_of([]), one_box)])
    assert (missed.AP, missed.AP_large, missed.best_f1) == (0, None, None)


def test_a_mistaken_add_changes_nothing():
    scenes = random_scenes(0, 2)
    accumulator = Accumulator()
    results = evaluated(scenes)
    truth = [truth for _, truth in scenes]
    for arguments, words in [
        ((results[0], truth[0]), "results must be the list"),
        ((results, truth[:1]), "truth must be a list of 2"),
        ((results, truth, "ab"), "names must be a list of 2"),
        ((results, [truth[0], {"boxes": [[0, 0, 9, 9]] * 99, "class_ids": [0] * 99}]), "is not the one"),
    ]:
        with pytest.raises(InputError, match=words):
            accumulator.add(*arguments)
    assert len(accumulator) == 0


def test_a_crowded_image_has_no_cap_but_that_of_its_call():
    boxes = np.tile(np.transpose(np.divmod(np.arange(400), 20)) * 12, 2) + np.array([0, 0, 9, 9])
    truth = {"boxes": boxes, "class_ids": np.zeros(400, int)}
    scenes = [(head_of(np.c_[boxes, np.linspace(0.9, 0.5, 400), np.zeros(400)]), truth)]
    accumulator = Accumulator()
    accumulator.add(evaluated(scenes, max_detections=400), [truth])
    assert accumulator.summary().AP == 1
    with pytest.warns(BoxwrightWarning, match="400 objects, but max_detections kept only 300"):
        accumulator.add(evaluated(scenes), [truth])
