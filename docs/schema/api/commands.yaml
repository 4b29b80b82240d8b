runs:
  post:
    operationId: run
    tags: [commands]
    summary: Launch a sandbox for one command, and give its output
    description: The sandbox is killed if the client goes. Its time limit is the policy's `timeout`.
    x-session: optional
    parameters:
      - $ref: "parts.yaml#/parameters/queue"
      - $ref: "parts.yaml#/parameters/pull"
      - $ref: "parts.yaml#/parameters/stream"
      - $ref: "parts.yaml#/parameters/encoding"
      - $ref: "parts.yaml#/parameters/max_output"
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/Plan"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Output"}
      default: {$ref: "parts.yaml#/responses/Error"}

exec:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: exec
    tags: [commands]
    summary: Run a command, and give its output
    description: The command is killed if the client goes.
    x-session: optional
    parameters:
      - $ref: "parts.yaml#/parameters/stream"
      - $ref: "parts.yaml#/parameters/encoding"
      - $ref: "parts.yaml#/parameters/max_output"
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/Process"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Output"}
      default: {$ref: "parts.yaml#/responses/Error"}

attach:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: attach
    tags: [commands]
    summary: Become the client of its main command
    x-session: required
    responses:
      "101": {description: A session, content: {application/x-ndjson: {schema: {$ref: "types.yaml#/SessionLine"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

execs:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  get:
    operationId: listExecs
    tags: [commands]
    summary: List the commands that were started in the background
    responses:
      "200": {description: Oldest first, content: {application/json: {schema: {$ref: "types.yaml#/ExecList"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
  post:
    operationId: startExec
    tags: [commands]
    summary: Start a command in the background, with no input
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/Process"}}}}
    responses:
      "201": {$ref: "parts.yaml#/responses/Exec"}
      default: {$ref: "parts.yaml#/responses/Error"}

execs-id:
  parameters: [$ref: "parts.yaml#/parameters/name", $ref: "parts.yaml#/parameters/id"]
  get:
    operationId: inspectExec
    tags: [commands]
    summary: Describe one, or wait for it
    parameters: [$ref: "parts.yaml#/parameters/await"]
    responses:
      "200": {$ref: "parts.yaml#/responses/Exec"}
      default: {$ref: "parts.yaml#/responses/Error"}

execs-id-logs:
  parameters: [$ref: "parts.yaml#/parameters/name", $ref: "parts.yaml#/parameters/id"]
  get:
    operationId: readExecLogs
    tags: [commands]
    summary: Its latest output
    parameters: [$ref: "parts.yaml#/parameters/from", $ref: "parts.yaml#/parameters/raw"]
    responses:
      "200": {$ref: "parts.yaml#/responses/Log"}
      default: {$ref: "parts.yaml#/responses/Error"}

execs-id-kill:
  parameters: [$ref: "parts.yaml#/parameters/name", $ref: "parts.yaml#/parameters/id"]
  post:
    operationId: killExec
    tags: [commands]
    summary: Kill it with all that it started, or signal its process group
    parameters: [$ref: "parts.yaml#/parameters/await"]
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/Signal"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Exec"}
      default: {$ref: "parts.yaml#/responses/Error"}

file:
  parameters:
    - $ref: "parts.yaml#/parameters/name"
    - {name: path, in: query, required: true, schema: {type: string}, description: "Absolute, or from the working folder"}
    - {name: user, in: query, schema: {type: string}, description: "USER[:GROUP]; by default the sandbox's own"}
    - {name: timeout, in: query, schema: {$ref: "types.yaml#/Duration"}}
  get:
    operationId: readFile
    tags: [commands]
    summary: Read a regular file; if that fails midway, the reply breaks off
    parameters:
      - {name: offset, in: query, schema: {type: integer, minimum: 0}}
      - {name: length, in: query, schema: {type: integer, minimum: 0}}
    responses:
      "200": {description: Its bytes, content: {application/octet-stream: {}}}
      default: {$ref: "parts.yaml#/responses/Error"}
  put:
    operationId: writeFile
    tags: [commands]
    summary: Create or replace a file in one step, with any missing folders
    parameters:
      - {name: mode, in: query, schema: {type: string, pattern: "^[0-7]{1,4}$"}, description: "By default the file's own, or 644"}
    requestBody: {content: {application/octet-stream: {}}}
    responses:
      "200": {description: Written, content: {application/json: {schema: {$ref: "types.yaml#/Written"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
