openapi: 3.1.0
info:
  title: sandboxd
  version: "1"
  license: {name: Apache-2.0, identifier: Apache-2.0}
  description: >-
    HTTP on the daemon's Unix socket, which only its owner can open. Within /v1, later releases only
    add routes, parameters, members, and values to the lists in replies, such as error codes. What is
    marked `x-internal` is for sandboxd's own programs, and may change. An unknown parameter or member
    in a request is an error. `x-session` says whether a route takes `Upgrade: sandboxd-session`,
    which docs/api.md describes.
servers: [{url: "http://localhost", description: Over sandboxd.sock}]
security: []
tags: [{name: sandboxes}, {name: commands}, {name: checkpoints}, {name: workspaces}, {name: grants},
       {name: images}, {name: record}, {name: node}]

paths:
  /v1/sandboxes: {$ref: "api/sandboxes.yaml#/sandboxes"}
  /v1/sandboxes/{name}: {$ref: "api/sandboxes.yaml#/sandboxes-name"}
  /v1/sandboxes/{name}/stop: {$ref: "api/sandboxes.yaml#/stop"}
  /v1/sandboxes/{name}/start: {$ref: "api/sandboxes.yaml#/start"}
  /v1/sandboxes/{name}/update: {$ref: "api/sandboxes.yaml#/update"}
  /v1/sandboxes/{name}/renew: {$ref: "api/sandboxes.yaml#/renew"}
  /v1/sandboxes/{name}/stats: {$ref: "api/sandboxes.yaml#/stats"}
  /v1/sandboxes/{name}/logs: {$ref: "api/sandboxes.yaml#/logs"}

  /v1/runs: {$ref: "api/commands.yaml#/runs"}
  /v1/sandboxes/{name}/exec: {$ref: "api/commands.yaml#/exec"}
  /v1/sandboxes/{name}/attach: {$ref: "api/commands.yaml#/attach"}
  /v1/sandboxes/{name}/execs: {$ref: "api/commands.yaml#/execs"}
  /v1/sandboxes/{name}/execs/{id}: {$ref: "api/commands.yaml#/execs-id"}
  /v1/sandboxes/{name}/execs/{id}/logs: {$ref: "api/commands.yaml#/execs-id-logs"}
  /v1/sandboxes/{name}/execs/{id}/kill: {$ref: "api/commands.yaml#/execs-id-kill"}
  /v1/sandboxes/{name}/file: {$ref: "api/commands.yaml#/file"}

  /v1/sandboxes/{name}/checkpoints: {$ref: "api/checkpoints.yaml#/checkpoints"}
  /v1/sandboxes/{name}/checkpoints/{tag}: {$ref: "api/checkpoints.yaml#/checkpoints-tag"}
  /v1/sandboxes/{name}/rollback: {$ref: "api/checkpoints.yaml#/rollback"}
  /v1/sandboxes/{name}/fork: {$ref: "api/checkpoints.yaml#/fork"}
  /v1/sandboxes/{name}/export: {$ref: "api/checkpoints.yaml#/export"}
  /v1/sandboxes/{name}/save: {$ref: "api/checkpoints.yaml#/save"}
  /v1/checkpoints/import: {$ref: "api/checkpoints.yaml#/import"}

  /v1/sandboxes/{name}/changes: {$ref: "api/workspaces.yaml#/changes"}
  /v1/sandboxes/{name}/diff: {$ref: "api/workspaces.yaml#/diff"}
  /v1/sandboxes/{name}/apply: {$ref: "api/workspaces.yaml#/apply"}
  /v1/sandboxes/{name}/undo: {$ref: "api/workspaces.yaml#/undo"}

  /v1/sandboxes/{name}/grants: {$ref: "api/grants.yaml#/grants"}
  /v1/sandboxes/{name}/revocations: {$ref: "api/grants.yaml#/revocations"}
  /v1/policy/explain: {$ref: "api/grants.yaml#/policy-explain"}
  /v1/policy/check: {$ref: "api/grants.yaml#/policy-check"}
  /v1/policy/suggestions/{name}: {$ref: "api/grants.yaml#/policy-suggestions-name"}

  /v1/images: {$ref: "api/images.yaml#/images"}
  /v1/images/pull: {$ref: "api/images.yaml#/images-pull"}
  /v1/images/build: {$ref: "api/images.yaml#/images-build"}
  /v1/images/export: {$ref: "api/images.yaml#/images-export"}
  /v1/images/verify: {$ref: "api/images.yaml#/images-verify"}
  /v1/images/prune: {$ref: "api/images.yaml#/images-prune"}
  /v1/images/{image}: {$ref: "api/images.yaml#/images-image"}
  /v1/volumes: {$ref: "api/images.yaml#/volumes"}
  /v1/volumes/{volume}: {$ref: "api/images.yaml#/volumes-volume"}

  /v1/events: {$ref: "api/record.yaml#/events"}
  /v1/audit: {$ref: "api/record.yaml#/audit"}
  /v1/audit/head: {$ref: "api/record.yaml#/audit-head"}
  /v1/audit/key: {$ref: "api/record.yaml#/audit-key"}
  /v1/audit/forwarding: {$ref: "api/record.yaml#/audit-forwarding"}
  /v1/audit/verification: {$ref: "api/record.yaml#/audit-verification"}

  /v1: {$ref: "api/node.yaml#/routes"}
  /v1/node: {$ref: "api/node.yaml#/node"}
  /v1/shutdown: {$ref: "api/node.yaml#/shutdown"}
  /v1/stats: {$ref: "api/node.yaml#/stats"}
  /v1/metrics: {$ref: "api/node.yaml#/metrics"}
