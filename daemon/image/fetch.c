#include "daemon/image/fetch.h"

#include <poll.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>

#include "common/client.h"
#include "common/strv.h"
#include "daemon/daemon.h"
#include "daemon/node.h"
#include "images/digest.h"

#define FOLDER "downloads"
#define KEPT_SECONDS (24 * INT64_C(3600))
#define LOCK_POLL_MS 50
#define CREDENTIALS_LIMIT (4 * KIB)

static uint64_t measure(int dir)
{
	autodir DIR *listing = file_list(dir, "blobs/sha256");
	struct stat status;
	uint64_t size = 0;

	for (const struct dirent *entry; listing && (entry = file_next(listing));)
		if (fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
			size += status.st_size;
	return size;
}

uint64_t fetch_sweep(int64_t seconds)
{
	autodir DIR *listing = file_list(sandboxd.state, FOLDER);
	uint64_t freed = 0;

	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		autoclose int dir =
			openat(dirfd(listing), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		struct stat status;

		if (dir < 0 || flock(dir, LOCK_EX | LOCK_NB) < 0)
			continue;
		if (fstat(dir, &status) == 0 && status.st_nlink > 0 &&
		    (seconds == 0 || time(NULL) - status.st_mtime >= seconds)) {
			uint64_t size = measure(dir);

			freed += file_remove_tree(dirfd(listing), entry->d_name) == 0 ? size : 0;
		}
		flock(dir, LOCK_UN);
	}
	return freed;
}

int fetch_begin(const struct image_job *job, const char *key, struct fetch *out, struct error *err)
{
	struct digest digest = digest_of(key, strlen(key));

	fetch_sweep(KEPT_SECONDS);
	out->path = xasprintf("%s/" FOLDER "/%.32s", sandboxd.home.state, digest_hex(&digest));
	do {
		autoclose int dir = file_make_folder(AT_FDCWD, out->path, 0700, err);
		struct stat status;

		/* Whoever had it last may remove it at any of these steps. */
		if (dir < 0 && dir != -ENOENT)
			return dir;
		if (dir >= 0 && flock(dir, LOCK_EX | LOCK_NB) == 0 && fstat(dir, &status) == 0 &&
		    status.st_nlink > 0) {
			futimens(dir, NULL);
			out->dir = take_fd(&dir);
			return 0;
		}
	} while (poll(&(struct pollfd){ .fd = job->client.client }, 1, LOCK_POLL_MS) <= 0);
	return error_set(err, ECANCELED, "the client has gone");
}

void fetch_end(struct fetch *fetch)
{
	if (fetch->dir >= 0 && (!fetch->resumable || measure(fetch->dir) == 0))
		file_remove_tree(AT_FDCWD, fetch->path);
	/* A child that another thread has just forked may share the descriptor. */
	if (fetch->dir >= 0)
		flock(fetch->dir, LOCK_UN);
	close_fd(&fetch->dir);
	free(take(fetch->path));
}

/* As "USER:PASSWORD@", for a URL; or nothing. */
static int read_login(const struct node_proxy *proxy, struct buf *out, struct error *err)
{
	autobuf struct buf text = { 0 };

	if (!proxy->credentials_file)
		buf_add_text(&text, proxy->credentials ?: "");
	else if (file_read(AT_FDCWD, proxy->credentials_file, CREDENTIALS_LIMIT, &text, err) < 0)
		return error_wrap(err, "the proxy's credentials");

	char *password = buf_text(&text);
	password[strcspn(password, "\r\n")] = '\0';
	autofree char *user = client_encode(strsep(&password, ":"));
	autofree char *encoded = client_encode(password ?: "");
	if (*user)
		buf_printf(out, "%s:%s@", user, encoded);
	return 0;
}

static int add_node_proxy(const struct node_proxy *proxy, json_object *request, struct error *err)
{
	json_object *settings = json_set_object(request, "proxy");
	autobuf struct buf url = { 0 }, bypass = { 0 };

	buf_add_text(&url, "http://");
	if (read_login(proxy, &url, err) < 0)
		return -err->code;
	buf_printf(&url, strchr(proxy->host, ':') ? "[%s]:%u" : "%s:%u", proxy->host, proxy->port);
	for (size_t i = 0; i < proxy->bypass.count; i++) {
		const char *pattern = proxy->bypass.patterns[i].text;

		buf_printf(&bypass, "%s%s", i ? "," : "", after_prefix(pattern, "*.") ?: pattern);
	}
	json_set_string(settings, "http", buf_text(&url));
	json_set_string(settings, "https", buf_text(&url));
	json_set_string(settings, "bypass", buf_text(&bypass));
	return 0;
}

int fetch_with(const struct image_job *job, struct fetch *fetch, const char *verb,
	       json_object *request, json_object **result, struct error *err)
{
	const struct helper helper = { "sandbox-pull", verb, request, .client = job->client.client,
				       .progress = job->client.progress };
	autostrv char **authorities = json_get_strv(job->body, "ca_files");
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0)
		return -err->code;

	const struct node_network *network = node_policy_network(node);
	strv_extend(&authorities, network->ca_files);
	json_set_strv(request, "ca_files", authorities);
	json_set_string(request, "into", fetch->path);
	json_set_int(request, "quota", (int64_t)node_policy_image_quota(node));
	json_copy(request, job->body, "proxy");
	if (!json_get(request, "proxy") && network->proxy.host &&
	    add_node_proxy(&network->proxy, request, err) < 0)
		return -err->code;

	int outcome = helper_run(&helper, result, err);
	fetch->resumable = outcome == -ECANCELED || outcome == -EAGAIN || outcome == -EIO;
	return outcome;
}
