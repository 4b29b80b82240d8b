routes:
  get:
    operationId: listRoutes
    tags: [node]
    summary: The routes that this daemon has
    responses:
      "200": {description: Its own table, content: {application/json: {schema: {$ref: "types.yaml#/Routes"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

node:
  get:
    operationId: describeNode
    tags: [node]
    summary: Describe the daemon
    responses:
      "200": {description: The daemon, content: {application/json: {schema: {$ref: "types.yaml#/Node"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

shutdown:
  post:
    operationId: shutDown
    tags: [node]
    summary: Stop the daemon; sandboxes keep running
    responses:
      "200": {description: The daemon, content: {application/json: {schema: {$ref: "types.yaml#/Node"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

stats:
  get:
    operationId: readStats
    tags: [node]
    summary: The figures of every sandbox, and the node's ledger
    responses:
      "200": {description: The figures, content: {application/json: {schema: {$ref: "types.yaml#/NodeStats"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

metrics:
  get:
    operationId: readMetrics
    tags: [node]
    summary: The same for Prometheus
    responses:
      "200": {description: Its text format, content: {text/plain: {}}}
      default: {$ref: "parts.yaml#/responses/Error"}
