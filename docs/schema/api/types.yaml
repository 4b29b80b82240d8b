# The bodies of requests and replies. A reply may gain members, so a client ignores those it does not know.
Text: &text {type: string}
Texts: &texts {type: array, items: {type: string}}
Count: &count {type: integer, minimum: 0}
Flag: &flag {type: boolean}
Time: &time {type: string, format: date-time}
Digest: &digest {type: string, pattern: "^sha256:[0-9a-f]{64}$"}
Duration: {type: string, examples: [500ms, 30s, 1h30m]}
Labels: &labels {type: array, items: {type: string, pattern: "^[^=]+="}, description: "Each is KEY=VALUE, and no KEY comes twice"}
HostPath: &hostPath {type: string, pattern: "^/", description: On the daemon's host}

Error:
  type: object
  required: [code, message, retry]
  properties:
    code:
      enum: [invalid, denied, not_found, file_not_found, method_not_allowed, stalled, exists, conflict, not_running,
             cancelled, too_large, damaged, command_not_found, command_not_runnable, internal, unsupported,
             host_not_ready, unavailable, timeout, no_space]
      description: Stable. Treat one that you do not know as `internal`.
    message: {type: string, description: For people; it may change}
    hint: {type: string, description: What to do about it}
    retry: {type: boolean, description: Whether the same request may work later}
Failure: {type: object, required: [error], properties: {error: {$ref: "#/Error"}}}

# Sandboxes

Process:
  type: object
  properties:
    args: *texts
    env: {type: array, items: *text, description: Each is NAME=value}
    cwd: {type: string, pattern: "^/"}
    user: {type: string, description: "USER[:GROUP], by name or number"}
    input: {type: string, description: "For /exec and /v1/runs: its standard input"}
    timeout: {$ref: "#/Duration", description: "For /exec and /execs: when to kill it and all that it started"}
    stdin: {type: boolean, description: "In a session: it has a standard input"}
    terminal: *flag
    rows: *count
    columns: *count
    umask: *count
    groups: {type: array, items: *count}
    rlimits: {type: array, items: {type: object, properties: {resource: *count, soft: *count, hard: *count}}}
    capabilities: {type: array, items: {type: integer}, description: "Bounding, effective, permitted, inheritable and ambient masks"}
    no_new_privileges: *flag
    oom_score_adj: {type: integer}
    tool: {type: boolean, x-internal: true, description: For sandboxd's own programs}
Plan:
  type: object
  properties:
    image: *text
    name: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"}
    labels: *labels
    keep: {type: boolean, description: "It stays, as stopped, when its command ends; with none it idles"}
    sealed: {type: boolean, description: It refuses exec and file access}
    skip_entrypoint: *flag
    process: {$ref: "#/Process"}
    policy: {$ref: "../launch-policy.schema.json"}
    secrets: {type: object, additionalProperties: *text, writeOnly: true, description: "The values of the policy's secrets, by NAME@HOST"}
    registry:
      type: object
      description: "With `?pull`: as in ImagePull"
      properties: {plain_http: *flag, credentials: {type: object, writeOnly: true}, proxy: {type: object}, ca_files: *texts}
    guest: {type: object, properties: {hostname: *text}, additionalProperties: {x-internal: true}}
    engine: {type: object, x-internal: true, description: For sandbox-runtime}
    restore: {type: string, x-internal: true, description: "For sandbox-runtime: the folder of a checkpoint to go on from"}
    reads: {type: string, x-internal: true, description: For the daemon itself}
Status: {enum: [creating, created, running, paused, stopped]}
Exit:
  type: object
  required: [cause, code, reported_by]
  properties:
    cause: &cause {enum: [exit, signal, memory, disk, timeout, lease, killed, rollback, failure, unknown]}
    code: {type: integer, description: As a shell would give it; 124 for a timeout}
    reported_by: {enum: [host, guest], description: What a guest reports may be a lie}
    signal: *count
    error: {$ref: "#/Error"}
    ended: *time
    duration_ms: *count
    cpu_ms: *count
    memory_peak: *count
    disk_used: *count
    workspace_untouched: *flag
    history: {type: object, description: "As in its stats, and only until the exit is on record"}
    origin: &origin {enum: [cold, template, spare, checkpoint], description: What the sandbox started from}
    timings: &timings {type: object, additionalProperties: *count, description: "When each step ended, in monotonic microseconds"}
Sandbox:
  type: object
  description: A listing, a stop and a removal leave out `digests` and what follows it.
  required: [id, name, status, command, created, backend, emulated, sealed, labels]
  properties:
    id: {type: string, description: Never used again}
    name: *text
    status: {$ref: "#/Status"}
    image: *text
    container: {type: string, description: An engine's id for it}
    command: *texts
    created: *time
    backend: *text
    emulated: {type: boolean, description: Emulation is not a security boundary}
    sealed: *flag
    labels: *labels
    exit: {$ref: "#/Exit"}
    digests: {type: object, additionalProperties: *digest}
    template: *digest
    from: {type: object, description: "The checkpoint that it was forked, imported or started from"}
    guest_memory: *count
    vcpus: *count
    workspace: {type: object, description: What was packed}
    lost_secrets: {type: array, items: {$ref: "#/Grant"}, description: To be granted again after a start}
    origin: *origin
    timings: *timings
    shim_pid: *count
    vmm_pid: *count
    guards: *texts
    grants: {type: array, items: {$ref: "#/Grant"}}
    plan: {$ref: "#/Plan"}
SandboxList: {type: object, required: [sandboxes], properties: {sandboxes: {type: array, items: {$ref: "#/Sandbox"}}}}
Removal:
  type: object
  required: [removed, failed]
  properties:
    removed: *texts
    failed: {type: array, items: {type: object, required: [name, error], properties: {name: *text, error: {$ref: "#/Error"}}}}
Stop: {type: object, properties: {timeout: {$ref: "#/Duration", default: 10s, description: Between its stop signal and the kill}}}
Updated: {type: object, required: [ceilings, notes], properties: {ceilings: {$ref: "../launch-policy.schema.json"}, notes: *texts}}
Lease: {type: object, required: [lease_left_ms], properties: {lease_left_ms: *count}}
Figures: &figures {type: object, additionalProperties: {type: number}}
Stats:
  type: object
  description: docs/ceilings.md lists the figures.
  required: [id, name]
  properties:
    id: *text
    name: *text
    ceilings: *figures
    hits: *figures
    history: {type: object}
  additionalProperties: {type: number}

# Commands

Notice: {type: object, required: [text], properties: {text: *text, hint: *text}}
Output:
  type: object
  required: [exit, stdout, stderr, stdout_omitted, stderr_omitted, notices]
  properties:
    name: {type: string, description: The sandbox's}
    exit: {$ref: "#/Exit"}
    stdout: *text
    stderr: *text
    stdout_omitted: {type: integer, minimum: 0, description: Bytes beyond `max_output`}
    stderr_omitted: *count
    notices: {type: array, maxItems: 100, items: {$ref: "#/Notice"}, description: Such as what the sandbox was denied meanwhile}
OutputLine:
  description: The last is the exit.
  oneOf:
    - {type: object, required: [op, name], properties: {op: {const: attached}, name: *text}}
    - {type: object, required: [op, data], properties: {op: {enum: [stdout, stderr]}, data: *text}}
    - {type: object, required: [op, text], properties: {op: {const: notice}, text: *text, hint: *text}}
    - &exitLine {type: object, required: [op, cause, code], properties: {op: {const: exit}, cause: *cause, code: *count, reported_by: *text}, additionalProperties: true, description: With the members of Exit}
SessionLine:
  description: What the session of a process gives. docs/api.md has the rest.
  oneOf:
    - {type: object, required: [op, name, fds], properties: {op: {const: attached}, name: *text, fds: {const: 3}}}
    - {type: object, required: [op], properties: {op: {const: created}}}
    - {type: object, required: [op, text], properties: {op: {const: notice}, text: *text, hint: *text}}
    - {type: object, required: [op, reason], properties: {op: {const: detached}, reason: *text}}
    - {type: object, required: [op, error], properties: {op: {const: reply}, id: *count, error: {$ref: "#/Error"}}}
    - *exitLine
Exec:
  type: object
  required: [id, status, command, started]
  properties: {id: *text, status: {enum: [running, ended]}, command: *texts, started: *time, ended: *time, exit: {$ref: "#/Exit"}}
ExecList: {type: object, required: [execs], properties: {execs: {type: array, items: {$ref: "#/Exec"}}}}
Signal: {type: object, properties: {signal: {type: string, default: KILL, examples: [TERM, "15"]}}}
Written: {type: object, required: [path, size], properties: {path: *text, size: *count}}

# Checkpoints

Tag: &tag {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9_.-]*$"}
Checkpoint:
  type: object
  required: [tag, id, created, automatic, size]
  properties:
    tag: *tag
    id: *text
    kind: *text
    parent: *tag
    created: *time
    automatic: {type: boolean, description: It was given no tag and may be dropped to make room}
    size: *count
    digest: *digest
    digests: {type: object, additionalProperties: *digest}
    machine: {type: object, description: What it can be restored on}
CheckpointList:
  type: object
  required: [checkpoints, size]
  properties: {checkpoints: {type: array, items: {$ref: "#/Checkpoint"}}, size: *count}
CheckpointRequest: {type: object, properties: {tag: *tag, replace: *flag, portable: {type: boolean, description: "Only the workload, dumped by CRIU"}}}
ContainerSave: {type: object, required: [folder], properties: {folder: *hostPath}}
Rollback: {type: object, required: [tag], properties: {tag: *tag, if_running: {type: boolean, description: Do not start a stopped sandbox}}}
Fork:
  type: object
  description: With no `name`, one is made up. The labels and the ceilings replace those that it would inherit.
  properties:
    name: *text
    tag: *tag
    labels: *labels
    memory: &memory {$ref: "../launch-policy.schema.json#/properties/memory"}
    cpus: &cpus {$ref: "../launch-policy.schema.json#/properties/cpus"}
    disk: &disk {$ref: "../launch-policy.schema.json#/properties/disk"}
    timeout: &timeout {$ref: "../launch-policy.schema.json#/properties/timeout"}
    lease: &lease {$ref: "../launch-policy.schema.json#/properties/lease"}
    disk_iops: &disk_iops {$ref: "../launch-policy.schema.json#/properties/disk_iops"}
    disk_bandwidth: &disk_bandwidth {$ref: "../launch-policy.schema.json#/properties/disk_bandwidth"}
    mount_bytes: &mount_bytes {$ref: "../launch-policy.schema.json#/properties/mount_bytes"}
    mount_files: &mount_files {$ref: "../launch-policy.schema.json#/properties/mount_files"}
    net_bandwidth: &net_bandwidth {$ref: "../launch-policy.schema.json#/properties/net_bandwidth"}
    connections: &connections {$ref: "../launch-policy.schema.json#/properties/connections"}
    output_kept: &output_kept {$ref: "../launch-policy.schema.json#/properties/output_kept"}
    record_rate: &record_rate {$ref: "../launch-policy.schema.json#/properties/record_rate"}
CheckpointExport:
  type: object
  required: [tag, destination, passphrase]
  properties: {tag: *tag, destination: *hostPath, passphrase: {type: string, writeOnly: true}}
CheckpointImport:
  type: object
  required: [name, source, passphrase]
  properties:
    name: *text
    source: *hostPath
    passphrase: {type: string, writeOnly: true}
    labels: *labels
    memory: *memory
    cpus: *cpus
    disk: *disk
    timeout: *timeout
    lease: *lease
    disk_iops: *disk_iops
    disk_bandwidth: *disk_bandwidth
    mount_bytes: *mount_bytes
    mount_files: *mount_files
    net_bandwidth: *net_bandwidth
    connections: *connections
    output_kept: *output_kept
    record_rate: *record_rate
Size: {type: object, required: [size], properties: {size: *count}}

# Workspaces

Changes:
  type: object
  properties:
    digest: *digest
    changes: {type: integer, minimum: 0, description: Not applied yet}
    ignored: *count
    withheld: *count
    repository: *count
    refs: *count
    commits: *count
    applied: *count
    merged: *count
    restored: *count
Outcome: {type: object, properties: {result: {$ref: "#/Changes"}, error: {$ref: "#/Error"}}}
Diff:
  type: object
  properties:
    format: {enum: [patch, stat, json, bundle], default: patch}
    paths: *texts
    all: {type: boolean, description: Include what .gitignore names}
    color: *flag
    peek: {type: boolean, description: Do not make this the diff that `apply` writes}
Apply: {type: object, properties: {paths: *texts, all: *flag, digest: {type: string, description: Refuse anything but the diff that gave this}}}

# Grants and policy

Grant:
  type: object
  description: An entry of a launch policy's `mounts`, `allow`, `secrets` or `publish`, with its kind.
  required: [kind]
  properties: {kind: {enum: [mount, allow, secret, publish]}}
  additionalProperties: true
GrantList: {type: object, required: [grants], properties: {grants: {type: array, items: {$ref: "#/Grant"}}}}
GrantRequest: {type: object, required: [grant], properties: {grant: {$ref: "#/Grant"}, secret: {type: string, writeOnly: true}}}
Granted: {type: object, required: [grant], properties: {grant: {$ref: "#/Grant"}}}
PolicyFile:
  type: object
  required: [base64]
  properties: {base64: {type: string, description: The file's bytes}, name: *text, base: *hostPath, home: *hostPath}
Rulings:
  type: object
  properties:
    allowed: *flag
    items:
      type: array
      items: {type: object, required: [kind, request, allowed], properties: {kind: *text, request: *text, allowed: *flag, rule: *text, reason: *text, fix: *text}}
    kind: {enum: [launch, node]}
    policy: {type: object}
    notes: *texts
Suggestion: {type: object, required: [policy, notes], properties: {policy: {$ref: "../launch-policy.schema.json"}, notes: *texts}}

# Images and volumes

Image:
  type: object
  required: [name]
  properties:
    name: *text
    digest: *digest
    size: *count
    layers: *count
    imported: *time
    origin: {type: object, additionalProperties: *text}
    config: {type: object, description: As in OCI}
    files: {type: array, items: {type: object, properties: {digest: *digest, size: *count, path: *text}}}
    kernel: {description: If it has one of its own}
    unchanged: {type: boolean, description: A pull found nothing new}
    error: {$ref: "#/Error", description: "In a listing: why it cannot be read"}
ImageList: {type: object, required: [images], properties: {images: {type: array, items: {$ref: "#/Image"}}, size: *count}}
ImageImport: {type: object, required: [source, name], properties: {source: *hostPath, name: *text}}
ImagePull:
  type: object
  required: [name]
  properties:
    name: *text
    plain_http: *flag
    credentials: {type: object, writeOnly: true, properties: {username: *text, password: *text, auth: *text, identity_token: *text, registry_token: *text}}
    proxy: &proxy {type: object, properties: {https: *text, http: *text, bypass: *text}}
    ca_files: *texts
ImageBuild:
  type: object
  required: [name, base64, context]
  properties:
    name: *text
    base64: {type: string, description: The spec's bytes}
    context: *hostPath
    check: *flag
    log: {$ref: "#/HostPath", description: "Without a session: a new file, for the first 64 MiB of the commands' output"}
    proxy: *proxy
    ca_files: *texts
Built:
  oneOf:
    - $ref: "#/Image"
    - type: object
      required: [differences]
      properties: {differences: {type: array, items: {type: object, properties: {path: *text, what: *text}}}, difference_count: *count}
ImageExport: {type: object, required: [name, destination], properties: {name: *text, destination: *hostPath}}
Exported: {type: object, required: [digest], properties: {digest: *digest}}
ImageNames: {type: object, properties: {names: *texts}}
Verified:
  type: object
  required: [verified]
  properties: {verified: {type: array, items: {type: object, properties: {name: *text, digest: *digest, errors: *texts}}}}
Prune: {type: object, properties: {all: {type: boolean, description: Named images too}}}
Pruned: {type: object, required: [removed, freed], properties: {removed: *texts, freed: *count}}
VolumeList:
  type: object
  required: [volumes]
  properties: {volumes: {type: array, items: {type: object, properties: {name: *text, size: *count, used: *count, in_use: *flag}}}}

# The record

Record:
  type: object
  description: docs/audit.md lists the kinds.
  required: [v, seq, time, kind, prev, hash]
  properties:
    {v: {const: 1}, seq: *count, time: *time, happened: *time, kind: *text, sandbox: *text, name: *text,
     host: {type: object}, guest: {type: object}, prev: *text, hash: *text}
Head:
  type: object
  required: [v, kind, first, seq, hash, time, key, signature]
  properties: {v: {const: 1}, kind: {const: head}, first: *count, seq: *count, hash: *text, time: *time, key: *text, signature: *text}
Key: {type: object, required: [key], properties: {key: *text}}
Proof: {type: object, properties: {key: *text, head: {$ref: "#/Head"}}}
Verification: {type: object, required: [records], properties: {records: *count, first: *count, last: *count, head: *text}}
Forwarding:
  type: object
  required: [targets]
  properties: {targets: {type: array, items: {type: object, properties: {url: *text, delivered: *count, error: {$ref: "#/Error"}}}}}

# The node

Routes:
  type: object
  required: [routes]
  properties:
    routes:
      type: array
      items: {type: object, properties: {method: *text, path: *text, session: {enum: [never, optional, required]}, body: {enum: [none, json, bytes]}, query: *texts}}
Node:
  type: object
  required: [version, pid, state, running]
  properties: {version: *text, pid: *count, state: *text, audit_writes: *text, running: *count, replaced: *flag, left_alone: {type: array}}
NodeStats:
  type: object
  required: [ledger, sandboxes]
  properties:
    ledger: {type: object, properties: {capacity: *figures, reserved: *figures, waiting: *count, admitted: *count, queued: *count, refused: *count, lent: *count, spares: *count}}
    sandboxes: {type: array, items: {$ref: "#/Stats"}}
