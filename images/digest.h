/* SHA-256 digests, in the form that OCI writes them. */
#pragma once

#include "common/error.h"

struct digest {
	char text[sizeof "sha256:" + 64];
};

struct digest digest_of(const void *data, size_t size);
/* Accepts "sha256:" and 64 lower-case digits. */
bool digest_parse(const char *text, struct digest *out);

/* A digest that is computed piece by piece. A zeroed one has seen nothing. */
struct digest_state {
	struct evp_md_ctx_st *context;
};

void digest_add(struct digest_state *state, const void *data, size_t size);
/* Of what it has seen so far. */
struct digest digest_peek(const struct digest_state *state);
/* Both leave the state as new. */
struct digest digest_finish(struct digest_state *state);
void digest_discard(struct digest_state *state);

/* Hashes a whole file without moving its offset. Returns a negative errno and leaves errno set. */
int digest_file(int fd, struct digest *out);

static inline bool digest_equal(const struct digest *a, const struct digest *b)
{
	return streq(a->text, b->text);
}

static inline const char *digest_hex(const struct digest *digest)
{
	return digest->text + strlen("sha256:");
}
