/*
 * The files of an OCI layout or a `docker save` archive, all of them hostile. They lie in a folder
 * or, because an archive may come from a pipe and name its layers last, in a pack made from it.
 */
#pragma once

#include "images/pack/pack.h"
#include "images/pack/stream.h"

struct layout {
	int dir;            /* if `spool` is NULL */
	struct pack *spool; /* of one layer */
	const char *top;    /* the layout's folder in the spool */
};

/* A file in a layout. */
struct member {
	char path[256];
	struct digest digest; /* empty if the layout does not give one */
};

/* The caller closes the input's descriptor. -ENOENT if the layout has no such file. */
int layout_open(const struct layout *layout, const char *path, struct input *out,
		struct error *err);
bool layout_has(const struct layout *layout, const char *path);
/* Reads a whole document, and checks its digest. */
int layout_read(const struct layout *layout, const struct member *member, struct buf *out,
		struct error *err);
int layout_read_json(const struct layout *layout, const struct member *member, json_object **out,
		     struct error *err);
/* Checks what was found against what the layout promised, if it did. */
int layout_check(const char *what, const struct digest *found, const struct digest *expected,
		 struct error *err);
