checkpoints:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  get:
    operationId: listCheckpoints
    tags: [checkpoints]
    summary: List its checkpoints
    responses:
      "200": {description: With their size in all, content: {application/json: {schema: {$ref: "types.yaml#/CheckpointList"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
  post:
    operationId: checkpoint
    tags: [checkpoints]
    summary: Save its memory, processes and disk
    x-session: optional
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/CheckpointRequest"}}}}
    responses:
      "201": {description: Saved, content: {application/json: {schema: {$ref: "types.yaml#/Checkpoint"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

checkpoints-tag:
  parameters: [$ref: "parts.yaml#/parameters/name", {name: tag, in: path, required: true, schema: {type: string}}]
  delete:
    operationId: removeCheckpoint
    tags: [checkpoints]
    summary: Remove a checkpoint
    responses:
      "200": {$ref: "parts.yaml#/responses/Done"}
      default: {$ref: "parts.yaml#/responses/Error"}

rollback:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: rollBack
    tags: [checkpoints]
    summary: Go back to a checkpoint, under the grants of the moment; 201 if that started it
    x-session: optional
    parameters: [$ref: "parts.yaml#/parameters/queue"]
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/Rollback"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Sandbox"}
      "201": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}

fork:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: fork
    tags: [checkpoints]
    summary: Launch a copy, from a checkpoint or from this moment
    x-session: optional
    parameters: [$ref: "parts.yaml#/parameters/queue"]
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/Fork"}}}}
    responses:
      "201": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}

export:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: exportCheckpoint
    tags: [checkpoints]
    summary: Write a checkpoint to a new, encrypted file on this host
    x-session: optional
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/CheckpointExport"}}}}
    responses:
      "200": {description: The file's size, content: {application/json: {schema: {$ref: "types.yaml#/Size"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

save:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: saveContainer
    x-internal: true
    tags: [checkpoints]
    summary: "For sandbox-runtime: write a checkpoint of an engine's container to a folder on this host"
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/ContainerSave"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Done"}
      default: {$ref: "parts.yaml#/responses/Error"}

import:
  post:
    operationId: importCheckpoint
    tags: [checkpoints]
    summary: Launch a sandbox from such a file
    x-session: optional
    parameters: [$ref: "parts.yaml#/parameters/queue"]
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/CheckpointImport"}}}}
    responses:
      "201": {$ref: "parts.yaml#/responses/Sandbox"}
      default: {$ref: "parts.yaml#/responses/Error"}
