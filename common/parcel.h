/*
 * A parcel is how files cross between guest and host: a signature, then records in tree order, then
 * an END record. The reader trusts nothing. A path that it returns is relative and plain, comes
 * once, and lies directly in a folder that the same parcel declared, so never behind a link.
 */
#pragma once

#include <stdio.h>
#include <sys/stat.h>

#include "common/file.h"

#define PARCEL_VERSION 1
#define PARCEL_MAX_PATH 4095 /* bytes, also of a link's target */
#define PARCEL_MAX_DEPTH 256
#define PARCEL_MAX_ENTRIES 2000000
#define PARCEL_MAX_NAMES (256 * MIB) /* all paths and link targets together */

enum parcel_kind {
	PARCEL_FILE = 1,
	PARCEL_LINK,
	PARCEL_FOLDER,
	PARCEL_REPLACE,  /* a folder that hides all that the path held before */
	PARCEL_CONTENTS, /* the top folder of a copy of "SOURCE/." */
	PARCEL_DELETE,
	PARCEL_SPECIAL, /* a device, socket or FIFO: named, and never created */
	PARCEL_END,
};

struct parcel_entry {
	enum parcel_kind kind;
	mode_t mode;   /* without the type */
	uint64_t size; /* of the contents or link target that follows */
	int64_t mtime; /* seconds */
	const char *path;
};

/* Set the first two members, and zero the rest. */
struct parcel_reader {
	FILE *in;
	uint64_t limit; /* on the sizes of all entries together */
	uint64_t offset, unread, entries, bytes, names;
	bool in_folder;
	char path[PARCEL_MAX_PATH + 1];
	char target[PARCEL_MAX_PATH + 1];
};

/*
 * Returns 1 and an entry, or 0 at the END record. A link's target is in reader->target. A file's
 * contents start at reader->offset; to leave them unread, the stream must be able to seek.
 */
int parcel_next(struct parcel_reader *reader, struct parcel_entry *out, struct error *err);
/* Passes on the contents of the file that parcel_next returned. */
int parcel_copy(struct parcel_reader *reader, FILE *out, struct error *err);

/* Tree order: all that lies beneath a folder directly follows it. */
int parcel_compare(const char *a, const char *b);
/* Whether `path` is `folder` or lies beneath it. Everything lies beneath "". */
bool parcel_within(const char *path, const char *folder);
bool parcel_is_folder(enum parcel_kind kind);

int parcel_begin(FILE *out, struct error *err);
/* The caller then writes entry->size bytes. */
int parcel_put(FILE *out, const struct parcel_entry *entry, struct error *err);
int parcel_write(FILE *out, const void *data, size_t size, struct error *err);
int parcel_end(FILE *out, struct error *err);

void parcel_close(FILE **stream);
#define autofile CLEANUP(parcel_close)

/* Writing trees: parcel_pack.c */

/* The names in a folder, in tree order. */
int parcel_list(int folder, char ***names, struct error *err);
/* Adds `name` in `dir`, and all beneath it, as `path`. If it is a folder, its kind is `kind`. */
int parcel_put_tree(FILE *out, int dir, const char *name, const char *path, enum parcel_kind kind,
		    struct error *err);

/* The top-level name in a copy of `source`, or NULL if the source stands for its contents. */
char *parcel_top_name(const char *source);
/* Writes the whole parcel for a copy of `source`, which is found at `name` in `dir`. */
int parcel_pack(FILE *out, int dir, const char *name, const char *source, struct error *err);

/* Staying inside a tree: parcel_path.c */

/* Opens a path beneath `root` with no link anywhere in it. Returns -1 and sets errno on failure. */
int parcel_open(int root, const char *path, int flags);
/* The same for the folder that holds `path`; `name` is the rest. */
int parcel_open_parent(int root, const char *path, const char **name);
/* Whether some filesystem takes this name for ".git". */
bool parcel_is_git_name(const char *name, size_t length);

/* A tree may be in several states, each a view. Gives the target of a link to free, or NULL. */
struct parcel_views {
	char *(*read_link)(const void *context, unsigned view, const char *path);
	const void *context;
	unsigned count;
};

/* Whether a link stays in the tree, and out of any .git, in every mixture of the views. */
bool parcel_link_stays(const char *path, const char *target, const struct parcel_views *views);
char *parcel_read_link(int root, const char *path);

/* Extracting a copy: parcel_extract.c */

/* Where a copy goes, by the rules of `docker cp`. */
struct parcel_target {
	char *folder;       /* exists; nothing outside it is touched */
	char *name;         /* NULL if the destination is that folder */
	bool wants_folder;  /* the destination is missing, and ends with a slash */
	const char *source; /* if set, the parcel must be a copy of this, and is hostile */
	FILE *report;       /* lists what was withheld */
	uint64_t withheld;
};

int parcel_target_find(const char *destination, struct parcel_target *out, struct error *err);
void parcel_target_free(struct parcel_target *target);

/*
 * Unpacks beside the destination, and moves things into place once the whole parcel is known to be
 * good. `folder` is target->folder, opened. Special files are withheld; from a hostile parcel, so
 * are setuid and setgid bits and links that leave the copy. Root gives files to the folder's owner.
 */
int parcel_extract(struct parcel_reader *reader, int folder, struct parcel_target *target,
		   struct error *err);
