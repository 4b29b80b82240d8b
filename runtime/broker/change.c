#include "runtime/broker/change.h"

#include "runtime/broker/cache.h"
#include "runtime/broker/shim.h"
#include "runtime/broker/source.h"

void change_begin(struct request *request)
{
	cache_sync(NULL, 0);
	request->changes = true;
}

/* Names follow the host's renames, so the path is spelled again until it is the one agreed to. */
static int ask(struct request *request, const struct node *node, const char *text)
{
	char agreed[PATH_MAX] = "", path[PATH_MAX];

	for (;;) {
		int result = node_path(node, text, path);

		if (result < 0 || streq(path, agreed))
			return result;
		result = shim_may_write(path);
		if (result < 0)
			return result;
		memcpy(agreed, path, strlen(path) + 1);
		change_begin(request);
	}
}

int change_name(struct request *request, const struct node *folder, const char *text)
{
	return S_ISDIR(folder->identity.type) ? ask(request, folder, text) : -ENOTDIR;
}

/* A file that no path names may be changed if it was opened for that, or is nobody's any more. */
static int change_nameless(struct request *request, const struct node *node)
{
	const struct handle *handle = handle_any(node, false);
	struct statx status;

	if (!handle_any(node, true) &&
	    (!handle || source_stat(handle->fd, "", &status) < 0 || status.stx_nlink))
		return -ESTALE;
	change_begin(request);
	return 0;
}

int change_node(struct request *request, struct node *node)
{
	const char *text;

	if (!request->handle) {
		/* Finds which of its names is good, so that the shim is asked about that one. */
		autoclose int parent = source_parent(node, &text);

		if (parent < 0)
			return parent == -ESTALE ? change_nameless(request, node) : parent;
	}

	int result = ask(request, node, NULL);
	return result == -ESTALE ? change_nameless(request, node) : result;
}

int change_content(struct request *request, struct node *node, int fd, struct statx *status)
{
	int result = change_node(request, node);

	if (result == 0)
		result = source_stat(fd, "", status);
	if (result < 0)
		return result;
	cache_check(node, status);
	/* Only its owner can do this. For others the kernel does, as we then lack CAP_FSETID. */
	if (status->stx_mode & (S_ISUID | S_ISGID)) {
		fchmod(fd, change_mode(S_IFREG, status->stx_mode));
		cache_invalidate(node);
	}
	return 0;
}

/* On a folder, setgid only passes the group down, and shared repositories rely on it. */
mode_t change_mode(mode_t type, uint32_t wanted)
{
	return wanted & (ACCESSPERMS | S_ISVTX | (S_ISDIR(type) ? S_ISGID : 0));
}

int change_owner(const struct request *request, int folder, const char *text)
{
	struct statx owner;

	if (geteuid() != 0)
		return 0;

	int result = source_stat(folder, "", &owner);
	if (result < 0)
		return result;
	if (request_mount_style() != BROKER_SHARED) {
		owner.stx_uid = request->header.uid;
		owner.stx_gid = owner.stx_mode & S_ISGID ? owner.stx_gid : request->header.gid;
	}
	if (owner.stx_uid == 0 && owner.stx_gid == getegid())
		return 0;
	/* Some filesystems have no owners, or ignore root; the file is usable all the same. */
	if (fchownat(folder, text, owner.stx_uid, owner.stx_gid, AT_SYMLINK_NOFOLLOW) < 0 &&
	    errno != EPERM && errno != EINVAL && errno != EOPNOTSUPP)
		return -errno;
	return 0;
}
