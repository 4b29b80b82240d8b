#include "images/guest/init/net/trust.h"

#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/strv.h"

/* /dev is the one folder that is always writable and never saved. */
#define OWN_CERTIFICATE "/dev/sandboxd-ca.pem"
#define OWN_BUNDLE "/dev/sandboxd-bundle.pem"
#define BEGIN "\n# sandboxd: begin\n"
#define END "\n# sandboxd: end\n"
#define BUNDLE_LIMIT (8 * MIB)

/* The first is created if the image has none, for the programs that look only there. */
static const char *const bundles[] = {
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
};

/* What the distributions' tools read when they write the bundles afresh. */
static const char *const anchors[] = {
	"/usr/local/share/ca-certificates/sandboxd.crt",
	"/etc/pki/ca-trust/source/anchors/sandboxd.crt",
	"/etc/pki/trust/anchors/sandboxd.crt",
};

static const char *const variables[TRUST_VARIABLES][2] = {
	{ "SSL_CERT_FILE", OWN_BUNDLE },
	{ "CURL_CA_BUNDLE", OWN_BUNDLE },
	{ "REQUESTS_CA_BUNDLE", OWN_BUNDLE },
	{ "PIP_CERT", OWN_BUNDLE },
	{ "GIT_SSL_CAINFO", OWN_BUNDLE },
	{ "AWS_CA_BUNDLE", OWN_BUNDLE },
	{ "CARGO_HTTP_CAINFO", OWN_BUNDLE },
	{ "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", OWN_BUNDLE },
	{ "NODE_EXTRA_CA_CERTS", OWN_CERTIFICATE },
	{ "DENO_CERT", OWN_CERTIFICATE },
};

static char *certificate;

/* A reader sees the old file or the new one, and a full disk leaves the old. */
static void replace(const char *path, const char *text)
{
	autofree char *draft = xasprintf("%s.XXXXXX", path);
	autoclose int fd = mkostemp(draft, O_CLOEXEC);

	if (fd >= 0 && (file_write_all(fd, text, strlen(text)) < 0 || fchmod(fd, 0644) < 0 ||
			rename(draft, path) < 0))
		unlink(draft);
}

/* What is mounted into the root is somebody else's. Of a path yet to be made, asks its parent. */
static bool is_in_root(const char *path)
{
	autofree char *existing = xstrdup(path);
	struct statx root, file;

	while (statx(AT_FDCWD, *existing ? existing : "/", 0, STATX_MNT_ID, &file) < 0) {
		if (errno != ENOENT || !*existing)
			return false;
		*strrchr(existing, '/') = '\0';
	}
	return statx(AT_FDCWD, "/", 0, STATX_MNT_ID, &root) == 0 &&
	       root.stx_mnt_id == file.stx_mnt_id;
}

static void create(const char *path, const char *text)
{
	autofree char *folder = xstrndup(path, strrchr(path, '/') - path);
	struct error err;

	if (!is_in_root(path))
		return;
	autoclose int fd = file_make_folder(AT_FDCWD, folder, 0755, &err);
	if (fd >= 0)
		replace(path, text);
}

/* Returns the bundle with our certificate in place of any earlier one, or NULL. */
static char *update_bundle(const char *link)
{
	autofree char *path = realpath(link, NULL);
	autobuf struct buf old = { 0 };
	struct error err;

	if (!path || file_read(AT_FDCWD, path, BUNDLE_LIMIT, &old, &err) < 0)
		return NULL;

	const char *text = buf_text(&old), *begin = strstr(text, BEGIN);
	const char *end = begin ? strstr(begin, END) : NULL;
	char *updated =
		xasprintf("%.*s%s" BEGIN "%s" END, (int)(end ? begin - text : (int)old.length),
			  text, end ? end + strlen(END) : "", certificate);

	if (!streq(updated, text) && is_in_root(path))
		replace(path, updated);
	return updated;
}

static bool is_installed(void)
{
	autobuf struct buf text = { 0 };
	struct error err;

	return file_read(AT_FDCWD, OWN_CERTIFICATE, BUNDLE_LIMIT, &text, &err) == 0 &&
	       streq(buf_text(&text), certificate);
}

void trust_install(void)
{
	autofree char *whole = NULL;

	if (!certificate || is_installed())
		return;
	for (size_t i = 0; i < ARRAY_LEN(bundles); i++) {
		autofree char *updated = update_bundle(bundles[i]);

		if (!whole)
			whole = take(updated);
	}
	if (!whole) {
		whole = xasprintf(BEGIN "%s" END, certificate);
		create(bundles[0], whole);
	}
	/* Debian's folder comes with a package that may be installed later. */
	create(anchors[0], certificate);
	for (size_t i = 1; i < ARRAY_LEN(anchors); i++)
		if (is_in_root(anchors[i]))
			replace(anchors[i], certificate);
	replace(OWN_BUNDLE, whole);
	/* Last, since it marks the work as done. */
	replace(OWN_CERTIFICATE, certificate);
}

void trust_add_variables(char **environment)
{
	for (size_t i = 0; certificate && i < ARRAY_LEN(variables); i++)
		if (!strv_get_env(environment, variables[i][0]))
			environment[strv_length(environment)] =
				xasprintf("%s=%s", variables[i][0], variables[i][1]);
}

void trust_replace(const void *pem, size_t size, int main_pidfd)
{
	free(certificate);
	certificate = xstrndup(pem, size);
	if (main_pidfd < 0 || fork() != 0)
		return;
	if (setns(main_pidfd, CLONE_NEWNS) == 0 && close_range(STDERR_FILENO + 1, ~0U, 0) == 0)
		trust_install();
	_exit(EXIT_SUCCESS);
}
