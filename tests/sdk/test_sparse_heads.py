"""The SDK gates before it sends, and nobody can tell from the answers."""

import hashlib
import json
import subprocess
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from starlette.responses import PlainTextResponse

import boxwright_client as sdk
from boxwright import Detector, SpecMismatchError
from boxwright.core.validation import as_mapping, parse
from boxwright.postprocess.backend import CPU
from boxwright.postprocess.calls import Detect
from boxwright.postprocess.sparse_heads import to_sparse_heads
from boxwright.protocol.frames import unpack_frame
from boxwright_client import Client
from boxwright_service import Settings, create_app, running
from tests.support.family_samples import FAMILIES
from tests.support.messages import assert_refused
from tests.support.samples import YOLO, assert_same_detections, yolo_heads
from tests.support.sparse_samples import outcome, random_case

HEADS = [head * 2 - 3 for head in yolo_heads(batch=20)]


def watched(url, **settings):
    """A client, and a list in which it notes what each request is."""
    sent = []

    def note(request):
        heads = unpack_frame(request.read())["heads"] if request.method == "POST" else None
        sent.append("spec" if heads is None else "sparse" if "indices" in heads[0] else "dense")

    return Client(url, event_hooks={"request": [note]}, **settings), sent


def app_with(folder, spec):
    (path := folder / "detectors.json").write_text(json.dumps({"mine": spec}))
    return create_app(Settings(backend=CPU.name, detectors=path))


def with_warnings(detect, heads, options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return outcome(detect, heads, options), [str(one.message) for one in caught]


@pytest.mark.filterwarnings("ignore::boxwright.BoxwrightWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_sparse_and_dense_requests_have_identical_outcomes(url, family):
    client, sent = watched(url)
    with client, Client(url, sparse=False) as dense:
        for seed in range(1000, 1040):
            detector, heads, options = random_case(np.random.default_rng(seed), family)
            got, wanted = (with_warnings(partial(one.detect, detector), heads, options) for one in (client, dense))
            assert got == wanted, f"seed {seed}"
    assert sent.count("sparse") >= 10


def test_a_named_spec_is_fetched_once_and_the_smaller_form_is_sent(url):
    client, sent = watched(url)
    with client:
        for threshold in (0.25, 0.1, 0):
            got = client.detect("street", HEADS, score_threshold=threshold)
            wanted = Detector(**YOLO).detect(HEADS, score_threshold=threshold)
            np.testing.assert_equal([one.boxes for one in got], [one.boxes for one in wanted])
    assert sent == ["spec", "sparse", "sparse", "dense"]


def test_refusals_come_from_the_whole_heads(url):
    client, sent = watched(url)
    probabilities = [1 / (1 + np.exp(-head)) for head in HEADS]
    with client:
        with pytest.raises(SpecMismatchError, match='"activated": true'):
            client.detect("street", probabilities, score_threshold=0.9)
        probabilities[0][:, 4], probabilities[1][:, 4] = -9, -9  # now only the rows that are left out look like logits
        client.detect("street", probabilities, score_threshold=0.65)
    assert sent == ["spec", "dense", "sparse"]


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        (YOLO | {"options": {"classes": [0]}}, ["sparse", "dense", "spec", "sparse"]),
        (YOLO | {"activated": True}, ["dense", "dense", "spec", "sparse"]),
        (YOLO | {"num_classes": 4}, ["dense", "spec", "sparse"]),
    ],
    ids=["gates too much", "is disproved", "does not fit"],
)
def test_a_stale_copy_never_gives_a_wrong_answer(tmp_path, old, expected):
    apps = [app_with(tmp_path, old), app_with(tmp_path, YOLO)]

    async def deployment(scope, receive, send):
        await apps[0](scope, receive, send)

    with running(deployment) as url:
        client, sent = watched(url)
        with client:
            client.detect("mine", [np.zeros((0, 10 + 2 * old["num_classes"], *head.shape[2:])) for head in HEADS])
            del apps[0], sent[:]
            for _ in range(2):
                got = client.detect("mine", HEADS, score_threshold=0.1)
                assert_same_detections(got, Detector(**YOLO).detect(HEADS, score_threshold=0.1))
    assert sent == expected


def test_both_clients_recover_when_a_gateway_hides_the_spec(call, tmp_path):
    app = app_with(tmp_path, YOLO)

    async def gateway(scope, receive, send):
        await (app if scope["method"] == "POST" else PlainTextResponse("Forbidden", 403))(scope, receive, send)

    with running(gateway) as url:
        assert_same_detections(call(url, "detect", "mine", HEADS), Detector(**YOLO).detect(HEADS))


def test_the_digest_is_of_the_specs_bytes(http):
    digest = hashlib.sha256(http.get("/v1/detectors/street").content).hexdigest()
    request = {"detector": "street", "heads": [head.tolist() for head in yolo_heads()], "detector_sha256": digest}
    post = partial(http.post, "/v1/detect")
    assert post(json=request).status_code == 200
    assert_refused(post(json=request | {"detector": "yolov3"}), 409, "stale_detector", "detector_sha256", "'yolov3'")
    assert_refused(post(json=request | {"detector": YOLO}), 422, "bad_argument", "detector_sha256", "not with a spec")


@pytest.mark.needs("node")
def test_the_javascript_client(url, tmp_path):
    random = np.random.default_rng(0)
    output = np.hstack([random.uniform(50, 500, (1, 4, 8400)), random.uniform(0, 0.5, (1, 80, 8400))]).astype("f4")
    output[0, random.integers(4, 84, 50), random.integers(8400, size=50)] = [0.7, *random.uniform(0.6, 1, 49)]
    output.tofile(tmp_path / "output")
    script = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ detect }} from "{(Path(__file__).parents[2] / "examples/client.mjs").as_uri()}";
        const output = new Float32Array(readFileSync("output").buffer), image = {{ height: 480, width: 640 }};
        const ask = (name, threshold) => detect("{url}", name, output, [1, 84, 8400], image, threshold);
        const answers = [await ask("yolov8", 0.7), await ask("yolov8", 1), await ask("x", 1).catch(String)];
        output.forEach((value, at) => (output[at] = at < 4 * 8400 ? value / 640 : value));
        answers.push(await ask("yolov8", 0.7).catch(String));
        console.warn = (warning) => answers.push(warning);
        await ask({{ preset: "yolov8", normalized: false }}, 0.7);
        console.log(JSON.stringify(answers));
    """
    printed = subprocess.check_output(["node", "--input-type=module", "-e", script], cwd=tmp_path, timeout=60)
    some, none, error, refusal, warning = json.loads(printed)
    assert refusal.startswith("Error: spec_mismatch: The boxes in heads[0] are read as pixels")
    assert warning.startswith("already_normalized: The boxes in heads[0] are read as pixels")
    (wanted,) = Detector(preset="yolov8").detect([output], [{"height": 480, "width": 640}], score_threshold=0.7)
    np.testing.assert_array_equal(np.float32(some["boxes"]), wanted.boxes)
    assert (tuple(some["labels"]), some["scores"][-1], none["boxes"]) == (wanted.labels, 0.7, [])
    assert error.startswith("Error: unknown_detector: No detector is named 'x'")


@pytest.mark.parametrize(("return_loss", "form"), [(True, "dense"), (False, "sparse")])
def test_evaluate_gates_only_when_there_is_no_loss_to_compute(url, call, return_loss, form):
    arguments = {"truth": [{"boxes": [[4, 4, 40, 40]], "class_ids": [1]}] * 20, "return_loss": return_loss}
    wanted, (client, sent) = Detector(**YOLO).evaluate(HEADS, **arguments), watched(url)
    with client:
        assert_same_detections(client.evaluate(YOLO, HEADS, **arguments), wanted)
    assert sent == [form]
    assert [one.loss for one in call(url, "evaluate", "street", HEADS, **arguments)] == [one.loss for one in wanted]


def test_a_gated_head_never_gives_a_loss(url):
    heads = list(map(as_mapping, to_sparse_heads(parse(Detect, {"detector": YOLO, "heads": HEADS}).job)))
    with Client(url) as client, pytest.warns(sdk.BoxwrightWarning, match="no loss: .* the heads are sparse"):
        results = client.evaluate(YOLO, heads, truth=[{"boxes": [], "class_ids": []}] * 20)
    assert {one.loss for one in results} == {None}
