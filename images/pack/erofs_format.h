/* The part of the EROFS format that we write, and read back. Numbers are little-endian. */
#pragma once

#include "images/store.h"

#define BLOCK IMAGE_BLOCK_SIZE
#define BLOCK_BITS 12
#define SUPERBLOCK_OFFSET 1024
#define SLOT 32 /* an inode's number, its nid, is its offset in these */
#define XATTR_HEADER 12
#define DIRENT_SIZE 12

#define MAGIC 0xe0f5e1e2
#define FEATURE_CHUNKED_FILE 4
#define FORMAT_EXTENDED 1

enum layout {
	LAYOUT_PLAIN = 0,
	LAYOUT_INLINE_TAIL = 2,
	LAYOUT_CHUNKED = 4,
};

struct disk_superblock {
	uint32_t magic, checksum, compatible;
	uint8_t block_bits, extension_slots;
	uint16_t root_nid;
	uint64_t inodes, build_time;
	uint32_t build_time_nsec, blocks, inodes_block, xattrs_block;
	char uuid[16], label[16];
	uint32_t incompatible;
	uint8_t unused[44];
};

struct disk_inode {
	uint16_t format, xattr_words, mode, reserved;
	uint64_t size;
	uint32_t where; /* a block, a device number or a chunk size */
	uint32_t number, uid, gid;
	uint64_t mtime;
	uint32_t mtime_nsec, links;
	uint8_t unused[16];
};

struct disk_dirent {
	uint64_t nid;
	uint16_t name_offset;
	uint8_t type, reserved;
};

_Static_assert(sizeof(struct disk_superblock) == 128 && sizeof(struct disk_inode) == 64,
	       "the format fixes these");
