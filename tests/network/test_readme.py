"""The manual's calls work as typed, but for the port."""

import re
import subprocess

import numpy as np
import pytest

from boxwright.models.spec_files import load_detectors
from tests.evaluation_samples import save_as_yolo
from tests.manual import ROOT, code_block
from tests.network.conftest import cpu_server
from tests.onnx_samples import NAMES, RED_SQUARE, paint_photo, save_finder


@pytest.fixture(scope="module")
def url():
    with cpu_server() as url:
        yield url


@pytest.mark.needs("curl")
def test_the_curl_call_gives_the_answer_shown(url):
    done = subprocess.run(
        code_block("curl", url, "docs/http.md"), shell=True, capture_output=True, text=True, check=True
    )
    assert done.stdout == code_block('{"results"', page="docs/http.md")


def test_the_python_call(url, capsys):
    names = {}
    exec(code_block("import numpy", url), names)
    np.testing.assert_allclose(names["found"].boxes, [[270, 140, 370, 340]], rtol=1e-6)
    assert str(names["found"].boxes) in capsys.readouterr().out


def test_from_a_model_to_boxes(boxwright, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_finder("best.onnx")
    paint_photo().save("photo.jpg")
    save_as_yolo(tmp_path / "photos", [{"boxes": np.array([RED_SQUARE]), "class_ids": [1]}], paint_photo())
    (tmp_path / "data.yaml").write_text(f"val: photos/images\nnames: {NAMES}", "utf-8")
    predicted, scored = (boxwright(line.partition(" ")[2]) for line in code_block("pip install").splitlines()[1:])
    assert NAMES[1] in predicted
    assert re.search("boxes +1.0000", scored)
    assert (tmp_path / "out/images/0.png").exists()
    exec(code_block("import boxwright"), names := {})
    np.testing.assert_allclose(names["found"].boxes, [RED_SQUARE], atol=1e-3)
    (tmp_path / "detectors.toml").write_text(code_block("people =", page="docs/serving.md"))
    assert [spec.num_classes for spec in load_detectors("detectors.toml").values()] == [3, 2]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).replace(" ", "-") for one in headings], (name, anchor)


def test_the_triton_call(url):
    names = {}
    exec(code_block("import", url, "docs/http.md"), names)
    assert names["boxes"].tolist() == [[270, 140, 370, 340]]
