sandboxd_library(chain SOURCES audit/chain.c audit/reader.c LINK images)

sandboxd_program(sandboxd
  SOURCES main.c node.c worker.c
    api/changes.c api/grants.c api/http.c api/images.c api/logs.c api/node.c api/policy.c
    api/request.c api/routes.c api/sandboxes.c api/volumes.c
    audit/audit.c audit/commit.c
    sandbox/disk.c sandbox/end.c sandbox/launch.c sandbox/prepare.c sandbox/recover.c
    sandbox/sandbox.c sandbox/shim.c sandbox/volume.c sandbox/workspace.c
  LINK chain plan PkgConfig::MHD PkgConfig::URING PkgConfig::UV)
