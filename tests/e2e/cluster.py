"""Kubernetes on two rigs that a veth pair joins, set up with the files in packaging/engines/.

The first node also runs the control plane. Services work; there is no cluster DNS.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import engine_programs
from archives import Json
from engines import IMAGE, SNIPPETS, image_archive, set_up_cni
from harness import Process, Result, Word, finish, wait_for
from rig import Rig

SERVER = "https://10.66.0.1:6443"
# A root without CAP_SYS_RESOURCE cannot lower an OOM score.
CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "cgroupDriver": "cgroupfs", "failSwapOn": False, "syncFrequency": "3s",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "0%"}}


class Cluster(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.programs = engine_programs.kubernetes()
        self.token = secrets.token_hex(16)
        with ExitStack() as stack:
            self.nodes = [stack.enter_context(closing(Rig(name))) for name in ("first", "second")]
            self.first, self.second = self.nodes
            self.first.call("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire",
                            "netns", "/dev/stdin", stdin=stack.enter_context(
                                open(f"/proc/{self.second.pid}/ns/net"))).ok()
            for number, node in enumerate(self.nodes, 1):
                self.connect(node, number)
            self.start_control_plane()
            for number, node in enumerate(self.nodes, 1):
                self.start_node(node, number)
            self.ok("apply", "--filename", SNIPPETS / "runtime-class.yaml")
            self.apply({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
                        "metadata": {"name": "runc"}, "handler": "runc"})
            self.first.await_success(self.programs / "kubectl", "get", "serviceaccount/default",
                                     "configmap/kube-root-ca.crt", "node/first", "node/second")
            self.ok("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=100s")
            self.push(stack.pop_all())

    def connect(self, node: Rig, number: int) -> None:
        other = 3 - number
        node.call("ip", "-batch", "-", input=(
            f"address add 10.66.0.{number}/24 dev wire\nlink set wire up\n"
            f"route add 10.67.{other}.0/24 via 10.66.0.{other}\n").encode()).ok()
        set_up_cni(node, f"10.67.{number}.0/24")
        node.write(node.base / ".kube/config", json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "rig",
            "clusters": [{"name": "rig",
                          "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}],
            "users": [{"name": "rig", "user": {"token": self.token}}],
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}]}))

    def serve(self, node: Rig, program: str, *args: Word) -> None:
        node.serve(self.programs / program, f"--kubeconfig={node.base}/.kube/config", *args)

    def start_control_plane(self) -> None:
        rig = self.first
        key = rig.base / "accounts.key"
        rig.call("openssl", "genrsa", "-out", key, "2048").ok()
        rig.write("/etc/tokens.csv", f"{self.token},admin,admin,system:masters\n")
        rig.serve(self.programs / "etcd", "--data-dir=/run/etcd")
        rig.serve(self.programs / "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
                  "--cert-dir=/etc/apiserver", "--advertise-address=10.66.0.1",
                  "--service-cluster-ip-range=10.68.0.0/24", "--token-auth-file=/etc/tokens.csv",
                  "--authorization-mode=RBAC", f"--service-account-key-file={key}",
                  f"--service-account-signing-key-file={key}", f"--service-account-issuer={SERVER}",
                  "--kubelet-preferred-address-types=InternalIP", "--allow-privileged")
        rig.await_success(self.programs / "kubectl", "get", "--raw=/readyz")
        alone = ["--leader-elect=false", "--secure-port=0"]
        self.serve(rig, "kube-scheduler", *alone)
        self.serve(rig, "kube-controller-manager", *alone,
                   f"--service-account-private-key-file={key}",
                   "--root-ca-file=/etc/apiserver/apiserver.crt")

    def start_node(self, node: Rig, number: int) -> None:
        node.write("/etc/containerd/config.toml",
                   CONTAINERD + (SNIPPETS / "containerd.toml").read_text())
        node.serve("containerd")
        node.await_success("ctr", "--connect-timeout=200ms", "version")
        for archive in (image_archive(), image_archive("localhost/pause:latest", "sleep", "1d")):
            node.call("ctr", "--namespace=k8s.io", "images", "import", "-", input=archive).ok()
        node.write("/etc/kubelet.json", json.dumps(KUBELET))
        self.start_kubelet(node)
        # The size of the table of connections belongs to the whole machine.
        self.serve(node, "kube-proxy", "--conntrack-max-per-core=0", "--oom-score-adj=0",
                   "--cluster-cidr=10.67.0.0/16")

    def start_kubelet(self, node: Rig) -> None:
        self.serve(node, "kubelet", "--config=/etc/kubelet.json",
                   f"--node-ip=10.66.0.{self.nodes.index(node) + 1}")

    def start(self, *args: Word, **options: Any) -> Process:
        return self.first.spawn(self.programs / "kubectl", *args, **options)

    def call(self, *args: Word, input: bytes | None = None) -> Result:
        return finish(self.start(*args), input)

    def ok(self, *args: Word, input: bytes | None = None) -> str:
        return self.call(*args, input=input).ok()

    def apply(self, resource: Json) -> None:
        self.ok("apply", "--validate=false", "--filename=-", input=json.dumps(resource).encode())

    def get(self, *what: str) -> Json:
        resource: Json = json.loads(self.ok("get", "--output=json", *what))
        return resource

    def await_field(self, what: str, path: str, value: object) -> None:
        waited = self.call("wait", what, f"--for=jsonpath={{{path}}}={value}", "--timeout=100s")
        assert waited.status == 0, self.ok("describe", what)

    @contextmanager
    def created(self, resource: Json) -> Iterator[str]:
        """Gives the name by which kubectl knows it."""
        what = f"{resource['kind'].lower()}/{resource['metadata']['name']}"
        self.apply(resource)
        try:
            yield what
        finally:
            self.ok("delete", "--cascade=foreground", what)

    @contextmanager
    def ready(self, pod: Json) -> Iterator[str]:
        with self.created(pod) as what:
            self.await_field(what, '.status.conditions[?(@.type=="Ready")].status', True)
            yield what

    def sh(self, what: str, script: str, *flags: Word, input: bytes | None = None) -> Result:
        return self.call("exec", *flags, what, "--", "sh", "-c", script, input=input)

    def await_output(self, what: str, script: str, wanted: str) -> None:
        wait_for(lambda: self.sh(what, script).out == wanted, f"{script} to print {wanted}")


def container(script: str, name: str = "main", **fields: Any) -> Json:
    return {"name": name, "image": IMAGE, "command": ["sh", "-c", script], **fields}
