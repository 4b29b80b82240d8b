grants:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  get:
    operationId: listGrants
    tags: [grants]
    summary: What it may reach
    responses:
      "200": {description: Its grants, content: {application/json: {schema: {$ref: "types.yaml#/GrantList"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
  post:
    operationId: grant
    tags: [grants]
    summary: Let it reach more
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/GrantRequest"}}}}
    responses:
      "200": {description: In normal form, content: {application/json: {schema: {$ref: "types.yaml#/Granted"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

revocations:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  post:
    operationId: revoke
    tags: [grants]
    summary: Take a grant away at once
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/GrantRequest"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Done"}
      default: {$ref: "parts.yaml#/responses/Error"}

policy-explain:
  post:
    operationId: explainPolicy
    tags: [grants]
    summary: What the node policy would say to a launch policy
    requestBody: {content: {application/json: {schema: {$ref: "../launch-policy.schema.json"}}}}
    responses:
      "200": {description: Each ruling, content: {application/json: {schema: {$ref: "types.yaml#/Rulings"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

policy-check:
  post:
    operationId: checkPolicy
    tags: [grants]
    summary: Check a policy file of either kind
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/PolicyFile"}}}}
    responses:
      "200": {description: Each ruling, content: {application/json: {schema: {$ref: "types.yaml#/Rulings"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

policy-suggestions-name:
  parameters: [$ref: "parts.yaml#/parameters/name"]
  get:
    operationId: suggestPolicy
    tags: [grants]
    summary: The least policy that its record calls for
    responses:
      "200": {description: A policy, content: {application/json: {schema: {$ref: "types.yaml#/Suggestion"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
