"""k8s/ against a real API server. There is no kubelet, so the CronJob's command is run by the test."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import raypipe
from tests.service import put_example_inputs
from tests.support import REPOSITORY, cut, free_port, gpt2_documents, pieces, program, run, wait_until, write

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def objects():
    result = run(program("kubectl"), "kustomize", REPOSITORY / "k8s")
    assert result.returncode == 0, result.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(result.stdout)}


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl in a namespace that enforces the restricted Pod Security Standard."""
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(12)
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    run(program("openssl"), "genrsa", "-out", folder / "key", 2048, check=True)
    write(folder / "tokens", f"{token},admin,1,system:masters\n".encode())
    commands = [
        f"{program('etcd')} --listen-client-urls {store} --advertise-client-urls {store} "
        f"--listen-peer-urls {peer}",
        f"{program('kube-apiserver')} --etcd-servers {store} --cert-dir . --secure-port {port} "
        "--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none "
        "--service-cluster-ip-range 127.1.0.0/24 --token-auth-file tokens --service-account-key-file key "
        "--service-account-signing-key-file key --service-account-issuer https://127.0.0.1",
    ]

    def call(*arguments, given=None):
        access = (
            "--server",
            f"https://127.0.0.1:{port}",
            "--certificate-authority",
            folder / "apiserver.crt",
        )
        return run(program("kubectl"), *access, "--token", token, *arguments, input=json.dumps(given))

    with open(folder / "log", "w") as log:
        servers = [subprocess.Popen(each.split(), cwd=folder, stdout=log, stderr=log) for each in commands]
    try:
        wait_until(lambda: call("get", "--raw", "/readyz").returncode == 0)
        wait_until(lambda: call("create", "serviceaccount", "default").returncode == 0)
        label = call("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        assert label.returncode == 0, label.stderr
        yield call
    finally:
        for server in servers:
            server.kill()
            server.wait()


def complaint(kubectl, given):
    result = kubectl(
        "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-", given=given
    )
    return result.stderr if result.returncode else None


def templates(objects):
    cluster = objects["RayCluster"]["spec"]
    groups = [
        cluster["headGroupSpec"],
        *cluster["workerGroupSpecs"],
        objects["CronJob"]["spec"]["jobTemplate"]["spec"],
    ]
    return [group["template"] for group in groups]


def test_the_server_accepts_the_built_in_kinds_and_every_pod(kubectl, objects):
    assert objects.keys() == {"ConfigMap", "CronJob", "RayCluster"}
    assert complaint(kubectl, objects["ConfigMap"]) is None
    assert complaint(kubectl, objects["CronJob"]) is None
    header = {"apiVersion": "v1", "metadata": {"name": "check"}}
    for template in templates(objects):
        assert complaint(kubectl, {**header, "kind": "PodTemplate", "template": template}) is None
        pod = {**header, "kind": "Pod", "spec": template["spec"]}
        assert complaint(kubectl, pod) is None
        for container in template["spec"]["containers"]:
            assert container["resources"]["limits"].keys() == {"cpu", "memory"}
            assert container["image"].endswith(f"/raypipe:{raypipe.__version__}")

        # The server does refuse a misspelt field, and a pod that may run as root.
        assert "unknown field" in complaint(kubectl, {**pod, "spec": {**pod["spec"], "volums": []}})
        assert "runAsNonRoot" in complaint(kubectl, {**pod, "spec": {**pod["spec"], "securityContext": {}}})


@pytest.mark.skipif("KUBERAY_CRD_DIR" not in os.environ, reason="set KUBERAY_CRD_DIR to KubeRay's CRDs")
def test_the_cluster_fits_kuberays_definition(kubectl, objects):
    assert kubectl("apply", "--server-side", "-f", os.environ["KUBERAY_CRD_DIR"]).returncode == 0
    wait_until(lambda: kubectl("wait", "--for=condition=Established", "crd", "--all").returncode == 0)
    cluster = objects["RayCluster"]
    assert complaint(kubectl, cluster) is None
    assert "unknown field" in complaint(kubectl, {**cluster, "spec": {**cluster["spec"], "authOption": {}}})
    unknown = {**cluster["spec"], "upgradeStrategy": {"type": "Rolling"}}
    assert "Unsupported value" in complaint(kubectl, {**cluster, "spec": unknown})


def overlaid(folder, **settings):
    """The objects that a kustomization on top of k8s/ gives."""
    shutil.copytree(REPOSITORY / "k8s", folder / "base")
    write(folder / "kustomization.yaml", json.dumps({"resources": ["base"], **settings}).encode())
    result = run(program("kubectl"), "kustomize", folder)
    assert result.returncode == 0, result.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(result.stdout)}


def test_a_new_image_replaces_the_ray_pods(objects, tmp_path):
    """KubeRay does that only under this strategy, and only when the RayCluster's spec changes."""
    assert objects["RayCluster"]["spec"]["upgradeStrategy"] == {"type": "Recreate"}
    changed = overlaid(tmp_path, images=[{"name": "registry.example.com/raypipe", "newTag": "next"}])
    images = {each["image"] for template in templates(changed) for each in template["spec"]["containers"]}
    assert images == {"registry.example.com/raypipe:next"}


@pytest.mark.parametrize(("secret", "uses"), [("raypipe-storage", (2, 0)), ("raypipe-auth", (1, 1))])
def test_new_values_in_a_generated_secret_replace_the_ray_pods(tmp_path, secret, uses):
    names = set()
    for value in ("old", "new"):
        made = overlaid(tmp_path / value, secretGenerator=[{"name": secret, "literals": [f"key={value}"]}])
        names.add(name := made["Secret"]["metadata"]["name"])
        specs = [json.dumps(made[kind]["spec"]) for kind in ("RayCluster", "CronJob")]
        assert tuple(spec.count(name) for spec in specs) == uses
        assert not any(f'"{secret}"' in spec for spec in specs)
    assert len(names) == 2


def test_the_image_has_the_clusters_ray_and_user(objects):
    dockerfile = (REPOSITORY / "Dockerfile").read_text()
    assert re.search(r"ARG RAY_VERSION=(\S+)", dockerfile)[1] == objects["RayCluster"]["spec"]["rayVersion"]
    users = {template["spec"]["securityContext"]["runAsUser"] for template in templates(objects)}
    assert users == {int(re.search(r"^USER (\d+)", dockerfile, re.M)[1])}


def test_the_cronjobs_command_builds(objects, service, s3_options, tmp_path):
    web, _ = put_example_inputs(s3_options)
    cluster, pod = objects["RayCluster"], templates(objects)[-1]["spec"]
    (container,), (volume,) = pod["containers"], pod["volumes"]
    assert volume["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
    for name, text in objects["ConfigMap"]["data"].items():
        write(tmp_path / name, text.encode())
    # The mount, the head's service and the Secret are all that the test stands in for.
    head = f"http://{cluster['metadata']['name']}-head-svc:8265"
    mount = container["volumeMounts"][0]["mountPath"]
    arguments = [each.replace(mount, str(tmp_path)).replace(head, service.url) for each in container["args"]]
    assert service.url in arguments
    stored = {(cluster["spec"]["authOptions"]["secretName"], "auth_token"): os.environ["RAY_AUTH_TOKEN"]}
    variables = {"RAY_AUTH_TOKEN": None, "PATH": str(Path(sys.executable).parent)}
    for each in container["env"]:
        reference = each.get("valueFrom", {}).get("secretKeyRef")
        variables[each["name"]] = stored[reference["name"], reference["key"]] if reference else each["value"]

    result = run(*container["command"], *arguments, env=variables)
    assert result.returncode == 0, result.stderr
    rows = raypipe.open("s3://tokens/web", storage_options=s3_options)["train"]
    assert sorted(pieces(rows)) == sorted(cut(gpt2_documents(web), 2048))
    assert "Version 1 is up to date" in run(*container["command"], *arguments, env=variables).stderr
