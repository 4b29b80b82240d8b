/* Both ends of TLS, for a check to stand on each side of the HTTP broker. Every call blocks. */
#pragma once

#include <openssl/ssl.h>

#include "common/base.h"

/* A server with a new, self-signed certificate for these names, as in "IP:127.0.0.1,DNS:a". */
SSL_CTX *tls_new_server(const char *names);
/* It takes any certificate, as a hostile guest would. */
SSL_CTX *tls_new_client(void);
bool tls_save_certificate(SSL_CTX *server, const char *path);

/* Shakes hands on a connected socket, which stays the caller's. NULL if that fails. */
SSL *tls_start(SSL_CTX *context, int fd);
bool tls_send(SSL *session, const char *words);
/* The head of a request or reply, or as much of it as came. It lasts until the check ends. */
NEVER_NULL const char *tls_read_head(SSL *session);

static inline void tls_free(SSL **session)
{
	SSL_free(*session);
}

static inline void tls_free_context(SSL_CTX **context)
{
	SSL_CTX_free(*context);
}

#define autotls CLEANUP(tls_free)
#define autotlscontext CLEANUP(tls_free_context)
