/*
 * The image store, as the daemon uses it. Everything here blocks, and is safe to call from worker
 * threads and from several processes at once. Stored bytes are trusted only once they are hashed.
 */
#pragma once

#include "common/json.h"
#include "images/digest.h"

#define IMAGE_MAX_LAYERS 128
#define IMAGE_BLOCK_SIZE 4096
/* What a launch gives a task whose image sets no PATH. */
#define IMAGE_USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* A file that is part of an image's disk. Its size is a non-zero multiple of IMAGE_BLOCK_SIZE. */
struct image_extent {
	int fd;
	uint64_t size;
	struct digest digest;
};

struct image {
	struct digest digest; /* covers the metadata, every layer and the config */
	json_object *config; /* Entrypoint, Cmd, Env, User, WorkingDir, StopSignal; types checked */
	char *kernel; /* NULL for the default one, a profile's name, or the digest of its own */
	struct digest spec;  /* of the file that it was built from; empty if it was not */
	size_t extent_count; /* end to end, the extents are one EROFS filesystem */
	struct image_extent extents[IMAGE_MAX_LAYERS + 1];
};

/*
 * Opens an image by name or digest, and hashes each of its files that changed since it was last
 * hashed. -ENOENT: there is no such image. -EBADMSG: a file is damaged, and the error names it.
 */
int image_open(const char *store, const char *reference, struct image *out, struct error *err);
void image_close(struct image *image);
/* Opens and checks a kernel that an image brought, and gives its path too. */
int store_open_kernel(const char *store, const struct digest *digest, char **path,
		      struct error *err);

/*
 * Gives an array of {"name", "digest", "size", "layers", "imported", "origin"}, sorted by name. A
 * name whose record cannot be read is listed as {"name", "error"}, so that it can be removed.
 */
int store_list(const char *store, json_object **out, struct error *err);
/* Gives one such entry, with "config" and "files" added. */
int store_inspect(const char *store, const char *reference, json_object **out, struct error *err);
/* Removes a name, and the files that no other image uses. Open descriptors stay good. */
int store_remove(const char *store, const char *name, struct error *err);

/*
 * A hold keeps an image's files, whatever becomes of its names, under a name that is not listed and
 * that store_check_name refuses to users. Releasing what is not held succeeds.
 */
int store_hold(const char *store, const struct digest *digest, const char *holder,
	       struct error *err);
int store_release(const char *store, const char *holder, struct error *err);
NEVER_NULL char *store_held_name(const char *holder);
bool store_is_held(const char *name);
/* A new holder, for an image that is being built. Its hold ends at the next daemon's recovery. */
NEVER_NULL char *store_build_holder(void);
/* For a name that a user gives to an image: it may be neither a hold's nor a pinned one. */
int store_check_name(const char *name, struct error *err);

/* Removes what a killed import, or an earlier daemon's build, left behind. */
int store_recover(const char *store, struct error *err);

/*
 * Opens `path` and checks that it has the digest. `store` remembers the file's inode, size and
 * ctime, so that it is read again only when they change. Returns the descriptor, or -EBADMSG.
 */
int store_open_verified(const char *store, const char *path, const struct digest *expected,
			struct error *err);
/* Makes the next such call read the file. */
void store_forget_verified(const char *store, const struct digest *digest);
