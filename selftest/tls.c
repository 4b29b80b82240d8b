#include "selftest/tls.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include "selftest/finding.h"

#define HOUR_S 3600L
#define PATIENCE_S 60
#define MOST_HEAD (16 * KIB)

static bool certify(X509 *certificate, EVP_PKEY *key, const char *names)
{
	X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, NULL, NID_subject_alt_name, names);
	X509_NAME *subject = X509_get_subject_name(certificate);
	const bool named = extension && X509_add_ext(certificate, extension, -1);

	X509_EXTENSION_free(extension);
	return named && X509_set_version(certificate, X509_VERSION_3) &&
	       X509_NAME_add_entry_by_NID(subject, NID_commonName, MBSTRING_ASC,
					  (const unsigned char *)"sandboxd self-test", -1, -1, 0) &&
	       X509_set_issuer_name(certificate, subject) &&
	       X509_gmtime_adj(X509_getm_notBefore(certificate), -HOUR_S) &&
	       X509_gmtime_adj(X509_getm_notAfter(certificate), HOUR_S) &&
	       X509_set_pubkey(certificate, key) && X509_sign(certificate, key, EVP_sha256());
}

SSL_CTX *tls_new_server(const char *names)
{
	autotlscontext SSL_CTX *server = SSL_CTX_new(TLS_server_method());
	EVP_PKEY *key = EVP_EC_gen("P-256");
	X509 *certificate = X509_new();
	const bool made = server && key && certificate && certify(certificate, key, names) &&
			  SSL_CTX_use_certificate(server, certificate) &&
			  SSL_CTX_use_PrivateKey(server, key);

	X509_free(certificate);
	EVP_PKEY_free(key);
	return made ? take(server) : NULL;
}

SSL_CTX *tls_new_client(void)
{
	return SSL_CTX_new(TLS_client_method());
}

bool tls_save_certificate(SSL_CTX *server, const char *path)
{
	BIO *file = BIO_new_file(path, "w");
	const bool saved = file && PEM_write_bio_X509(file, SSL_CTX_get0_certificate(server));

	BIO_free(file);
	return saved;
}

SSL *tls_start(SSL_CTX *context, int fd)
{
	const struct timeval patience = { PATIENCE_S };
	autotls SSL *session = SSL_new(context);

	if (!session || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0 ||
	    !SSL_set_fd(session, fd) ||
	    (SSL_is_server(session) ? SSL_accept(session) : SSL_connect(session)) != 1)
		return NULL;
	return take(session);
}

bool tls_send(SSL *session, const char *words)
{
	return SSL_write(session, words, (int)strlen(words)) > 0;
}

const char *tls_read_head(SSL *session)
{
	char *head = keep(xcalloc(MOST_HEAD + 1, 1));

	for (size_t length = 0, count; !strstr(head, "\r\n\r\n"); length += count)
		if (length == MOST_HEAD ||
		    !SSL_read_ex(session, head + length, MOST_HEAD - length, &count))
			break;
	return head;
}
