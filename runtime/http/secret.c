#include "runtime/http/secret.h"

#include <openssl/evp.h>

#include "runtime/http/protocol.h"

static struct {
	char *placeholder, *value; /* NULL if the slot is free */
} secrets[HTTP_MAX_SECRETS];

static struct swaps ever;

void secret_set(unsigned slot, const char *placeholder, const char *value)
{
	if (slot >= HTTP_MAX_SECRETS || !*placeholder)
		abort();
	free(secrets[slot].placeholder);
	free(secrets[slot].value);
	secrets[slot].placeholder = *value ? xstrdup(placeholder) : NULL;
	secrets[slot].value = *value ? xstrdup(value) : NULL;
	swaps_add(&ever, value, placeholder);
}

const struct swaps *secret_swaps(void)
{
	return &ever;
}

static char *encode(const char *text)
{
	size_t length = strlen(text);
	char *encoded = xcalloc(length / 3 + 2, 4);

	EVP_EncodeBlock((unsigned char *)encoded, (const unsigned char *)text, (int)length);
	return encoded;
}

/* What follows the scheme, if that is Basic. */
static const char *basic_token(const char *value)
{
	return strncasecmp(value, "Basic ", 6) == 0 ? value + 6 + strspn(value + 6, " ") : NULL;
}

/* NULL unless the token is the one encoding of a text without NULs. */
static char *decode(const char *token)
{
	if (!token)
		return NULL;

	size_t length = strlen(token);
	autofree char *text = xcalloc(length + 1, 1);
	if (EVP_DecodeBlock((unsigned char *)text, (const unsigned char *)token, (int)length) < 0)
		return NULL;

	autofree char *again = encode(text);
	return streq(again, token) ? take(text) : NULL;
}

static uint64_t find_in(const char *text)
{
	uint64_t slots = 0;

	for (unsigned slot = 0; text && slot < HTTP_MAX_SECRETS; slot++)
		if (secrets[slot].value && strstr(text, secrets[slot].placeholder))
			slots |= UINT64_C(1) << slot;
	return slots;
}

uint64_t secret_find(const char *value)
{
	autofree char *credentials = decode(basic_token(value));

	return find_in(value) | find_in(credentials);
}

/* Only a placeholder's first use is replaced, which bounds how far a header can grow. */
static char *replace(const char *text, uint64_t slots)
{
	char *result = xstrdup(text);

	for (unsigned slot = 0; slot < HTTP_MAX_SECRETS; slot++) {
		if (!(slots >> slot & 1) || !secrets[slot].value)
			continue;

		const char *place = strstr(result, secrets[slot].placeholder);
		if (!place)
			continue;

		autofree char *before = result;
		result = xasprintf("%.*s%s%s", (int)(place - before), before, secrets[slot].value,
				   place + strlen(secrets[slot].placeholder));
	}
	return result;
}

/*
 * A server may keep credentials, and show them in reply to a later request. Whatever the user name
 * was, they hold one of three runs of digits that depend on the secret alone.
 */
static void hide_encodings(unsigned slot)
{
	for (int shift = 0; shift < 3; shift++) {
		autofree char *shifted = xasprintf("%*s%s", shift, "", secrets[slot].value);
		autofree char *digits = encode(shifted);
		size_t first = (shift * 8 + 5) / 6, end = strlen(shifted) * 8 / 6;

		digits[end] = '\0';
		swaps_add(&ever, digits + MIN(first, end), secrets[slot].placeholder);
	}
}

char *secret_insert(const char *value, uint64_t slots, struct swaps *made)
{
	const char *token = basic_token(value);
	autofree char *credentials = decode(token);
	uint64_t inside = find_in(credentials) & slots;

	if (!inside)
		return replace(value, slots);

	autofree char *real = replace(credentials, inside);
	autofree char *encoded = encode(real);
	swaps_add(made, encoded, token);
	for (unsigned slot = 0; slot < HTTP_MAX_SECRETS; slot++)
		if (inside >> slot & 1)
			hide_encodings(slot);
	return xasprintf("Basic %s", encoded);
}
