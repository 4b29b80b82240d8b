pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.87)

# What sandboxctl needs too, without OpenSSL.
sandboxd_library(image_names SOURCES name.c reference.c LINK common)
sandboxd_library(image_spec SOURCES spec.c LINK image_names policy)

sandboxd_library(images
  SOURCES catalog.c content.c digest.c platform.c pull/challenge.c shelf.c shelf_collect.c
    snapshot.c stamp.c store.c upkeep.c
  LINK image_spec PkgConfig::CRYPTO)

# Everything that parses an image is in pack/, and so only in this confined program.
sandboxd_program(sandbox-image HELPER
  SOURCES pack/cache.c pack/capture.c pack/commit.c pack/compare.c pack/compose.c pack/confine.c
    pack/draft.c pack/erofs.c pack/export.c pack/flatten.c pack/folder.c pack/import.c pack/keep.c
    pack/lay.c pack/layout.c pack/load.c pack/main.c pack/manifest.c pack/needs.c pack/pack.c
    pack/repack.c pack/scan.c pack/stream.c pack/tar.c pack/tree.c pack/walk.c pack/xattrs.c
  LINK images PkgConfig::ARCHIVE PkgConfig::ZLIB)

# Likewise, everything that speaks to a server is in pull/.
sandboxd_program(sandbox-pull HELPER
  SOURCES pull/confine.c pull/download.c pull/fetch.c pull/login.c pull/main.c pull/registry.c
    pull/web.c
  LINK images PkgConfig::CURL)
