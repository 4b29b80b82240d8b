# An init container writes a page, one container serves it, and another fetches it over localhost.
# Each has a microVM of its own.
apiVersion: v1
kind: Pod
metadata:
  name: example
spec:
  runtimeClassName: sandboxd
  initContainers:
    - name: write
      image: busybox:stable
      command: [sh, -c, "echo hello >/site/index.html"]
      volumeMounts:
        - {name: site, mountPath: /site}
  containers:
    - name: serve
      image: busybox:stable
      command: [sh, -c, "trap exit TERM; httpd -f -p 8080 -h /site & wait"]
      volumeMounts:
        - {name: site, mountPath: /site, readOnly: true}
      readinessProbe:
        httpGet: {path: /, port: 8080}
        periodSeconds: 2
      resources:
        limits: {cpu: "1", memory: 256Mi}
        requests: {cpu: 100m}
    - name: fetch
      image: busybox:stable
      command:
        - sh
        - -c
        - trap exit TERM; while true; do wget -qO- http://localhost:8080; sleep 5 & wait; done
      resources:
        limits: {cpu: "1", memory: 256Mi}
        requests: {cpu: 100m}
  volumes:
    - {name: site, emptyDir: {}}
