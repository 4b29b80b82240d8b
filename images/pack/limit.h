/* What one image or snapshot may hold. docs/images.md states these. */
#pragma once

#include "common/base.h"

#define LIMIT_ENTRIES 10000000
#define LIMIT_TREE_MEMORY (2 * GIB) /* inodes, names, link targets and attributes */
#define LIMIT_STORED (256 * GIB)    /* file data, less its holes */
#define LIMIT_APPARENT (8192 * GIB) /* file data with its holes */
#define LIMIT_XATTRS (128 * KIB)    /* for each file */
#define LIMIT_FOLDER_DEPTH 512      /* on the host, where each level holds a descriptor */
#define LIMIT_SYMLINKS 40           /* in one path, as in Linux */
#define LIMIT_DOCUMENT (4 * MIB)    /* an index, a manifest or a config */
#define LIMIT_INDEX_DEPTH 8
#define LIMIT_MEMORY (6 * GIB) /* of the whole process */

/* A build. */
#define LIMIT_DOWNLOAD (16 * GIB)
#define LIMIT_KERNEL (256 * MIB)
#define LIMIT_SEARCH_PATH (16 * KIB) /* of the folders in which a library is looked for */
#define LIMIT_DIFFERENCES 100        /* that are named */

/* Decompression may give the allowance, and the ratio for each byte read, up to the total. */
#define LIMIT_UNPACKED_ALLOWANCE GIB
#define LIMIT_UNPACKED_RATIO 1000
#define LIMIT_UNPACKED (1024 * GIB)

/* The cache of snapshots. The one that was just made stays, whatever its size. */
#define LIMIT_CACHE_FOLDERS 32
#define LIMIT_CACHE_SIZE (8 * GIB)
#define LIMIT_SNAPSHOT_LAYERS 8
