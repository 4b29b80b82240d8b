/*
 * Fetches files whose digests are known, several at once, into blobs/sha256/HEX. A file that is
 * there already, whole or in part, is not fetched again.
 */
#pragma once

#include "images/digest.h"
#include "images/pull/login.h"

#define DOWNLOAD_THREADS 4

struct download {
	char *url;
	char *label; /* for errors */
	struct digest digest;
	uint64_t size;
	bool size_is_limit; /* and not a promise */
};

struct downloads {
	int blobs; /* the folder */
	struct download *list;
	size_t count;
};

/* Takes over the strings. A digest that is listed already is fetched once. */
void downloads_add(struct downloads *downloads, struct download download);
/* Empties the list. `login` is NULL for plain URLs. `curl` serves the calling thread. */
int downloads_run(struct downloads *downloads, struct login *login, CURL *curl, struct error *err);
void downloads_free(struct downloads *downloads);
