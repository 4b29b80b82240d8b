apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: sandboxd
handler: sandboxd
overhead:
  podFixed:
    memory: 8Mi
