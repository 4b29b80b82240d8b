pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET zlib)

sandboxd_library(images
  SOURCES catalog.c content.c digest.c name.c shelf.c shelf_collect.c snapshot.c stamp.c store.c
  LINK common PkgConfig::CRYPTO)

# Everything that parses an image is in pack/, and so only in this confined program.
sandboxd_program(sandbox-image HELPER
  SOURCES pack/cache.c pack/capture.c pack/commit.c pack/confine.c pack/draft.c pack/erofs.c
    pack/folder.c pack/import.c pack/layout.c pack/main.c pack/manifest.c pack/pack.c pack/repack.c
    pack/scan.c pack/stream.c pack/tar.c pack/tree.c pack/walk.c pack/xattrs.c
  LINK images PkgConfig::ARCHIVE PkgConfig::ZLIB)
