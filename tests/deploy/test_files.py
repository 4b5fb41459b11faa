"""Each file of deploy/ passes its own tool, and Compose and Kubernetes say the same."""

import base64
import json
import re
import shutil
import stat
import subprocess

import pytest
import yaml

import unsupervised_core as uc
from tests.command import EXECUTABLE
from tests.deploy.stack import compose, copy_of_deploy, tool
from tests.needs import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def services(deploy):
    done = compose(deploy, deploy)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def manifests(deploy):
    return tool("kustomize", "build", deploy, check=True).stdout


def of_kind(manifests, *kinds):
    found = yaml.safe_load_all(manifests)
    return {it["metadata"]["name"]: it for it in found if it["kind"] in kinds}


def test_the_dockerfile_passes_hadolint_and_does_not_end_as_root():
    done = tool("hadolint", ROOT / "deploy/Dockerfile")
    assert (done.returncode, done.stdout) == (0, "")
    last_stage = (ROOT / "deploy/Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert re.findall(r"^USER (\d+)", last_stage, re.MULTILINE) == ["1000"]


def test_only_the_build_stage_has_the_compiler_that_arm_needs():
    _, build, image = (ROOT / "deploy/Dockerfile").read_text().split("\nFROM ")
    assert "g++" in build.partition("pip install")[0]
    assert ("g++" in image, "libgomp1" in image) == (False, True)


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = (ROOT / "deploy/unsupervised.service").read_text()
    installed = unit.replace("/opt/unsupervised/bin/unsupervised", str(EXECUTABLE))
    (tmp_path / "unsupervised.service").write_text(installed)
    done = tool("systemd-analyze", "verify", tmp_path / "unsupervised.service")
    assert done.returncode == 0
    assert "unsupervised.service" not in done.stderr  # An unknown key is only a warning.


def test_the_manifests_fit_the_schemas_of_kubernetes(manifests, tmp_path):
    (tmp_path / "all.yaml").write_text(manifests)
    done = tool("kubernetes-validate", "--strict", "-k", "1.33", tmp_path / "all.yaml")
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("INFO") == len(list(yaml.safe_load_all(manifests)))


def test_kubernetes_has_the_commands_and_settings_of_compose(services, manifests):
    sources = {name: it["data"] for name, it in of_kind(manifests, "ConfigMap").items()}
    for name, it in of_kind(manifests, "Secret").items():
        sources[name] = {k: base64.b64decode(v).decode() for k, v in it.get("data", {}).items()}
    workloads = of_kind(manifests, "Deployment", "StatefulSet")
    assert workloads.keys() == services.keys()

    for name, service in services.items():
        pod = workloads[name]["spec"]["template"]["spec"]
        [container] = pod["containers"]
        env = {}
        for it in container.get("envFrom", ()):
            env |= sources[(it.get("configMapRef") or it["secretRef"])["name"]]
        for it in container.get("env", ()):
            ref = it.get("valueFrom", {}).get("secretKeyRef")
            env[it["name"]] = sources[ref["name"]][ref["key"]] if ref else it["value"]
        assert env == service["environment"]
        assert (container["image"], container.get("command")) == (
            service["image"],
            service["command"],
        )

        mounts = {it["name"]: it["mountPath"] for it in container["volumeMounts"]}
        assert {it["target"] for it in service.get("volumes", ())} <= set(mounts.values())
        keys = {
            f"{mounts[it['name']]}/{file}"
            for it in pod.get("volumes", ())
            if "secret" in it
            for file in sources[it["secret"]["secretName"]]
        }
        assert keys == {it["target"] for it in service.get("secrets", ())}
        assert pod["securityContext"]["runAsNonRoot"]
    assert services["schedule"]["image"] == f"unsupervised:{uc.__version__}"


def test_the_gpu_variants_add_a_worker_that_declares_its_card(deploy, services, tmp_path):
    variant = shutil.copytree(deploy, tmp_path / "deploy")
    files = "--file", "compose.yaml", "--file", "compose.gpu.yaml"
    done = tool(
        "docker-compose", *files, "config", "--format", "json", cwd=variant, env={"DATA": deploy}
    )
    assert (done.returncode, done.stderr) == (0, "")
    service = json.loads(done.stdout)["services"]["gpu-worker"]
    assert "--resources GPU=1" in " ".join(service["command"])
    assert service["environment"] == services["worker"]["environment"]
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]

    with (variant / "kustomization.yaml").open("a") as file:
        file.write("components: [kubernetes/gpu]\n")
    workloads = of_kind(tool("kustomize", "build", variant, check=True).stdout, "Deployment")
    (tmp_path / "gpu.yaml").write_text(yaml.dump(workloads["gpu-worker"]))
    tool("kubernetes-validate", "--strict", "-k", "1.33", tmp_path / "gpu.yaml", check=True)
    pod, usual = (workloads[it]["spec"]["template"]["spec"] for it in ("gpu-worker", "worker"))
    [container] = pod["containers"]
    assert (container["image"], container["command"]) == (service["image"], service["command"])
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert (container["envFrom"], pod["volumes"]) == (
        usual["containers"][0]["envFrom"],
        usual["volumes"],
    )


def test_only_the_ui_is_published_and_only_on_loopback(services, manifests):
    published = [
        (name, it["host_ip"]) for name in services for it in services[name].get("ports", ())
    ]
    assert published == [("prefect", "127.0.0.1")]
    assert not any("type" in it["spec"] for it in of_kind(manifests, "Service").values())


def test_nothing_starts_before_the_secrets_are_made(tmp_path):
    bare = copy_of_deploy(tmp_path)
    done = compose(bare, tmp_path)
    assert done.returncode
    assert "run make-secrets first" in done.stderr
    assert tool("kustomize", "build", bare).returncode


def test_secrets_are_private_lasting_and_each_checkout_has_its_own(deploy, tmp_path):
    def make(folder):
        subprocess.run([folder / "make-secrets"], check=True, capture_output=True)
        return {*(folder / ".env").read_text().split(), (folder / "secrets/dask.key").read_text()}

    other = copy_of_deploy(tmp_path)
    assert make(other) == make(other)
    assert not make(other) & make(deploy)
    assert [stat.S_IMODE((other / it).stat().st_mode) for it in (".env", "secrets")] == [
        0o600,
        0o700,
    ]
