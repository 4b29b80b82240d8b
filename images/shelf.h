/*
 * The store's layout on disk, shared by its readers and its writer:
 *
 *   names/NAME.json   a record: the image's digest, and every blob that it needs
 *   blobs/HEX.KIND    a file that is named by its digest
 *   stamps/HEX.KIND   its stamp
 *
 * A blob lives while a record lists it. Names and blobs come and go only under the exclusive lock.
 */
#pragma once

#include <sys/file.h>

#include "images/name.h"
#include "images/store.h"

#define SHELF_VERSION 1
#define SHELF_DOCUMENT_LIMIT (8 * MIB)

#define RECORD_SUFFIX ".json"

#define BLOB_MANIFEST "json" /* its digest is the image's */
#define BLOB_METADATA "erofs"
#define BLOB_LAYER "layer"
#define BLOB_KERNEL "kernel"   /* of an image that brings its own */
#define BLOB_CATALOG "catalog" /* of a snapshot */
#define BLOB_FOREIGN "file"    /* has only a stamp: the file lies outside the store */

struct shelf {
	int dir;
	const char *path; /* for messages; belongs to the caller */
	uint64_t quota;   /* bytes of blobs, which a writer keeps to; zero is none */
};

/* Relative to the store. */
struct shelf_path {
	char text[IMAGE_NAME_MAX + 32];
};

/* A file whose digest is known. */
struct blob {
	int fd;
	const char *kind;
	uint64_t size;
	struct digest digest;
};

/* Every file of an image, in this order: metadata, layers, manifest, and a kernel or a catalog. */
struct blobs {
	struct blob at[IMAGE_MAX_LAYERS + 3];
	size_t count;
};

void blobs_close(struct blobs *blobs);
#define autoblobs CLEANUP(blobs_close)

int shelf_open(const char *path, struct shelf *out, struct error *err);
/* Creates the folders that an open store lacks. */
int shelf_furnish(const struct shelf *shelf, struct error *err);
/* Both of the above, after creating the folder itself. */
int shelf_create(const char *path, struct shelf *out, struct error *err);
/* Also unlocks. */
void shelf_close(struct shelf *shelf);
#define autoshelf CLEANUP(shelf_close)
/* Takes flock's operations. */
int shelf_lock(const struct shelf *shelf, int operation, struct error *err);

struct shelf_path shelf_blob_path(const struct digest *digest, const char *kind);
struct shelf_path shelf_stamp_path(const struct digest *digest, const char *kind);
struct shelf_path shelf_record_path(const struct image_name *name);

/* Returns a descriptor for bytes that are not yet checked, or -EBADMSG if the blob is missing. */
int shelf_open_blob(const struct shelf *shelf, const struct digest *digest, const char *kind,
		    struct error *err);
int shelf_verify_blob(const struct shelf *shelf, int fd, const struct digest *digest,
		      const char *kind, struct error *err);
/* Both of the above. */
int shelf_open_verified(const struct shelf *shelf, const struct digest *digest, const char *kind,
			struct error *err);

/* Gives the names in the store, sorted. */
int shelf_names(const struct shelf *shelf, char ***out, struct error *err);
/* -ENOENT if there is none, -EBADMSG if it is damaged. */
int shelf_load_record(const struct shelf *shelf, const char *name, json_object **out,
		      struct error *err);
/* Opens every blob that a name's record lists, and checks none. Needs the lock. */
int shelf_open_unchecked(const struct shelf *shelf, const char *name, struct blobs *out,
			 struct error *err);
/* The same, and checks them all. */
int shelf_open_name(const struct shelf *shelf, const char *name, struct blobs *out,
		    struct error *err);
/* Fills `out` with what store_inspect gives for a record. */
int shelf_inspect(const struct shelf *shelf, json_object *record, json_object *out,
		  struct error *err);
int shelf_load_manifest(const struct shelf *shelf, const struct digest *digest, json_object **out,
			struct error *err);

int shelf_sync(const struct shelf *shelf, const char *folder, struct error *err);
/* Gives an object whose keys are the files that records list, but for the record of `except`. */
int shelf_used(const struct shelf *shelf, const char *except, json_object **out, struct error *err);
/* The bytes in those files. */
uint64_t shelf_size(const struct shelf *shelf, json_object *used);
/* Always fails. */
int shelf_refuse_quota(const struct shelf *shelf, uint64_t needed, struct error *err);
/* Removes the files that no record lists. Needs the exclusive lock. */
int shelf_collect(const struct shelf *shelf, struct error *err);
