/* The node's Ed25519 key, in the PEM forms that `openssl genpkey` and `openssl pkey` write. */
#pragma once

#include "common/error.h"

#define KEY_FILE "audit.key"
#define KEY_SIZE 32
#define KEY_SIGNATURE_SIZE 64

struct public_key {
	uint8_t bytes[KEY_SIZE];
};

struct key {
	uint8_t secret[KEY_SIZE];
	struct public_key public;
};

/* Makes the key if there is none yet. */
int key_open(const char *path, struct key *key, struct error *err);

NEVER_NULL char *key_to_pem(const struct public_key *key);
int key_from_pem(const char *text, struct public_key *key, struct error *err);

void key_sign(const struct key *key, const char *text, uint8_t signature[KEY_SIGNATURE_SIZE]);
bool key_verify(const struct public_key *key, const char *text,
		const uint8_t signature[KEY_SIGNATURE_SIZE]);
