/*
 * A file that is encrypted with a passphrase: a header with a salt, then chunks under AES-256-GCM,
 * whose key comes from scrypt. Each chunk's nonce is its number and whether it is the last, so none
 * can be changed, moved or cut off unseen. A reader gives no byte before its chunk is checked.
 */
#pragma once

#include "common/buf.h"
#include "common/error.h"

#define CIPHER_LEAST_PASSPHRASE 8

struct cipher {
	int fd; /* the caller's */
	struct cipher_header {
		char magic[8];
		uint32_t version;
		uint8_t salt[20];
	} header;
	uint8_t key[32];
	uint64_t chunks;
	bool ended;
	struct buf plain;
};

int cipher_start_writing(struct cipher *cipher, const char *passphrase, struct error *err);
int cipher_write(struct cipher *cipher, const void *data, size_t size, struct error *err);
int cipher_finish_writing(struct cipher *cipher, struct error *err);

int cipher_start_reading(struct cipher *cipher, const char *passphrase, struct error *err);
/* Exactly so many bytes, or -EBADMSG. */
int cipher_read(struct cipher *cipher, void *data, size_t size, struct error *err);
/* Checks that nothing is left. */
int cipher_finish_reading(struct cipher *cipher, struct error *err);

void cipher_free(struct cipher *cipher);
