#include "daemon/checkpoint/cipher.h"

#include <openssl/evp.h>
#include <sys/random.h>

#include "common/file.h"

#define MAGIC "sbxdckpt"
#define CIPHER_VERSION 1
/* The last one is shorter, and may be empty. */
#define CHUNK MIB
#define TAG 16
/* These take 128 MiB. */
#define SCRYPT_N (1 << 17)
#define SCRYPT_R 8
#define SCRYPT_MEMORY (256 * MIB)

static void free_context(EVP_CIPHER_CTX **context)
{
	EVP_CIPHER_CTX_free(*context);
}

static int derive_key(struct cipher *cipher, const char *passphrase, struct error *err)
{
	if (EVP_PBE_scrypt(passphrase, strlen(passphrase), cipher->header.salt,
			   sizeof cipher->header.salt, SCRYPT_N, SCRYPT_R, 1, SCRYPT_MEMORY,
			   cipher->key, sizeof cipher->key) != 1)
		return error_set(err, ENOMEM, "cannot derive a key from the passphrase");
	return 0;
}

/* The tag follows the `size` bytes of whichever is the encrypted one. */
static bool transform(struct cipher *cipher, bool encrypt, uint8_t *in, uint8_t *out, size_t size)
{
	CLEANUP(free_context) EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	uint8_t nonce[12] = { [sizeof cipher->chunks] = size < CHUNK };
	int count;

	memcpy(nonce, &cipher->chunks, sizeof cipher->chunks);
	cipher->chunks++;
	return context &&
	       EVP_CipherInit_ex(context, EVP_aes_256_gcm(), NULL, cipher->key, nonce, encrypt) ==
		       1 &&
	       EVP_CipherUpdate(context, NULL, &count, (const uint8_t *)&cipher->header,
				sizeof cipher->header) == 1 &&
	       (size == 0 || EVP_CipherUpdate(context, out, &count, in, (int)size) == 1) &&
	       (encrypt ||
		EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, TAG, in + size) == 1) &&
	       EVP_CipherFinal_ex(context, out + size, &count) == 1 &&
	       (!encrypt ||
		EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TAG, out + size) == 1);
}

void cipher_free(struct cipher *cipher)
{
	explicit_bzero(cipher->key, sizeof cipher->key);
	buf_free(&cipher->plain);
}

/* Writing */

int cipher_start_writing(struct cipher *cipher, const char *passphrase, struct error *err)
{
	struct cipher_header *header = &cipher->header;

	memcpy(header->magic, MAGIC, sizeof header->magic);
	header->version = CIPHER_VERSION;
	if (getrandom(header->salt, sizeof header->salt, 0) != sizeof header->salt)
		abort();
	if (file_write_all(cipher->fd, header, sizeof *header) < 0)
		return error_sys(err, "cannot write the file");
	return derive_key(cipher, passphrase, err);
}

static int write_chunk(struct cipher *cipher, size_t size, struct error *err)
{
	autofree uint8_t *sealed = xreallocarray(NULL, size + TAG, 1);

	if (!transform(cipher, true, (uint8_t *)cipher->plain.data, sealed, size))
		return error_set(err, EIO, "OpenSSL cannot encrypt with AES-256-GCM");
	buf_drop(&cipher->plain, size);
	return file_write_all(cipher->fd, sealed, size + TAG) < 0
		       ? error_sys(err, "cannot write the file")
		       : 0;
}

int cipher_write(struct cipher *cipher, const void *data, size_t size, struct error *err)
{
	buf_add(&cipher->plain, data, size);
	while (cipher->plain.length >= CHUNK)
		if (write_chunk(cipher, CHUNK, err) < 0)
			return -err->code;
	return 0;
}

int cipher_finish_writing(struct cipher *cipher, struct error *err)
{
	return write_chunk(cipher, cipher->plain.length, err);
}

/* Reading */

int cipher_start_reading(struct cipher *cipher, const char *passphrase, struct error *err)
{
	struct cipher_header *header = &cipher->header;
	ssize_t count = file_read_full(cipher->fd, header, sizeof *header);

	if (count < 0)
		return error_sys(err, "cannot read the file");
	if (count != sizeof *header || memcmp(header->magic, MAGIC, sizeof header->magic) != 0) {
		error_set(err, EINVAL, "the file is not an exported checkpoint");
		return error_hint(err, "one is made with: sandboxctl checkpoint export");
	}
	if (header->version != CIPHER_VERSION)
		return error_set(err, EPROTONOSUPPORT,
				 "the file has version %u, and this release reads version %d",
				 header->version, CIPHER_VERSION);
	return derive_key(cipher, passphrase, err);
}

static int read_chunk(struct cipher *cipher, struct error *err)
{
	autofree uint8_t *sealed = xreallocarray(NULL, CHUNK + TAG, 1);
	ssize_t count = cipher->ended ? 0 : file_read_full(cipher->fd, sealed, CHUNK + TAG);

	if (count < 0)
		return error_sys(err, "cannot read the file");
	if (count < TAG)
		return error_set(err, EBADMSG, "the file is cut short");

	const size_t size = count - TAG;
	if (!transform(cipher, false, sealed, (uint8_t *)buf_reserve(&cipher->plain, size + TAG),
		       size))
		return error_set(err, EBADMSG, "%sthe file is damaged or cut short",
				 cipher->chunks == 1 ? "the passphrase is wrong, or " : "");
	buf_commit(&cipher->plain, size);
	cipher->ended = size < CHUNK;
	return 0;
}

int cipher_read(struct cipher *cipher, void *data, size_t size, struct error *err)
{
	while (cipher->plain.length < size)
		if (read_chunk(cipher, err) < 0)
			return -err->code;
	if (size > 0)
		memcpy(data, cipher->plain.data, size);
	buf_drop(&cipher->plain, size);
	return 0;
}

int cipher_finish_reading(struct cipher *cipher, struct error *err)
{
	if (!cipher->ended && read_chunk(cipher, err) < 0)
		return -err->code;
	return cipher->plain.length ? error_set(err, EBADMSG, "the file has more than it lists")
				    : 0;
}
