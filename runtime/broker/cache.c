#include "runtime/broker/cache.h"

#include <linux/magic.h>
#include <search.h>
#include <sys/inotify.h>
#include <sys/vfs.h>

#include "common/file.h"
#include "runtime/broker/guest.h"
#include "runtime/broker/source.h"

#define LONG_SECONDS 3600
#define SHORT_SECONDS 1
#define MAX_WATCHES 131072
#define MAX_READS 64 /* of events in one go, so that a busy host cannot starve the guest */

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define FILE_EVENTS (IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE)

#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

/* Filesystems that change only through this kernel, so that inotify hears of it. */
static const uint32_t local_filesystems[] = {
	EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,      BTRFS_SUPER_MAGIC,     F2FS_SUPER_MAGIC,
	ZFS_MAGIC,        BCACHEFS_MAGIC,       TMPFS_MAGIC,           RAMFS_MAGIC,
	SQUASHFS_MAGIC,   EROFS_SUPER_MAGIC_V1, OVERLAYFS_SUPER_MAGIC,
};

static int inotify = -1;
static void *by_watch;
static unsigned long watches_left = 2048;

int cache_init(void)
{
	autobuf struct buf limit = { 0 };
	struct error err;

	/* The user's editors and other sandboxes draw on the same allowance. */
	if (file_read(AT_FDCWD, "/proc/sys/fs/inotify/max_user_watches", 32, &limit, &err) == 0)
		watches_left = MIN(strtoul(buf_text(&limit), NULL, 10) / 4, MAX_WATCHES);
	inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	return inotify;
}

static int compare_watches(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

static bool is_local(int fd)
{
	struct statfs status;

	if (fstatfs(fd, &status) == 0)
		for (size_t i = 0; i < ARRAY_LEN(local_filesystems); i++)
			if ((uint32_t)status.f_type == local_filesystems[i])
				return true;
	return false;
}

bool cache_watch(struct node *node, int fd)
{
	bool is_root = node->id == FUSE_ROOT_ID;

	/* inotify takes only a path, and "." is the one that cannot be made to lead elsewhere. */
	if (node->watch || inotify < 0 || !watches_left || !is_local(fd) ||
	    (!is_root && fchdir(fd) < 0))
		return false;

	int watch = inotify_add_watch(inotify, is_root ? SOURCE_PATH : ".",
				      NAME_EVENTS | FILE_EVENTS | IN_EXCL_UNLINK | IN_MASK_CREATE);
	if (watch < 0)
		return false;
	node->watch = watch;
	if (!tsearch(&node->watch, &by_watch, compare_watches)) {
		inotify_rm_watch(inotify, watch);
		node->watch = 0;
		return false;
	}
	watches_left--;
	return true;
}

static void forget_watch(struct node *node)
{
	tdelete(&node->watch, &by_watch, compare_watches);
	node->watch = 0;
	watches_left++;
}

void cache_release(struct node *node)
{
	if (node->lookups || !LIST_EMPTY(&node->handles))
		return;
	if (node->watch) {
		inotify_rm_watch(inotify, node->watch);
		forget_watch(node);
	}
	node_free(node);
}

unsigned cache_name_seconds(const struct name *name)
{
	return name && name->folder->watch ? LONG_SECONDS : SHORT_SECONDS;
}

unsigned cache_node_seconds(const struct node *node, const struct statx *status)
{
	if (node->watch)
		return LONG_SECONDS;
	/* A file with a second link can be changed through a folder that is not watched. */
	if (S_ISDIR(status->stx_mode) || status->stx_nlink != 1)
		return SHORT_SECONDS;
	return cache_name_seconds(LIST_FIRST(&node->names));
}

static uint64_t stamp_of(const struct statx *status)
{
	uint64_t changed = (uint64_t)status->stx_ctime.tv_sec << 30 | status->stx_ctime.tv_nsec;

	/* The clock moves in ticks, so the size tells apart more of the changes within one. */
	return (changed ^ status->stx_size * UINT64_C(0x9e3779b97f4a7c15)) ?: 1;
}

void cache_invalidate(struct node *node)
{
	struct fuse_notify_inval_inode_out notice = { .ino = node->id };

	if (node->cached) {
		guest_notify(FUSE_NOTIFY_INVAL_INODE, &notice, sizeof notice, NULL);
		node->invalidated = true;
	}
	node->cached = false;
	node->stamp = 0;
}

/* Expiry, unlike removal, spares what is mounted on a name that turns out to be unchanged. */
static void expire(struct name *name)
{
	struct fuse_notify_inval_entry_out notice = {
		.parent = name->folder->id,
		.namelen = strlen(name->text),
		.flags = FUSE_EXPIRE_ONLY,
	};

	if (name->cached)
		guest_notify(FUSE_NOTIFY_INVAL_ENTRY, &notice, sizeof notice, name->text);
	name->cached = false;
}

void cache_adopt(struct node *node, const struct statx *status)
{
	node->stamp = status ? stamp_of(status) : 0;
}

void cache_check(struct node *node, const struct statx *status)
{
	if (node->stamp && node->stamp != stamp_of(status))
		cache_invalidate(node);
	cache_adopt(node, status);
}

void cache_barrier(const struct node *node)
{
	/* No lookup refreshes a root, so the relay does that behind the barrier. */
	if (node->invalidated || node->id == FUSE_ROOT_ID)
		guest_notify(RELAY_BARRIER, NULL, 0, NULL);
}

/*
 * The name goes first: the guest's kernel makes that wait for a lookup in progress, whose inode
 * would otherwise not exist yet to be invalidated.
 */
void cache_invalidate_name(struct name *name)
{
	expire(name);
	if (name->node)
		cache_invalidate(name->node);
}

/* Events lag behind, so a name is set from what is there now and not from what they say. */
static void follow_name(struct node *folder, const char *text)
{
	autoclose int fd = source_folder(folder);
	struct name *name = node_find_name(folder, text);
	struct statx status;
	struct node *node = NULL;

	if (name)
		cache_invalidate_name(name);
	if (fd < 0 && name && name->node)
		return; /* the folder itself has moved, and that event is yet to come */
	if (fd >= 0 && source_stat(fd, text, &status) == 0)
		node = node_find(&status);
	if (node && node->id != FUSE_ROOT_ID) {
		cache_invalidate(node);
		node_set_name(folder, text, node);
	} else {
		node_drop_name(name);
	}
}

bool cache_is_current(const struct node *node, const struct statx *status)
{
	return node && node_is(node, status) && node->stamp == stamp_of(status);
}

/* After events were lost, compares all that the guest knows with what is there. */
static void rescan(struct node *node)
{
	struct statx status;
	autoclose int fd = source_locate(node, &status);

	if (fd < 0 || !cache_is_current(node, &status))
		cache_invalidate(node);
	for (struct name *name = LIST_FIRST(&node->entries), *next; name; name = next) {
		int result = fd < 0 ? fd : source_stat(fd, name->text, &status);

		next = LIST_NEXT(name, in_folder);
		if (result < 0 ? name->node || result != -ENOENT
			       : !cache_is_current(name->node, &status))
			cache_invalidate_name(name);
	}
}

static bool is_echo(const struct inotify_event *event, const struct node *watched,
		    const struct node *subject, const struct cache_echo *echo)
{
	if (echo->text)
		return echo->node == watched && event->len && streq(echo->text, event->name);
	return echo->node && echo->node == subject && event->mask & FILE_EVENTS;
}

static void handle_event(const struct inotify_event *event, const struct cache_echo *echoes,
			 size_t count)
{
	int **found = tfind(&event->wd, &by_watch, compare_watches);

	if (event->mask & IN_Q_OVERFLOW)
		for (uint32_t id = FUSE_ROOT_ID; id <= node_last_id(); id++)
			if (node_get(id) && node_get(id)->watch)
				rescan(node_get(id));
	if (!found)
		return;

	struct node *watched = container_of(*found, struct node, watch);
	struct name *name = event->len ? node_find_name(watched, event->name) : NULL;
	const struct node *subject = name ? name->node : event->len ? NULL : watched;

	for (size_t i = 0; i < count; i++)
		if (is_echo(event, watched, subject, &echoes[i]))
			return;
	if (event->mask & IN_IGNORED) {
		forget_watch(watched);
		node_retire(watched);
	}
	if (event->mask & NAME_EVENTS)
		follow_name(watched, event->name);
	else if (name)
		cache_invalidate_name(name);
	if (event->mask & NAME_EVENTS || !event->len)
		cache_invalidate(watched);
}

void cache_sync(const struct cache_echo *echoes, size_t count)
{
	static _Alignas(struct inotify_event) char events[16 * KIB];

	for (int round = 0; inotify >= 0 && round < MAX_READS; round++) {
		ssize_t size = read(inotify, events, sizeof events);

		for (ssize_t offset = 0; offset < size;) {
			const struct inotify_event *event = (void *)(events + offset);

			handle_event(event, echoes, count);
			offset += sizeof *event + event->len;
		}
		if (size < (ssize_t)(sizeof events - sizeof(struct inotify_event) - NAME_MAX - 1))
			break;
	}
}
