/*
 * Lays a spec's downloads and files over an image. Of a file on the host it takes only the name,
 * the contents and whether its owner may run it, so that every checkout gives the same bytes.
 */
#pragma once

#include "images/pack/pack.h"

struct lay {
	struct pack *pack;
	int context;   /* the spec's folder */
	int downloads; /* what sandbox-pull fetched; not trusted */
	int64_t time;
};

/* Each download is a layer, which other images can share. The files are one more. */
int lay_spec(const struct lay *lay, json_object *spec, struct error *err);
/* Opens the "source" or the fetched "url" of an item of the spec, and checks any "sha256". */
int lay_open(const struct lay *lay, json_object *item, struct stat *status, struct error *err);
