"""Pods on a cluster of two nodes. Each test runs under runc too, as the control."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pytest

from archives import Json
from cases import CASES, EXHAUST_MEMORY
from cluster import Cluster, container
from engines import FETCH, IDLE, RUNTIMES, SERVE, SNIPPETS, new_name
from harness import MIB, finish, read_line, wait_for
from terminal import WATCH_SIZE, Terminal

pytestmark = [pytest.mark.root, pytest.mark.slow, pytest.mark.skipif(
    not shutil.which("micromamba"), reason="Kubernetes comes from conda-forge, by micromamba")]
only_sandboxd = pytest.mark.parametrize("runtime", ["sandboxd"], indirect=True, scope="module")

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
STATUS = ".status.containerStatuses[0]"


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with Cluster() as started:
        yield started


@pytest.fixture(scope="module", params=RUNTIMES)
def runtime(request: pytest.FixtureRequest) -> str:
    return str(request.param)


def pod(runtime: str, *containers: Json, **spec: Any) -> Json:
    name = new_name()
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
            "spec": {"runtimeClassName": runtime, "containers": containers, **spec}}


def config_map(text: str) -> Json:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"},
            "data": {"text": text}}


@pytest.fixture(scope="module")
def server(cluster: Cluster, runtime: str) -> Iterator[str]:
    """A pod on the second node, which serves on port 80 and has the ConfigMap at /settings."""
    cluster.apply(config_map("first"))
    main = container(f"echo out; echo err >&2; {SERVE.format(80)}; {IDLE}",
                     volumeMounts=[{"name": "settings", "mountPath": "/settings"}],
                     readinessProbe={"tcpSocket": {"port": 80}, "periodSeconds": 1},
                     resources={"limits": {"memory": "256Mi", "cpu": "750m"},
                                "requests": {"cpu": "100m"}})
    with cluster.ready(pod(runtime, main, nodeName="second", volumes=[
            {"name": "settings", "configMap": {"name": "settings"}}])) as what:
        yield what


def container_id(cluster: Cluster, what: str) -> str:
    [status] = cluster.get(what)["status"]["containerStatuses"]
    return str(status["containerID"]).removeprefix("containerd://")


def test_example_pod(cluster: Cluster, runtime: str) -> None:
    example = json.loads(cluster.ok("create", "--dry-run=client", "--output=json", "--filename",
                                    SNIPPETS / "pod.yaml"))
    if runtime == "runc":
        example["spec"]["runtimeClassName"] = runtime
    with cluster.ready(example) as what:
        wait_for(lambda: "hello" in cluster.ok("logs", what, "--container=fetch"), "the page")
        kernels = {cluster.sh(what, "cat /proc/sys/kernel/random/boot_id", "-c", name).ok()
                   for name in ("serve", "fetch")}
        assert len(kernels) == (1 if runtime == "runc" else 2)


def test_logs(cluster: Cluster, server: str) -> None:
    assert sorted(cluster.ok("logs", server).split()) == ["err", "out"]


@pytest.mark.parametrize("name", ["output-at-exit", "end-of-input", "no-input", "every-byte"])
def test_exec(cluster: Cluster, server: str, name: str) -> None:
    case = CASES[name]
    result = cluster.sh(server, case.script, *(["-i"] if case.stdin else []), input=case.stdin)
    result.stderr = re.sub(rb"command terminated with exit code \d+\n", b"", result.stderr)
    case.check(result)


def test_exec_in_a_terminal(cluster: Cluster, server: str) -> None:
    with closing(Terminal()) as terminal:
        task = cluster.start("exec", "-it", server, "--", "sh", "-c",
                             f"trap 'exit 9' INT; {WATCH_SIZE}", **terminal.attached())
        terminal.expect("41 133")
        terminal.resize_until_shown(50, 90)
        terminal.type("\x03")
        assert finish(task).status == 9


def test_identity(cluster: Cluster, server: str) -> None:
    described = cluster.get(server)
    shown = cluster.sh(server, "hostname; hostname -i; ip -o -4 address").ok()
    assert shown.split()[:2] == [described["metadata"]["name"], described["status"]["podIP"]]
    assert f"inet {described['status']['podIP']}/" in shown


def test_port_forward(cluster: Cluster, server: str) -> None:
    forward = cluster.start("port-forward", "--address=127.0.0.1", server, ":80")
    address = read_line(forward).split()[2]
    assert cluster.first.call("busybox", "wget", "-qO-", f"http://{address}").ok() == "served\n"
    forward.terminate()


def test_config_map_is_updated(cluster: Cluster, server: str) -> None:
    assert cluster.sh(server, "cat /settings/text").ok() == "first"
    cluster.apply(config_map("second, and longer"))
    cluster.await_output(server, "cat /settings/text", "second, and longer")
    assert "Read-only" in cluster.sh(server, "touch /settings/new").err


def test_token_is_updated(cluster: Cluster, server: str) -> None:
    """A token lasts ten minutes or more, but a kubelet that starts asks for a new one."""
    def token() -> str:
        return cluster.sh(server, f"cat {ACCOUNT}/token").out

    old = token()
    assert old
    cluster.second.stop("kubelet")
    cluster.start_kubelet(cluster.second)
    wait_for(lambda: token() not in ("", old), "a new token")
    assert "system:serviceaccount:default:default" in cluster.ok("--token", token(), "auth",
                                                                 "whoami")


def test_limits(cluster: Cluster, server: str) -> None:
    id = container_id(cluster, server)
    tasks = cluster.second.call("ctr", "--namespace=k8s.io", "tasks", "ls").ok()
    [pid] = re.findall(rf"{id} +(\d+)", tasks)
    assert cluster.second.limits(int(pid)) == (256 * MIB, 0.75)


@only_sandboxd
def test_only_the_workload_is_a_guest(cluster: Cluster, server: str) -> None:
    assert cluster.second.names() == [container_id(cluster, server)]
    assert cluster.get(server)["spec"]["overhead"] == cluster.get(
        "runtimeclass/sandboxd")["overhead"]["podFixed"]


def test_across_nodes_and_through_a_service(cluster: Cluster, runtime: str, server: str) -> None:
    described = cluster.get(server)
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": new_name()},
               "spec": {"selector": described["metadata"]["labels"],
                        "ports": [{"port": 8000, "targetPort": 80}]}}
    with (cluster.created(service) as front,
          cluster.ready(pod(runtime, container(IDLE), nodeName="first")) as client):
        for address in (described["status"]["podIP"],
                        f"{cluster.get(front)['spec']['clusterIP']}:8000"):
            assert cluster.sh(client, FETCH.format(address)).ok() == "served\n"


def test_probes(cluster: Cluster, runtime: str) -> None:
    often = {"periodSeconds": 1, "timeoutSeconds": 10, "failureThreshold": 1}
    main = container(
        f"{SERVE.format(80)}; {IDLE}",
        startupProbe={"tcpSocket": {"port": 80}, **often, "failureThreshold": 100},
        readinessProbe={"httpGet": {"port": 80, "path": "/index.html"}, **often},
        livenessProbe={"exec": {"command": ["test", "!", "-e", "/ill"]}, **often})
    with cluster.ready(pod(runtime, main)) as what:
        cluster.sh(what, "rm /site/index.html").ok()
        cluster.await_field(what, f"{STATUS}.ready", "false")
        cluster.await_field(what, f"{STATUS}.restartCount", 0)
        cluster.sh(what, "touch /ill")
        cluster.await_field(what, f"{STATUS}.restartCount", 1)
        cluster.await_field(what, f"{STATUS}.ready", "true")


@pytest.mark.parametrize("medium", ["", "Memory"], ids=["disk", "memory"])
def test_empty_dir_is_shared_live(cluster: Cluster, runtime: str, medium: str) -> None:
    mounts = [{"name": "data", "mountPath": "/data"}]
    both = [container(IDLE, name, volumeMounts=mounts, securityContext={"runAsUser": user})
            for name, user in (("a", 1001), ("b", 1002))]
    with cluster.ready(pod(runtime, *both, securityContext={"fsGroup": 77},
                           volumes=[{"name": "data", "emptyDir": {"medium": medium}}])) as what:
        cluster.sh(what, "umask 007; echo a >/data/file", "-c", "a").ok()
        cluster.sh(what, "echo b >>/data/file", "-c", "b").ok()
        assert cluster.sh(what, "cat /data/file; stat -c %u:%g /data/file", "-c", "a"
                          ).ok() == "a\nb\n1001:77\n"


@pytest.mark.parametrize("script, ending", [
    ("true", {"exitCode": 0, "reason": "Completed"}),
    ("printf why >>/dev/termination-log; exit 42", {"exitCode": 42, "message": "why"}),
    (f"sleep 1; exec {EXHAUST_MEMORY}", {"exitCode": 137, "reason": "OOMKilled"}),
], ids=["success", "failure", "out-of-memory"])
def test_job(cluster: Cluster, runtime: str, script: str, ending: Json) -> None:
    name = new_name()
    main = container(script, resources={"limits": {"memory": "128Mi"}})
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name},
           "spec": {"backoffLimit": 0,
                    "template": {"spec": pod(runtime, main, restartPolicy="Never")["spec"]}}}
    with cluster.created(job) as what:
        cluster.await_field(what, ".status.failed" if ending["exitCode"] else ".status.succeeded",
                            1)
        [ended] = cluster.get("pods", f"--selector=job-name={name}")["items"]
        [status] = ended["status"]["containerStatuses"]
        assert ending.items() <= status["state"]["terminated"].items()


@only_sandboxd
@pytest.mark.parametrize("field", ["hostNetwork", "hostPID", "hostIPC"])
def test_host_namespace_is_refused(cluster: Cluster, runtime: str, field: str) -> None:
    with cluster.created(pod(runtime, container(IDLE), **{field: True})) as what:
        wait_for(lambda: re.search(r"OCI runtime create failed.*namespace",
                                   cluster.ok("describe", what)), "the refusal")
        assert not cluster.get(what)["status"]["containerStatuses"][0]["ready"]


@only_sandboxd
def test_privileged_pod(cluster: Cluster, runtime: str) -> None:
    main = container(IDLE, securityContext={"privileged": True})
    with cluster.ready(pod(runtime, main)) as what:
        assert cluster.sh(what, "mkdir /mnt && mount -t tmpfs none /mnt && uname -r"
                          ).ok().endswith("-sandboxd\n")


def test_hardened_pod_with_small_limits(cluster: Cluster, runtime: str) -> None:
    """Its memory limit is less than a guest needs, so it lives on the RuntimeClass's overhead."""
    name = new_name()
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name},
              "stringData": {"key": "hidden"}}
    main = container(
        IDLE, resources={"limits": {"memory": "16Mi", "cpu": "500m"}},
        volumeMounts=[{"name": "secret", "mountPath": "/etc/app/key", "subPath": "key"}],
        lifecycle={"postStart": {"exec": {"command": ["touch", "/dev/shm/started"]}}},
        securityContext={"runAsUser": 1000, "readOnlyRootFilesystem": True,
                         "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]},
                         "seccompProfile": {"type": "RuntimeDefault"}})
    volumes = [{"name": "secret", "secret": {"secretName": name}}]
    with cluster.created(secret), cluster.ready(pod(runtime, main, volumes=volumes)) as what:
        shown = cluster.sh(what, "cat /etc/app/key; echo; ls /dev/shm; touch /tmp/new; "
                           "grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/1/status | cut -f2")
        assert shown.out.split() == ["hidden", "started", "0" * 16, "1", "2"]
        assert "Read-only" in shown.err


@only_sandboxd
def test_annotation_seals_a_pod(cluster: Cluster, runtime: str) -> None:
    sealed = pod(runtime, container(IDLE))
    sealed["metadata"]["annotations"] = {"dev.sandboxd.sealed": "true"}
    with cluster.ready(sealed) as what:
        assert "sealed" in cluster.sh(what, "true").err
