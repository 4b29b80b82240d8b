events:
  get:
    operationId: followEvents
    tags: [record]
    summary: Records as they are written, in a reply that does not end
    description: From now, unless `after` or `since` says otherwise. To go on after a break, give the last `seq` as `after`.
    parameters:
      - $ref: "parts.yaml#/parameters/sandbox"
      - $ref: "parts.yaml#/parameters/since"
      - $ref: "parts.yaml#/parameters/after"
      - {name: kind, in: query, schema: {type: string}, description: "Kinds between commas, or `all`. By default, those of a sandbox's life."}
    responses:
      "200": {description: One to a line, content: {application/x-ndjson: {schema: {$ref: "types.yaml#/Record"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

audit:
  get:
    operationId: readAudit
    tags: [record]
    summary: A page of the audit log; one of 8 MiB or more is not the last
    parameters:
      - $ref: "parts.yaml#/parameters/sandbox"
      - $ref: "parts.yaml#/parameters/since"
      - $ref: "parts.yaml#/parameters/after"
      - {name: kind, in: query, schema: {type: string}, description: Kinds between commas}
      - {name: until, in: query, schema: {type: string}}
      - {name: through, in: query, schema: {type: integer}, description: The last record's number}
      - {name: cursor, in: query, schema: {type: string}, description: "`end`, or what Sandboxd-Cursor held"}
      - {name: follow, in: query, schema: {type: boolean}, description: "At the end, wait for more"}
    responses:
      "200":
        description: One record to a line
        headers: {Sandboxd-Cursor: {schema: {type: string}}}
        content: {application/x-ndjson: {schema: {$ref: "types.yaml#/Record"}}}
      default: {$ref: "parts.yaml#/responses/Error"}

audit-head:
  get:
    operationId: signAudit
    tags: [record]
    summary: Sign the log as it stands
    parameters: [{name: first, in: query, schema: {type: integer}, description: The record to sign from}]
    responses:
      "200": {description: A head, content: {application/json: {schema: {$ref: "types.yaml#/Head"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

audit-key:
  get:
    operationId: readAuditKey
    tags: [record]
    summary: The public key
    responses:
      "200": {description: In PEM, content: {application/json: {schema: {$ref: "types.yaml#/Key"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

audit-forwarding:
  get:
    operationId: describeForwarding
    tags: [record]
    summary: How far each target has got
    responses:
      "200": {description: The targets, content: {application/json: {schema: {$ref: "types.yaml#/Forwarding"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

audit-verification:
  get:
    operationId: verifyAudit
    tags: [record]
    summary: Check the log; a fault is the error `damaged`
    responses:
      "200": {description: It is whole, content: {application/json: {schema: {$ref: "types.yaml#/Verification"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
  post:
    operationId: verifyAuditAgainst
    tags: [record]
    summary: The same, against a head and a key that were kept elsewhere
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/Proof"}}}}
    responses:
      "200": {description: It is whole, content: {application/json: {schema: {$ref: "types.yaml#/Verification"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
