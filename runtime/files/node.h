/* One version of one path: its mode, and where to read its contents or link target. */
#pragma once

#include <openssl/evp.h>

#include "common/parcel.h"
#include "images/snapshot.h"

/* Larger files are neither shown as patches nor merged. */
#define NODE_MAX_TEXT (8 * MIB)
#define NODE_HASH_SIZE 32

struct node {
	mode_t mode; /* 0 if there is nothing at the path */
	int fd;
	uint64_t size;
	uint64_t offset;                 /* in the file, or the index in the snapshot */
	const struct snapshot *snapshot; /* if NULL, the bytes are in `fd` */
};

/* The permissions that are compared, shown and written: no setuid, and the owner keeps access. */
mode_t node_permissions(const struct node *node);

/* These three return 1 or 0, or an error. */
int node_same_bytes(const struct node *a, const struct node *b, struct error *err);
int node_same(const struct node *a, const struct node *b, struct error *err);
/* Loads the bytes if they are text: at most NODE_MAX_TEXT, with no NUL. */
int node_load_text(const struct node *node, struct buf *out, struct error *err);

/* Sends the bytes to a stream and to a hash; either may be NULL. */
int node_copy(const struct node *node, FILE *out, EVP_MD_CTX *hash, struct error *err);
/* Creates the file, link or folder, for its owner alone. */
int node_create(const struct node *node, int dir, const char *name, struct error *err);
/* A link's target to free; NULL for anything else. */
char *node_link(const struct node *node);

NEVER_NULL EVP_MD_CTX *node_hash_begin(void);
/* Frees the hash. */
void node_hash_end(EVP_MD_CTX *hash, uint8_t out[NODE_HASH_SIZE]);
int node_hash(const struct node *node, uint8_t out[NODE_HASH_SIZE], struct error *err);

/* Puts bytes in a file in memory, which the node then owns. */
int node_from_bytes(const void *data, size_t size, struct node *out, struct error *err);
/*
 * Opens what is at a path of the project now, following no link. Returns 1, or 0 if the path's
 * folder is gone or is no longer a folder. `status` is zeroed if there is nothing.
 */
int node_open(int root, const char *path, struct node *out, struct stat *status, struct error *err);
/* For the nodes that those two made. */
void node_close(struct node *node);
#define autonode CLEANUP(node_close)
#define NODE_CLOSED ((struct node){ .fd = -1 })

/* Creates a file that must not exist, for its owner alone. */
FILE *node_new_file(int dir, const char *name);
