#include "common/parcel.h"

#include <ctype.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

/* For one link, with all that it leads through. This ends loops, and the branching between views.
 */
#define MAX_LOOKUPS 256

int parcel_open(int root, const char *path, int flags)
{
	struct open_how how = { .flags = flags | O_NOFOLLOW | O_CLOEXEC,
				.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };

	return (int)syscall(SYS_openat2, root, *path ? path : ".", &how, sizeof how);
}

int parcel_open_parent(int root, const char *path, const char **name)
{
	const char *slash = strrchr(path, '/');
	autofree char *parent = xstrndup(path, slash ? slash - path : 0);

	*name = slash ? slash + 1 : path;
	return parcel_open(root, parent, O_PATH | O_DIRECTORY);
}

char *parcel_read_link(int root, const char *path)
{
	char target[PARCEL_MAX_PATH];
	autoclose int fd = parcel_open(root, path, O_PATH);
	ssize_t length = fd < 0 ? -1 : readlinkat(fd, "", target, sizeof target);

	return length < 0 ? NULL : xstrndup(target, length);
}

/* HFS+ skips U+200C to U+200F, U+202A to U+202E, U+206A to U+206F and U+FEFF. */
static bool is_skipped(const uint8_t *bytes)
{
	uint32_t code = bytes[0] << 16 | bytes[1] << 8 | bytes[2];

	return (code >= 0xe2808c && code <= 0xe2808f) || (code >= 0xe280aa && code <= 0xe280ae) ||
	       (code >= 0xe281aa && code <= 0xe281af) || code == 0xefbbbf;
}

/* NTFS splits at a backslash, drops a ":stream" and trailing dots and spaces, and has short names.
 */
bool parcel_is_git_name(const char *name, size_t length)
{
	char plain[sizeof "git~1"];
	size_t used = 0;
	bool other = false, stream = false;

	for (size_t at = 0; at <= length; at++) {
		if (at == length || name[at] == '\\') {
			while (used && strchr(". ", plain[used - 1]))
				used--;
			plain[used] = '\0';
			if (!other && (streq(plain, ".git") || streq(plain, "git~1")))
				return true;
			used = 0;
			other = stream = false;
		} else if (stream || name[at] == ':') {
			stream = true;
		} else if (length - at >= 3 && is_skipped((const uint8_t *)name + at)) {
			at += 2;
		} else if (used < sizeof plain - 1) {
			plain[used++] = (char)tolower((unsigned char)name[at]);
		} else if (!strchr(". ", name[at])) {
			other = true;
		}
	}
	return false;
}

static void drop_last_name(struct buf *path)
{
	const char *slash = strrchr(buf_text(path), '/');

	path->length = slash ? slash - path->data : 0;
}

/*
 * ".." may only come first, where it climbs the link's own real folders. After a name it could
 * climb out of wherever that name leads, now or after a later change.
 */
/* NOLINTNEXTLINE(misc-no-recursion): each level spends from the budget. */
static bool stays(const char *path, const char *target, const struct parcel_views *views,
		  int *budget)
{
	autobuf struct buf at = { 0 };
	bool descended = false;

	if (*target == '/' || strlen(target) > PARCEL_MAX_PATH)
		return false;
	buf_add_text(&at, path);
	drop_last_name(&at);
	while (*target) {
		const char *name = target;
		size_t length = strcspn(name, "/");

		target += length + strspn(name + length, "/");
		if (length == 1 && *name == '.')
			continue;
		if (length == 2 && after_prefix(name, "..")) {
			if (descended || at.length == 0)
				return false;
			drop_last_name(&at);
			continue;
		}
		descended = true;
		buf_printf(&at, "%s%.*s", at.length ? "/" : "", (int)length, name);
		if (parcel_is_git_name(name, length) || --*budget < 0)
			return false;

		autofree char *followed = NULL;
		for (unsigned view = 0; view < views->count; view++) {
			autofree char *link = views->read_link(views->context, view, buf_text(&at));

			if (!link || (followed && streq(link, followed)))
				continue;
			autofree char *onward = xasprintf("%s/%s", link, target);
			if (!stays(buf_text(&at), onward, views, budget))
				return false;
			free(followed);
			followed = take(link);
		}
	}
	return true;
}

bool parcel_link_stays(const char *path, const char *target, const struct parcel_views *views)
{
	int budget = MAX_LOOKUPS;

	return stays(path, target, views, &budget);
}
