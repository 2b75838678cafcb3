"""The Dockerfile, the systemd units and the Kubernetes manifests. Nothing here builds or starts them."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from harness.project import REPOSITORY
from harness.stores import CACHE

DEPLOY = REPOSITORY / "deploy"
UNITS = ["weir@.service", "weir-executor.service", "weir-scheduler.service"]
INSTALLED = "/usr/local/bin/weir"
LINTERS = CACHE / "linters" / "bin"
ACCEPTED = {
    "DS-0026": "no one HEALTHCHECK suits the image's three commands",
    "KSV-0125": "the registry is a placeholder",
}

needs_systemd = pytest.mark.skipif(sys.platform != "linux", reason="systemd is for Linux")


def run(*command, text="", **options):
    """What it says. It must succeed."""
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def values(path, start):
    """The rest of each line that begins with `start`, with the lines that continue it."""
    lines = path.read_text().replace("\\\n", " ").splitlines()
    return [line.removeprefix(start) for line in lines if line.startswith(start)]


@pytest.fixture(scope="module")
def manifests():
    return list(yaml.safe_load_all(run(LINTERS / "kustomize", "build", DEPLOY / "kubernetes")))


def of_kind(manifests, kind):
    found = [it for it in manifests if it["kind"] == kind]
    assert found, f"there is no {kind}"
    return found


def test_the_manifests_are_tidy_yaml():
    rules = "{extends: default, rules: {document-start: disable, line-length: {max: 110}}}"
    run(sys.executable, "-m", "yamllint", "--strict", "--config-data", rules, DEPLOY / "kubernetes")


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_schemas_of_kubernetes(manifests, version):
    for manifest in manifests:
        assert kubernetes_validate.validate(manifest, version, strict=True) == version


def test_selectors_ports_and_volumes_name_what_exists(manifests):
    pods = [it["spec"]["template"] for it in of_kind(manifests, "Deployment")]

    def chosen(labels):
        found = [pod for pod in pods if labels.items() <= pod["metadata"]["labels"].items()]
        assert found, f"no pod has {labels}"
        return found

    def ports(pod):
        return {it["name"]: it["containerPort"] for it in pod["spec"]["containers"][0]["ports"]}

    for deployment in of_kind(manifests, "Deployment"):
        pod = deployment["spec"]["template"]
        (container,) = pod["spec"]["containers"]
        assert chosen(deployment["spec"]["selector"]["matchLabels"]) == [pod]
        listens = re.findall(r"listen=0\.0\.0\.0:(\d+)", " ".join(container["args"]))
        assert set(map(int, listens)) == set(ports(pod).values())
        assert all(
            container[it]["httpGet"]["port"] in ports(pod) for it in ("livenessProbe", "readinessProbe")
        )
        mounted = {it["name"] for it in container.get("volumeMounts", [])}
        assert mounted == {it["name"] for it in pod["spec"].get("volumes", [])}
    for service in of_kind(manifests, "Service"):
        (pod,) = chosen(service["spec"]["selector"])
        assert {it["name"]: it["port"] for it in service["spec"]["ports"]} == ports(pod)
    for policy in of_kind(manifests, "NetworkPolicy"):
        (pod,) = chosen(policy["spec"]["podSelector"]["matchLabels"])
        (rule,) = policy["spec"]["ingress"]
        assert [it["port"] for it in rule["ports"]] == [ports(pod)["grpc"]]
        for peer in rule["from"]:
            chosen(peer["podSelector"]["matchLabels"])


def test_each_cluster_and_the_scheduler_have_one_process(manifests):
    clusters = []
    for deployment in of_kind(manifests, "Deployment"):
        spec = deployment["spec"]
        arguments = spec["template"]["spec"]["containers"][0]["args"]
        if "executor" not in arguments:
            assert (spec["replicas"], spec["strategy"]["type"]) == (1, "Recreate")
        if "run" in arguments:
            (cluster,) = (it.removeprefix("--cluster=") for it in arguments if it.startswith("--cluster="))
            clusters.append(cluster)
    defined = re.findall(r"CREATE CLUSTER (\w+)", (DEPLOY / "kubernetes" / "project.sql").read_text())
    assert sorted(clusters) == sorted(["default", *defined])


def test_trivy_finds_nothing_in_the_dockerfile_and_the_manifests(manifests, tmp_path):
    shutil.copy(DEPLOY / "Dockerfile", tmp_path)
    (tmp_path / "manifests.yaml").write_text(yaml.safe_dump_all(manifests))
    offline = ["--skip-check-update", "--skip-version-check", "--disable-telemetry", "--cache-dir=cache"]
    said = run(LINTERS / "trivy", "config", "--quiet", "--format=json", *offline, ".", cwd=tmp_path)
    results = json.loads(said[said.index("{") :])["Results"]
    checked = {it["Type"] for it in results if it["MisconfSummary"]["Successes"]}
    assert checked == {"dockerfile", "kubernetes"}
    findings = [it for result in results for it in result.get("Misconfigurations", [])]
    assert [f"{it['ID']}: {it['Message']}" for it in findings if it["ID"] not in ACCEPTED] == []


def test_shellcheck_finds_nothing_in_the_dockerfile():
    scripts = [re.sub(r"--mount=\S+", "", it) for it in values(DEPLOY / "Dockerfile", "RUN ")]
    assert scripts
    run(LINTERS / "shellcheck", "--shell=sh", "-", text="\n".join(scripts))


def test_the_builder_is_given_what_the_build_reads():
    workspace = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]
    assert values(DEPLOY / "Dockerfile", f"FROM rust:{workspace['package']['rust-version']}-")
    read = set(workspace["members"])
    for source in (REPOSITORY / "host").rglob("*.rs"):
        named = re.findall(r'(?:\.\./){2,}(\w[\w./-]*)"', source.read_text())
        read.update(it for it in named if (REPOSITORY / it).exists())
    assert {"console/dist", "guest-sdk", "wit"} <= read
    given = values(REPOSITORY / ".dockerignore", "!")
    assert [it for it in read if not any(map(Path(it).is_relative_to, given))] == []


@needs_systemd
@pytest.mark.parametrize("name", UNITS)
def test_systemd_accepts_the_unit_and_rates_it_confined(name, tmp_path):
    # The program must exist, and a template is checked as an instance.
    unit = tmp_path / name.replace("@", "@default")
    (tmp_path / "weir").symlink_to(os.path.abspath(os.environ["WEIR_BINARY"]))
    unit.write_text((DEPLOY / "systemd" / name).read_text().replace(INSTALLED, str(tmp_path / "weir")))
    # A setting that it ignores is only a warning, and it also warns of the machine's own units.
    said = run("systemd-analyze", "verify", "--man=no", unit)
    assert unit.name not in said, said
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def accepts(arguments):
    """The parser refuses an unknown command or option, or a bad value, before it comes to `--help`."""
    assert "Usage: weir" in run(os.environ["WEIR_BINARY"], *arguments, "--help")


def test_weir_accepts_the_command_of_the_image():
    (entry,), (command,) = (values(DEPLOY / "Dockerfile", it) for it in ("ENTRYPOINT ", "CMD "))
    assert json.loads(entry) == ["weir"]
    accepts(json.loads(command))


@pytest.mark.parametrize("name", UNITS)
def test_weir_accepts_the_command_of_the_unit(name):
    unit = DEPLOY / "systemd" / name
    assert sorted(it.name for it in unit.parent.iterdir()) == sorted(UNITS)
    variables = dict(it.split("=", 1) for line in values(unit, "Environment=") for it in shlex.split(line))
    (command,) = values(unit, "ExecStart=")
    command = re.sub(r"\$\{?(\w+)\}?", lambda it: variables[it[1]], command.replace("%i", "default"))
    program, *arguments = shlex.split(command)
    assert program == INSTALLED
    accepts(arguments)


def test_weir_accepts_the_commands_of_the_manifests(manifests):
    for deployment in of_kind(manifests, "Deployment"):
        (container,) = deployment["spec"]["template"]["spec"]["containers"]
        arguments = container["args"]
        for variable in container.get("env", []):
            arguments = [it.replace(f"$({variable['name']})", "127.0.0.1") for it in arguments]
        assert "command" not in container and "$(" not in "".join(arguments)
        accepts(arguments)


def test_the_project_is_read_as_a_config_map_is_mounted(project, manifests):
    (files,) = (it["data"] for it in of_kind(manifests, "ConfigMap") if "project.sql" in it["data"])
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*refusing.getsockname())
        for name, text in files.items():
            project.write(f"..2026_01_31/{name}", re.sub(r"df://[^']+", f"df://{address}", text))
            (project.folder / name).symlink_to(f"..data/{name}")
        (project.folder / "..data").symlink_to("..2026_01_31")
        project.weir("apply", SHOP_URL=f"postgres://weir@{address}/shop")
    assert sorted(it["name"] for it in project.sql("SHOW FLOWS")) == ["customers", "orders"]
