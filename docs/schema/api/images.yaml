images:
  get:
    operationId: listImages
    tags: [images]
    summary: List images
    responses:
      "200": {description: With the store's size, content: {application/json: {schema: {$ref: "types.yaml#/ImageList"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}
  post:
    operationId: importImage
    tags: [images]
    summary: Import a folder, a tarball or an OCI layout from this host
    x-session: optional
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/ImageImport"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Image"}
      default: {$ref: "parts.yaml#/responses/Error"}

images-pull:
  post:
    operationId: pullImage
    tags: [images]
    summary: Fetch an image from a registry
    x-session: optional
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/ImagePull"}}}}
    responses:
      "200": {$ref: "parts.yaml#/responses/Image"}
      default: {$ref: "parts.yaml#/responses/Error"}

images-build:
  post:
    operationId: buildImage
    tags: [images]
    summary: Build on a base that is in the store; the commands' output goes to a session, or to `log`
    x-session: optional
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/ImageBuild"}}}}
    responses:
      "200": {description: The image or the differences, content: {application/json: {schema: {$ref: "types.yaml#/Built"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

images-export:
  post:
    operationId: exportImage
    tags: [images]
    summary: Write an image as an OCI layout
    x-session: optional
    requestBody: {required: true, content: {application/json: {schema: {$ref: "types.yaml#/ImageExport"}}}}
    responses:
      "200": {description: Its manifest's digest, content: {application/json: {schema: {$ref: "types.yaml#/Exported"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

images-verify:
  post:
    operationId: verifyImages
    tags: [images]
    summary: Hash images again; with no names, all of them and the guest
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/ImageNames"}}}}
    responses:
      "200": {description: Even if some are damaged, content: {application/json: {schema: {$ref: "types.yaml#/Verified"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

images-prune:
  post:
    operationId: pruneImages
    tags: [images]
    summary: Free what nothing uses
    requestBody: {content: {application/json: {schema: {$ref: "types.yaml#/Prune"}}}}
    responses:
      "200": {description: What went, content: {application/json: {schema: {$ref: "types.yaml#/Pruned"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

images-image:
  parameters: [{name: image, in: path, required: true, schema: {type: string}, description: "A name, which may hold slashes, or a digest"}]
  get:
    operationId: inspectImage
    tags: [images]
    summary: Describe an image
    responses:
      "200": {$ref: "parts.yaml#/responses/Image"}
      default: {$ref: "parts.yaml#/responses/Error"}
  delete:
    operationId: removeImage
    tags: [images]
    summary: Remove an image's name
    responses:
      "200": {$ref: "parts.yaml#/responses/Done"}
      default: {$ref: "parts.yaml#/responses/Error"}

volumes:
  get:
    operationId: listVolumes
    tags: [images]
    summary: List volumes
    responses:
      "200": {description: The volumes, content: {application/json: {schema: {$ref: "types.yaml#/VolumeList"}}}}
      default: {$ref: "parts.yaml#/responses/Error"}

volumes-volume:
  parameters: [{name: volume, in: path, required: true, schema: {type: string}}]
  delete:
    operationId: removeVolume
    tags: [images]
    summary: Remove a volume that no sandbox has
    responses:
      "200": {$ref: "parts.yaml#/responses/Done"}
      default: {$ref: "parts.yaml#/responses/Error"}
