#include "daemon/start/template.h"

#include <pthread.h>
#include <stdio.h>
#include <time.h>

#include "common/strv.h"
#include "common/x86.h"
#include "daemon/daemon.h"
#include "images/stamp.h"

#define TEMPLATE_VERSION 1
#define FOLDER "templates"
#define DRAFT "draft"
#define UNUSED_FOR_SECONDS (7 * 24 * 3600)

static char *path_of(const struct digest *digest, const char *suffix)
{
	return xasprintf("%s/" FOLDER "/%s.%s", sandboxd.home.state, digest_hex(digest), suffix);
}

char *template_path(const struct digest *digest)
{
	return path_of(digest, "img");
}

/* The key */

struct program {
	struct stat status;
	struct digest digest;
};

/* Hashed again only when it has been replaced or changed. */
static int add_program(json_object *description, const char *role, const char *path,
		       struct program *known, struct error *err)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct stat status;
	int result = 0;

	if (fd < 0 || fstat(fd, &status) < 0)
		return error_sys(err, "cannot read %s", path);
	pthread_mutex_lock(&lock);
	if (status.st_dev != known->status.st_dev || status.st_ino != known->status.st_ino ||
	    !stamp_same_time(status.st_ctim, known->status.st_ctim)) {
		result = digest_file(fd, &known->digest);
		known->status = status;
		if (result < 0)
			known->status.st_ino = 0;
	}
	json_set_string(description, role, known->digest.text);
	pthread_mutex_unlock(&lock);
	errno = -result;
	return result < 0 ? error_sys(err, "cannot read %s", path) : 0;
}

/* It stands for the host's kernel, its microcode and the rate of its clock. */
static int add_boot(json_object *description, struct error *err)
{
	autobuf struct buf text = { 0 };

	if (file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &text, err) < 0)
		return -err->code;
	json_set(description, "host_boot",
		 json_object_new_string_len(text.data, (int)strcspn(buf_text(&text), "\n")));
	return 0;
}

int template_describe(json_object *machine, json_object *facts, json_object **description,
		      struct error *err)
{
	static const char *const shape[] = { "backend", "emulated", "guest_memory", "vcpus" };
	static struct program vmm, shim;
	/* The shim says which devices a VMM has, and what the kernel's command line is. */
	autofree char *shim_path = home_installed("lib/sandboxd/sandbox-shim");
	autofree char *cpu = x86_describe_cpu();
	autojson json_object *made = json_object_new_object();

	json_set_int(made, "version", TEMPLATE_VERSION);
	json_copy(made, json_get(facts, "digests"), "kernel");
	json_copy(made, json_get(facts, "digests"), "init");
	for (size_t i = 0; i < ARRAY_LEN(shape); i++)
		json_copy(made, facts, shape[i]);
	json_set_string(made, "cpu", cpu);
	if (add_program(made, "vmm", json_get_string(machine, "program", ""), &vmm, err) < 0 ||
	    add_program(made, "shim", shim_path, &shim, err) < 0 || add_boot(made, err) < 0)
		return -err->code;
	*description = take(made);
	return 0;
}

struct digest template_key(json_object *description)
{
	const char *text = json_text(description);

	return digest_of(text, strlen(text));
}

/* Using one */

static bool read_record(const struct digest *key, struct digest *digest)
{
	autofree char *path = path_of(key, "json");
	autojson json_object *record = NULL;
	struct error err;

	if (json_load_versioned(AT_FDCWD, path, MIB, TEMPLATE_VERSION, &record, &err) < 0)
		return false;

	const struct digest described = template_key(json_get(record, "key"));
	return digest_equal(&described, key) &&
	       digest_parse(json_get_string(record, "digest", ""), digest);
}

static void discard(const struct digest *key, const struct digest *digest)
{
	autostrv char **paths = xcalloc(4, sizeof *paths);

	paths[0] = path_of(key, "json");
	paths[1] = path_of(digest, "img");
	paths[2] = path_of(digest, "stamp");
	STRV_FOREACH(path, paths)
		unlink(*path);
}

int template_open(const struct digest *key, struct digest *digest, struct error *err)
{
	if (!read_record(key, digest))
		return error_set(err, ENOENT, "there is no such template");

	autofree char *record = path_of(key, "json");
	autofree char *path = path_of(digest, "img");
	autofree char *stamp = path_of(digest, "stamp");
	autoclose int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0)
		return error_sys(err, "cannot open %s", path);

	int result = stamp_verify(AT_FDCWD, stamp, fd, digest, path, err);
	if (result == -EBADMSG)
		discard(key, digest);
	if (result < 0)
		return result;
	/* The record's time is that of the last use. */
	utimensat(AT_FDCWD, record, NULL, 0);
	return take_fd(&fd);
}

/* Adding one */

int template_open_draft(struct error *err)
{
	autoclose int folder = file_make_folder(sandboxd.state, FOLDER, 0700, err);

	if (folder < 0)
		return folder;
	unlinkat(folder, DRAFT, 0);

	int fd = openat(folder, DRAFT, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0400);
	return fd < 0 ? error_sys(err, "cannot create a file in " FOLDER) : fd;
}

int template_commit(int draft, json_object *description, struct error *err)
{
	const struct digest key = template_key(description);
	autojson json_object *record = json_object_new_object();
	struct digest digest;

	if (digest_file(draft, &digest) < 0 || stamp_seal(draft) < 0 || fsync(draft) < 0)
		return error_sys(err, "cannot store it");

	autofree char *path = path_of(&digest, "img");
	autofree char *stamp = path_of(&digest, "stamp");
	autofree char *listing = path_of(&key, "json");
	if (renameat(sandboxd.state, FOLDER "/" DRAFT, AT_FDCWD, path) < 0)
		return error_sys(err, "cannot store it");
	stamp_write(AT_FDCWD, stamp, draft, &digest, STAMP_SHARED);

	json_set_int(record, "version", TEMPLATE_VERSION);
	json_set_string(record, "digest", digest.text);
	json_set(record, "key", json_object_get(description));
	return json_save(AT_FDCWD, listing, record, FILE_VOLATILE, err);
}

/* Pruning */

struct entry {
	struct digest key, digest;
	struct timespec used;
	uint64_t bytes;
	bool in_use;
};

static bool parse_name(const char *name, const char *suffix, struct digest *digest)
{
	const char *dot = strchrnul(name, '.');
	autofree char *text = xasprintf("sha256:%.*s", (int)(dot - name), name);

	return (!suffix || streq(dot, suffix)) && digest_parse(text, digest);
}

static void list_entries(char *const *in_use, struct buf *entries)
{
	autodir DIR *listing = file_list(sandboxd.state, FOLDER);
	struct stat record, image;
	struct entry entry;

	for (const struct dirent *file; listing && (file = file_next(listing));) {
		if (!parse_name(file->d_name, ".json", &entry.key) ||
		    !read_record(&entry.key, &entry.digest))
			continue;

		autofree char *path = template_path(&entry.digest);
		if (fstatat(dirfd(listing), file->d_name, &record, 0) < 0 || stat(path, &image) < 0)
			continue;
		entry.used = record.st_mtim;
		entry.bytes = image.st_blocks * S_BLKSIZE;
		entry.in_use = strv_contains(in_use, entry.digest.text);
		buf_add(entries, &entry, sizeof entry);
	}
}

static int most_wanted_first(const void *first, const void *second)
{
	const struct entry *a = first, *b = second;

	if (a->in_use != b->in_use)
		return b->in_use - a->in_use;
	if (a->used.tv_sec != b->used.tv_sec)
		return a->used.tv_sec < b->used.tv_sec ? 1 : -1;
	return (int)(b->used.tv_nsec - a->used.tv_nsec);
}

static void remove_all_but(char *const *kept)
{
	autodir DIR *listing = file_list(sandboxd.state, FOLDER);
	struct digest named;

	for (const struct dirent *file; listing && (file = file_next(listing));)
		if (!parse_name(file->d_name, NULL, &named) || !strv_contains(kept, named.text) ||
		    strchr(file->d_name, '.') != strrchr(file->d_name, '.'))
			unlinkat(dirfd(listing), file->d_name, 0);
}

bool template_prune(const struct node_start *limits, unsigned room, char *const *in_use)
{
	autobuf struct buf list = { 0 };
	autostrv char **kept = NULL;
	uint64_t count = room, bytes = 0;

	list_entries(in_use, &list);

	struct entry *entries = (void *)list.data;
	const size_t listed = list.length / sizeof *entries;
	if (listed > 0)
		qsort(entries, listed, sizeof *entries, most_wanted_first);
	for (size_t i = 0; i < listed; i++) {
		const struct entry *entry = &entries[i];

		/* Removing one that a guest has mapped would free nothing. */
		if (!entry->in_use &&
		    (count >= limits->templates || bytes + entry->bytes > limits->template_bytes ||
		     entry->used.tv_sec < time(NULL) - UNUSED_FOR_SECONDS))
			continue;
		count++;
		bytes += entry->bytes;
		strv_add(&kept, entry->key.text);
		strv_add(&kept, entry->digest.text);
	}
	remove_all_but(kept);
	return count <= limits->templates && bytes <= limits->template_bytes;
}
