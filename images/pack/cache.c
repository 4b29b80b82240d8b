#include "images/pack/cache.h"

#include <sys/stat.h>

#include "common/strv.h"
#include "images/pack/limit.h"

struct usage {
	struct digest key;
	struct timespec used;
	uint64_t size;
};

/* A store is removed under its lock, so whoever waited for that lock holds a dead folder. */
static bool is_at(int fd, int dir, const char *path)
{
	struct stat held, named;

	return fstat(fd, &held) == 0 && fstatat(dir, path, &named, 0) == 0 &&
	       held.st_ino == named.st_ino;
}

int cache_enter(const char *cache, const char *project, struct cache_slot *out, struct error *err)
{
	struct digest key = digest_of(project, strlen(project));
	struct shelf *shelf = &out->shelf;

	out->path = xasprintf("%s/%s", cache, digest_hex(&key));
	for (;; shelf_close(shelf)) {
		if (mkdirat(AT_FDCWD, out->path, 0700) < 0 && errno != EEXIST)
			return error_sys(err, "cannot create %s", out->path);

		int result = shelf_open(out->path, shelf, err) ?: shelf_lock(shelf, LOCK_EX, err);
		if (result == 0 && is_at(shelf->dir, AT_FDCWD, out->path))
			break;
		if (result < 0 && result != -ENOENT) {
			shelf_close(shelf);
			return result;
		}
	}
	futimens(shelf->dir, NULL);
	return shelf_furnish(shelf, err);
}

void cache_leave(struct cache_slot *slot)
{
	autostrv char **names = NULL;
	struct error ignored;

	if (slot->shelf.dir >= 0 && shelf_names(&slot->shelf, &names, &ignored) == 0 && !names)
		file_remove_tree(AT_FDCWD, slot->path);
	shelf_close(&slot->shelf);
	free(take(slot->path));
}

static uint64_t measure(int cache, const char *store)
{
	autofree char *path = xasprintf("%s/blobs", store);
	autodir DIR *listing = file_list(cache, path);
	uint64_t size = 0;
	struct stat status;

	for (const struct dirent *entry; listing && (entry = file_next(listing));)
		if (fstatat(dirfd(listing), entry->d_name, &status, 0) == 0)
			size += status.st_size;
	return size;
}

static int newest_first(const void *left, const void *right)
{
	struct timespec a = ((const struct usage *)left)->used;
	struct timespec b = ((const struct usage *)right)->used;

	return a.tv_sec != b.tv_sec ? (a.tv_sec < b.tv_sec ? 1 : -1) : (int)(b.tv_nsec - a.tv_nsec);
}

static void evict(int cache, const char *store)
{
	autoclose int fd = openat(cache, store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && is_at(fd, cache, store))
		file_remove_tree(cache, store);
}

void cache_trim(int cache)
{
	autodir DIR *listing = file_list(cache, ".");
	autofree struct usage *stores = NULL;
	size_t count = 0;
	uint64_t total = 0;

	for (const struct dirent *entry; listing && (entry = file_next(listing));) {
		autofree char *text = xasprintf("sha256:%s", entry->d_name);
		struct digest key;
		struct stat status;

		if (!digest_parse(text, &key) || fstatat(cache, entry->d_name, &status, 0) < 0)
			continue;
		stores = xreallocarray(stores, count + 1, sizeof *stores);
		stores[count++] =
			(struct usage){ key, status.st_mtim, measure(cache, entry->d_name) };
	}
	if (count > 0)
		qsort(stores, count, sizeof *stores, newest_first);
	for (size_t i = 0; i < count; i++) {
		total += stores[i].size;
		if (i >= LIMIT_CACHE_FOLDERS || total > LIMIT_CACHE_SIZE)
			evict(cache, digest_hex(&stores[i].key));
	}
}
