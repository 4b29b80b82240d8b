/* Turns a scan into a snapshot's blobs: the old layers that are worth keeping, and one new one. */
#pragma once

#include "images/pack/scan.h"

struct repack {
	const struct shelf *shelf;
	int top;           /* the project folder */
	struct scan *scan; /* becomes the new catalog */
	struct blobs *old; /* gives up the layers that are kept */
	bool scrub;        /* keep no layer that holds bytes of a file that changed or is gone */
	uint64_t bytes_read;
};

/* Marks the files of the layers that are not worth keeping as unread, and the scan as changed. */
void repack_plan(struct repack *repack);
int repack_run(struct repack *repack, struct blobs *out, struct error *err);
