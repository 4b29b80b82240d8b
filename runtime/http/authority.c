#include "runtime/http/authority.h"

#include <arpa/inet.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include "common/strv.h"
#include "common/text.h"

#define DAY_S (24L * 60 * 60)
#define AUTHORITY_DAYS 3650
#define LEAF_DAYS 30

struct extension {
	int id;
	const char *value;
};

/* Where distributions keep their bundles. The first that exists is used. */
static const char *const host_bundles[] = {
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
};

static EVP_PKEY *authority_key, *leaf_key;
static X509 *authority;
static X509_STORE *roots;

static void release(X509 **certificate)
{
	X509_free(*certificate);
}

/* The subject is unique, so that a guest which has seen two authorities never confuses them. */
static bool identify(X509 *certificate, const char *role)
{
	uint64_t serial;
	char digits[2 * sizeof serial + 1];

	if (RAND_bytes((unsigned char *)&serial, sizeof serial) != 1)
		return false;
	text_to_hex(&serial, sizeof serial, digits);

	autofree char *subject = xasprintf("sandboxd %s %s", role, digits);
	return ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
	       X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
					  MBSTRING_ASC, (unsigned char *)subject, -1, -1, 0);
}

/* Until there is an authority, the certificate is its own issuer. */
static X509 *issue(EVP_PKEY *key, const char *role, long days, const struct extension *extensions)
{
	CLEANUP(release) X509 *made = X509_new();
	X509 *issuer = authority ?: made;
	X509V3_CTX context = { 0 };

	if (!made || !X509_set_version(made, X509_VERSION_3) || !identify(made, role) ||
	    !X509_set_issuer_name(made, X509_get_subject_name(issuer)) ||
	    /* A guest's clock may be behind. */
	    !X509_gmtime_adj(X509_getm_notBefore(made), -7 * DAY_S) ||
	    !X509_gmtime_adj(X509_getm_notAfter(made), days * DAY_S) || !X509_set_pubkey(made, key))
		return NULL;

	X509V3_set_ctx(&context, issuer, made, NULL, NULL, 0);
	for (; extensions->value; extensions++) {
		X509_EXTENSION *extension =
			X509V3_EXT_nconf_nid(NULL, &context, extensions->id, extensions->value);
		bool added = extension && X509_add_ext(made, extension, -1);

		X509_EXTENSION_free(extension);
		if (!added)
			return NULL;
	}
	return X509_sign(made, authority_key, EVP_sha256()) ? take(made) : NULL;
}

static int load_roots(char *const *extra_files, struct error *err)
{
	roots = X509_STORE_new();
	/* An extra authority need not be a root. */
	if (!roots || !X509_STORE_set_flags(roots, X509_V_FLAG_PARTIAL_CHAIN))
		return error_set(err, ENOMEM, "cannot make a store of certificates");
	for (size_t i = 0; i < ARRAY_LEN(host_bundles); i++)
		if (X509_STORE_load_file(roots, host_bundles[i]))
			break;
	STRV_FOREACH(path, extra_files)
		if (!X509_STORE_load_file(roots, *path))
			return error_set(err, EINVAL, "cannot read PEM certificates from %s",
					 *path);
	return 0;
}

int authority_init(char *const *extra_files, struct error *err)
{
	static const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
		{ NID_key_usage, "critical,keyCertSign,cRLSign" },
		{ NID_subject_key_identifier, "hash" },
		{ 0 },
	};

	authority_key = EVP_EC_gen("P-256");
	leaf_key = EVP_EC_gen("P-256");
	if (authority_key && leaf_key)
		authority = issue(authority_key, "CA", AUTHORITY_DAYS, extensions);
	if (!authority)
		return error_set(err, EIO, "cannot make the sandbox's certificate authority");
	return load_roots(extra_files, err);
}

char *authority_certificate(void)
{
	BIO *memory = BIO_new(BIO_s_mem());
	char *bytes = NULL;

	if (!memory || !PEM_write_bio_X509(memory, authority))
		abort();

	size_t length = BIO_get_mem_data(memory, &bytes);
	char *text = xstrndup(bytes, length);
	BIO_free(memory);
	return text;
}

bool authority_certify(SSL *session, const char *name)
{
	struct in_addr address;
	bool is_address = strchr(name, ':') || inet_pton(AF_INET, name, &address) == 1;
	autofree char *alternative = xasprintf("%s:%s", is_address ? "IP" : "DNS", name);
	/* Strict clients insist on each of these. */
	const struct extension extensions[] = {
		{ NID_basic_constraints, "critical,CA:FALSE" },
		{ NID_key_usage, "critical,digitalSignature" },
		{ NID_ext_key_usage, "serverAuth" },
		{ NID_subject_key_identifier, "hash" },
		{ NID_authority_key_identifier, "keyid:always" },
		{ NID_subject_alt_name, alternative },
		{ 0 },
	};
	CLEANUP(release) X509 *leaf = issue(leaf_key, "broker", LEAF_DAYS, extensions);

	return leaf && SSL_use_certificate(session, leaf) && SSL_use_PrivateKey(session, leaf_key);
}

X509_STORE *authority_roots(void)
{
	return roots;
}
