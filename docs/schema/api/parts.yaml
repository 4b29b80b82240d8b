# The parameters and responses that several routes share.
parameters:
  name: {name: name, in: path, required: true, schema: {type: string}, description: A sandbox's name or id}
  id: {name: id, in: path, required: true, schema: {type: string}}
  label: {name: label, in: query, schema: {type: array, items: {type: string}}, description: KEY or KEY=VALUE. All must match.}
  status: {name: status, in: query, schema: {$ref: "types.yaml#/Status"}}
  force: {name: force, in: query, schema: {type: boolean}, description: "Kill what runs, and discard unapplied changes"}
  queue: {name: wait, in: query, schema: {type: string}, description: "How long to queue on a full node, such as 30s"}
  pull: {name: pull, in: query, schema: {enum: [never, missing, always], default: never}, description: The plan's `registry` says how}
  stream: {name: stream, in: query, schema: {type: boolean}, description: "JSON lines, as the output comes"}
  encoding: {name: encoding, in: query, schema: {enum: [text, base64], default: text}, description: "Of `input` and the output. In text, what is not UTF-8 becomes U+FFFD."}
  max_output: {name: max_output, in: query, schema: {type: string, default: 1M}, description: "How much of each stream to keep, up to 16M. The middle is left out."}
  await: {name: wait, in: query, schema: {$ref: "types.yaml#/Duration"}, description: How long to wait for its end before answering}
  from: {name: from, in: query, schema: {type: integer, minimum: 0}, description: An offset in the log}
  raw: {name: raw, in: query, schema: {enum: [stdout, stderr, both]}, description: "Only the bytes, not records"}
  sandbox: {name: sandbox, in: query, schema: {type: string}, description: A name or an id}
  since: {name: since, in: query, schema: {type: string}, description: "RFC 3339, or 15m for that long ago"}
  after: {name: after, in: query, schema: {type: integer}, description: A record's number}
responses:
  Error: {description: Refused or failed, content: {application/json: {schema: {$ref: "types.yaml#/Failure"}}}}
  Done: {description: Done, content: {application/json: {schema: {type: object, properties: {}}}}}
  Sandbox: {description: The sandbox, content: {application/json: {schema: {$ref: "types.yaml#/Sandbox"}}}}
  Exec: {description: The exec, content: {application/json: {schema: {$ref: "types.yaml#/Exec"}}}}
  Image: {description: The image, content: {application/json: {schema: {$ref: "types.yaml#/Image"}}}}
  Output:
    description: The command has started. How it ended is in the body.
    content:
      application/json: {schema: {$ref: "types.yaml#/Output"}}
      application/x-ndjson: {schema: {$ref: "types.yaml#/OutputLine"}}
  Log:
    description: Records of a stream (1 or 2) and a length, 32 bits each and little-endian, then the bytes
    headers:
      Sandboxd-Offset: {schema: {type: integer}, description: Of the first record}
      Sandboxd-Next: {schema: {type: integer}, description: "With `raw`: the `from` to go on with"}
    content: {application/octet-stream: {}}
  Report:
    description: A report in the format that was asked for
    headers: {Sandboxd-Outcome: {content: {application/json: {schema: {$ref: "types.yaml#/Outcome"}}}}}
    content: {application/octet-stream: {}}
  Conflict:
    description: Nothing was written. If the project's own files are in the way, the body names them.
    headers: {Sandboxd-Outcome: {content: {application/json: {schema: {$ref: "types.yaml#/Outcome"}}}}}
    content: {application/octet-stream: {}, application/json: {schema: {$ref: "types.yaml#/Failure"}}}
