/* Applies a hostile tar stream to a pack, as one more layer. */
#pragma once

#include "images/pack/pack.h"
#include "images/pack/stream.h"

enum tar_kind {
	TAR_ROOT,  /* has no digest, so it must end as a whole archive does */
	TAR_LAYER, /* has whiteouts */
};

/* Reads the stream to its end. */
int tar_apply(struct pack *pack, struct stream *stream, enum tar_kind kind, struct error *err);
