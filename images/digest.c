#include "images/digest.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "common/text.h"

#define PREFIX "sha256:"

/* OpenSSL fails here only when it has no memory or no SHA-256. */
static void require(int success)
{
	if (!success)
		abort();
}

void digest_add(struct digest_state *state, const void *data, size_t size)
{
	if (!state->context) {
		state->context = EVP_MD_CTX_new();
		require(state->context && EVP_DigestInit_ex(state->context, EVP_sha256(), NULL));
	}
	require(EVP_DigestUpdate(state->context, data, size));
}

struct digest digest_finish(struct digest_state *state)
{
	unsigned char sum[SHA256_DIGEST_LENGTH];
	struct digest digest = { PREFIX };

	digest_add(state, "", 0);
	require(EVP_DigestFinal_ex(state->context, sum, NULL));
	digest_discard(state);
	text_to_hex(sum, sizeof sum, digest.text + strlen(PREFIX));
	return digest;
}

struct digest digest_peek(const struct digest_state *state)
{
	struct digest_state copy = { state->context ? EVP_MD_CTX_new() : NULL };

	require(!state->context ||
		(copy.context && EVP_MD_CTX_copy_ex(copy.context, state->context)));
	return digest_finish(&copy);
}

void digest_discard(struct digest_state *state)
{
	EVP_MD_CTX_free(take(state->context));
}

struct digest digest_of(const void *data, size_t size)
{
	struct digest_state state = { 0 };

	digest_add(&state, data, size);
	return digest_finish(&state);
}

int digest_file(int fd, struct digest *out)
{
	const size_t step = 64 * KIB;
	CLEANUP(digest_discard) struct digest_state state = { 0 };
	autofree char *data = xcalloc(step, 1);

	for (off_t offset = 0;;) {
		ssize_t count = TEMP_FAILURE_RETRY(pread(fd, data, step, offset));

		if (count < 0)
			return -errno;
		if (count == 0)
			break;
		digest_add(&state, data, count);
		offset += count;
	}
	*out = digest_finish(&state);
	return 0;
}

bool digest_parse(const char *text, struct digest *out)
{
	unsigned char sum[SHA256_DIGEST_LENGTH];

	if (strlen(text) != sizeof out->text - 1 || !after_prefix(text, PREFIX) ||
	    !text_from_hex(text + strlen(PREFIX), sum, sizeof sum))
		return false;
	memcpy(out->text, text, sizeof out->text);
	return true;
}
