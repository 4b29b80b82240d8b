sandboxd_library(chain SOURCES audit/chain.c audit/reader.c LINK images)

sandboxd_program(sandboxd
  SOURCES helper.c main.c node.c worker.c
    api/http.c api/images.c api/node.c api/request.c api/routes.c api/sandboxes.c
    audit/audit.c audit/commit.c
    sandbox/disk.c sandbox/end.c sandbox/launch.c sandbox/prepare.c sandbox/recover.c
    sandbox/sandbox.c sandbox/shim.c
  LINK chain plan PkgConfig::MHD PkgConfig::URING PkgConfig::UV)
