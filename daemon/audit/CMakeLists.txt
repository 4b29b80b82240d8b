pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.87)

# What reads and checks a log, with no daemon.
sandboxd_library(chain
  SOURCES chain.c head.c key.c queue.c reader.c select.c settings.c tail.c verify.c
  LINK images policy)

# The writer.
sandboxd_library(audit
  SOURCES audit.c backlog.c commit.c forward.c keeper.c
  LINK chain PkgConfig::URING PkgConfig::UV)

sandboxd_program(sandbox-audit HELPER SOURCES verifier.c LINK chain)

sandboxd_program(sandbox-forward HELPER
  SOURCES ../forward/http.c ../forward/main.c ../forward/syslog.c
  LINK chain PkgConfig::CURL)
