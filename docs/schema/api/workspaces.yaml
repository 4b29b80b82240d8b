changes:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  get:
    operationId: countChanges
    tags: [workspaces]
    summary: Count the changes in its workspace
    responses:
      "200": {description: The counts, content: {application/json: {schema: {$ref: "types.yaml#/Changes"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

diff:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: diff
    tags: [workspaces]
    summary: Show them
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/Diff"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Report"}
      default: {$ref: "parts.yaml#/responses/Error"}

apply:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: apply
    tags: [workspaces]
    summary: Write what the last diff showed into the project
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/Apply"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Report"}
      "409": {$ref: "parts.yaml#/responses/Conflict"}
      default: {$ref: "parts.yaml#/responses/Error"}

undo:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: undo
    tags: [workspaces]
    summary: Reverse the last apply
    responses:
      "200": {$ref: "parts.yaml#/responses/Report"}
      "409": {$ref: "parts.yaml#/responses/Conflict"}
      default: {$ref: "parts.yaml#/responses/Error"}
