/*
 * The sandbox's certificate authority, whose key exists only in this process's memory, and the
 * authorities that servers are checked against.
 */
#pragma once

#include <openssl/ssl.h>

#include "common/error.h"

/*
 * Makes the keys, and trusts the host's authorities and those in the files. It reads files, so it
 * comes before the jail.
 */
int authority_init(char *const *extra_files, struct error *err);
/* In PEM, for the caller to free. */
char *authority_certificate(void);
/* Gives a session with the guest a certificate for this name or address. */
bool authority_certify(SSL *session, const char *name);
X509_STORE *authority_roots(void);
