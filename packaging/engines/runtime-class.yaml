apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: sandboxd
handler: sandboxd
# A container's limits cover its VMM, and a memory limit that is too small for a guest is raised to
# the least that boots. This pays for that, for one container, and for its shim. The figure is for
# emulated guests (tests/bench/run engine); under KVM they take 40Mi less.
overhead:
  podFixed:
    memory: 128Mi
