"""The manifests' settings and probes work on a real server."""

import tempfile
from pathlib import Path

import httpx
import pytest
import yaml

from benchmarks.servers import serving
from boxwright import __version__
from boxwright_service import Settings
from tests.support.servers import SERVE

DEPLOY = Path(__file__).parents[2] / "deploy"


def load(name):
    return {one["kind"]: one for one in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())}


def environment_of(container, **replaced):
    assert container["image"] == f"boxwright:{__version__}"
    environment = {one["name"]: one.get("value") for one in container["env"]}
    assert {name.removeprefix("BOXWRIGHT_").lower() for name in environment} <= Settings.model_fields.keys()
    assert replaced.keys() <= environment.keys()
    return environment | replaced


def test_the_service(tmp_path):
    manifests = load("service.yaml")
    (container,) = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]
    (detectors := tmp_path / "detectors.toml").write_text(manifests["ConfigMap"]["data"]["detectors.toml"])
    own = {"BOXWRIGHT_DETECTORS": str(detectors), "BOXWRIGHT_API_KEY": "key", "BOXWRIGHT_DRAIN_SECONDS": "0"}
    with serving(SERVE, **environment_of(container, **own)) as server:
        assert server.info["limits"]["max_body_bytes"] == 2**26
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert httpx.get(server.url + container[probe]["httpGet"]["path"]).status_code == 200


def test_the_sidecar(boxwright):
    (container,) = load("sidecar.yaml")["Deployment"]["spec"]["template"]["spec"]["initContainers"]
    program, *probe = container["livenessProbe"]["exec"]["command"]
    with tempfile.TemporaryDirectory() as folder:
        environment = environment_of(container, BOXWRIGHT_UDS=f"{folder}/socket")
        with serving(SERVE, Path(folder, "socket"), **environment):
            assert (program, boxwright(*probe, **environment)) == ("boxwright", "ready\n")
        assert "failed" in boxwright(*probe, status=1, **environment)


@pytest.mark.parametrize(("name", "kind"), [("service.yaml", "containers"), ("sidecar.yaml", "initContainers")])
def test_a_read_only_container_has_the_folders_that_cupy_writes_to(name, kind):
    pod = load(name)["Deployment"]["spec"]["template"]["spec"]
    writable = {volume["name"] for volume in pod["volumes"] if "emptyDir" in volume}
    mounted = {mount["mountPath"] for mount in pod[kind][0]["volumeMounts"] if mount["name"] in writable}
    assert {"/tmp", "/home/boxwright"} <= mounted
