sandboxes:
  get:
    operationId: listSandboxes
    tags: [sandboxes]
    summary: List sandboxes
    parameters: [$ref: "parts.yaml#/parameters/label", $ref: "parts.yaml#/parameters/status"]
    responses:
      "200": {description: Oldest first, content: {application/json: {schema: {$ref: "types.yaml#/SandboxList"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
  post:
    operationId: createSandbox
    tags: [sandboxes]
    summary: Launch a sandbox, and answer once it runs
    x-session: optional
    parameters: [$ref: "parts.yaml#/parameters/queue", $ref: "parts.yaml#/parameters/pull"]
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/Plan"}}}}
    responses:
      "201": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}
  delete:
    operationId: removeSandboxes
    tags: [sandboxes]
    summary: Remove all that match; it needs `label`, `status` or `all`
    parameters:
      - $ref: "parts.yaml#/parameters/label"
      - $ref: "parts.yaml#/parameters/status"
      - $ref: "parts.yaml#/parameters/force"
      - {name: all, in: query, schema: {type: boolean}}
    responses:
      "200": {description: Even if some failed, content: {application/json: {schema: {$ref: "types.yaml#/Removal"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

sandboxes-name:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  get:
    operationId: inspectSandbox
    tags: [sandboxes]
    summary: Describe a sandbox
    responses:
      "200": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}
  put:
    operationId: ensureSandbox
    tags: [sandboxes]
    summary: Create a sandbox, unless this very plan has created it already
    description: 201 if it is new, 200 if not, and the error `exists` for another plan. Secrets' values are not compared.
    x-session: optional
    parameters: [$ref: "parts.yaml#/parameters/queue", $ref: "parts.yaml#/parameters/pull"]
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/Plan"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Sandbox"}
      "201": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}
  delete:
    operationId: removeSandbox
    tags: [sandboxes]
    summary: Remove a sandbox, and all that it wrote
    parameters: [$ref: "parts.yaml#/parameters/force"]
    responses:
      "200": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}

stop:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: stopSandbox
    tags: [sandboxes]
    summary: Stop a sandbox, keeping its files
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/Stop"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}

start:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: startSandbox
    tags: [sandboxes]
    summary: Start a stopped sandbox; 200 if it was running
    x-session: optional
    parameters: [$ref: "parts.yaml#/parameters/queue"]
    responses:
      "200": {$ref: "parts.yaml#/responses/Sandbox"}
      "201": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}

update:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: updateSandbox
    tags: [sandboxes]
    summary: Change ceilings, or the lease
    requestBody: {required: true, content: {application/json: {schema: {$ref: "../launch-policy.schema.json"}}}}
    responses:
      "200": {description: All its ceilings, content: {application/json: {schema: {$ref: "types.yaml#/Updated"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

renew:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: renewLease
    tags: [sandboxes]
    summary: Start its lease afresh
    responses:
      "200": {description: Renewed, content: {application/json: {schema: {$ref: "types.yaml#/Lease"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

stats:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  get:
    operationId: readSandboxStats
    tags: [sandboxes]
    summary: What it uses, as the host measures it
    responses:
      "200": {description: Its figures, content: {application/json: {schema: {$ref: "types.yaml#/Stats"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

logs:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  get:
    operationId: readLogs
    tags: [sandboxes]
    summary: The latest output of its main command
    parameters: [$ref: "parts.yaml#/parameters/from", $ref: "parts.yaml#/parameters/raw"]
    responses:
      "200": {$ref: "parts.yaml#/responses/Log"}
      default: {$ref: "parts.yaml#/responses/Error"}
