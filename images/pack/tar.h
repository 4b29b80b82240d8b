/* Applies a hostile tar stream to a pack, as one more layer. */
#pragma once

#include "images/pack/pack.h"
#include "images/pack/stream.h"

enum tar_kind {
	TAR_ROOT,  /* has no digest, so it must end as a whole archive does */
	TAR_LAYER, /* has whiteouts */
};

struct tar_rules {
	enum tar_kind kind;
	const char *folder;  /* to put it all in; NULL for the root */
	const int64_t *time; /* to give every entry; NULL for their own */
};

/* Reads the stream to its end. */
int tar_apply(struct pack *pack, struct stream *stream, const struct tar_rules *rules,
	      struct error *err);
