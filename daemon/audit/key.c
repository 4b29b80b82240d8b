#include "daemon/audit/key.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <sys/random.h>

#include "common/file.h"

#define FILE_LIMIT (8 * KIB)

/*
 * RFC 8410 gives each kind of key one encoding: these bytes, then the key. OpenSSL's general
 * decoders would find the same, and stay in the idle daemon's memory.
 */
struct form {
	const char *label, *prefix;
	size_t size;
};

static const struct form private_form = {
	PEM_STRING_PKCS8INF, "\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20", 16
};
static const struct form public_form = { PEM_STRING_PUBLIC,
					 "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00", 12 };

/* OpenSSL fails here only when it has no memory or no Ed25519. */
static void require(bool success)
{
	if (!success)
		abort();
}

static char *encode(const struct form *form, const uint8_t *key)
{
	BIO *out = BIO_new(BIO_s_mem());
	uint8_t der[2 * KEY_SIZE];
	char *text;

	memcpy(der, form->prefix, form->size);
	memcpy(der + form->size, key, KEY_SIZE);
	require(out && PEM_write_bio(out, form->label, "", der, (long)form->size + KEY_SIZE) > 0);
	long length = BIO_get_mem_data(out, &text);
	text = xstrndup(text, length);
	BIO_free(out);
	return text;
}

static bool decode(const struct form *form, const char *text, uint8_t *key)
{
	BIO *in = BIO_new_mem_buf(text, -1);
	char *label = NULL, *header = NULL;
	uint8_t *der = NULL;
	long size = 0;
	bool found = in && PEM_read_bio(in, &label, &header, &der, &size) &&
		     streq(label, form->label) && (size_t)size == form->size + KEY_SIZE &&
		     !memcmp(der, form->prefix, form->size);

	if (found)
		memcpy(key, der + form->size, KEY_SIZE);
	OPENSSL_free(label);
	OPENSSL_free(header);
	OPENSSL_clear_free(der, size);
	BIO_free(in);
	return found;
}

static EVP_PKEY *load_secret(const struct key *key)
{
	EVP_PKEY *pair =
		EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, key->secret, KEY_SIZE);

	require(pair);
	return pair;
}

static int create(const char *path, struct key *key, struct error *err)
{
	require(getrandom(key->secret, KEY_SIZE, 0) == KEY_SIZE);

	autofree char *text = encode(&private_form, key->secret);
	return file_replace(AT_FDCWD, path, text, strlen(text), FILE_DURABLE, err);
}

int key_open(const char *path, struct key *key, struct error *err)
{
	autobuf struct buf text = { 0 };
	int result = file_read(AT_FDCWD, path, FILE_LIMIT, &text, err);

	if (result == -ENOENT) {
		result = create(path, key, err);
	} else if (result == 0 && !decode(&private_form, buf_text(&text), key->secret)) {
		error_set(err, EBADMSG, "%s is not an Ed25519 private key in PEM form", path);
		result = error_hint(err, "restore it, or remove it to have a new one made");
	}
	if (result < 0)
		return result;

	EVP_PKEY *pair = load_secret(key);
	require(EVP_PKEY_get_raw_public_key(pair, key->public.bytes, &(size_t){ KEY_SIZE }));
	EVP_PKEY_free(pair);
	return 0;
}

char *key_to_pem(const struct public_key *key)
{
	return encode(&public_form, key->bytes);
}

int key_from_pem(const char *text, struct public_key *key, struct error *err)
{
	if (decode(&public_form, text, key->bytes))
		return 0;
	error_set(err, EINVAL, "the key is not an Ed25519 public key in PEM form");
	return error_hint(err, "get it on the node that wrote the log: sandboxctl audit key");
}

void key_sign(const struct key *key, const char *text, uint8_t signature[KEY_SIGNATURE_SIZE])
{
	EVP_PKEY *pair = load_secret(key);
	EVP_MD_CTX *context = EVP_MD_CTX_new();

	require(context && EVP_DigestSignInit(context, NULL, NULL, NULL, pair) == 1 &&
		EVP_DigestSign(context, signature, &(size_t){ KEY_SIGNATURE_SIZE },
			       (const uint8_t *)text, strlen(text)) == 1);
	EVP_MD_CTX_free(context);
	EVP_PKEY_free(pair);
}

bool key_verify(const struct public_key *key, const char *text,
		const uint8_t signature[KEY_SIGNATURE_SIZE])
{
	EVP_PKEY *public =
		EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, key->bytes, KEY_SIZE);
	EVP_MD_CTX *context = EVP_MD_CTX_new();

	require(public && context && EVP_DigestVerifyInit(context, NULL, NULL, NULL, public) == 1);
	bool valid = EVP_DigestVerify(context, signature, KEY_SIGNATURE_SIZE, (const uint8_t *)text,
				      strlen(text)) == 1;
	EVP_MD_CTX_free(context);
	EVP_PKEY_free(public);
	return valid;
}
