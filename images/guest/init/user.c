#include "images/guest/init/user.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "common/strv.h"

static void close_stream(FILE **stream)
{
	if (*stream)
		fclose(*stream);
}

/* Init reads these too, so a link must not lead out of the image, nor a FIFO make it wait. */
static FILE *open_in(int root, const char *path)
{
	struct open_how how = { .flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT };
	int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");

	if (!file)
		close_fd(&fd);
	return file;
}

static bool parse_id(const char *text, uint32_t *id)
{
	if (!*text || text[strspn(text, "0123456789")])
		return false;

	unsigned long long value = strtoull(text, NULL, 10);
	*id = (uint32_t)value;
	return value < UINT32_MAX;
}

/* A number need not be in the file. Sets `name` if the user has one. */
static bool find_user(int root, const char *wanted, struct user *user, char **name)
{
	CLEANUP(close_stream) FILE *file = open_in(root, "/etc/passwd");
	bool numeric = parse_id(wanted, &user->uid);

	for (const struct passwd *entry; file && (entry = fgetpwent(file));) {
		if (numeric ? entry->pw_uid == user->uid : streq(entry->pw_name, wanted)) {
			user->uid = entry->pw_uid;
			user->gid = entry->pw_gid;
			user->home =
				entry->pw_dir && *entry->pw_dir ? xstrdup(entry->pw_dir) : NULL;
			*name = xstrdup(entry->pw_name);
			return true;
		}
	}
	return numeric;
}

static bool find_group(int root, const char *wanted, gid_t *gid)
{
	if (parse_id(wanted, gid))
		return true;

	CLEANUP(close_stream) FILE *file = open_in(root, "/etc/group");
	for (const struct group *entry; file && (entry = fgetgrent(file));) {
		if (streq(entry->gr_name, wanted)) {
			*gid = entry->gr_gid;
			return true;
		}
	}
	return false;
}

static void add_memberships(int root, const char *name, struct buf *groups)
{
	CLEANUP(close_stream) FILE *file = open_in(root, "/etc/group");

	for (const struct group *entry; file && (entry = fgetgrent(file));)
		if (strv_contains(entry->gr_mem, name))
			buf_add(groups, &entry->gr_gid, sizeof entry->gr_gid);
}

int user_look_up(const char *root_path, const struct request *request, struct user *user,
		 struct wire_created *failure)
{
	autoclose int root = open(root_path, O_PATH | O_CLOEXEC);
	autofree char *wanted = xstrdup(request->user);
	autofree char *name = NULL;
	char *group = wanted;
	struct request_cursor extra = { 0 };

	*failure = (struct wire_created){ WIRE_STEP_USER };
	bool found = find_user(root, strsep(&group, ":"), user, &name);
	if (found && group) {
		failure->failed_step = WIRE_STEP_GROUP;
		found = find_group(root, group, &user->gid);
	}
	if (!found) {
		errno = ENOENT;
		return -1;
	}

	if (name && !group)
		add_memberships(root, name, &user->groups);
	while (request_next(request, WIRE_TAG_GROUP, &extra))
		buf_add(&user->groups, extra.value, sizeof(gid_t));
	return 0;
}

static int set_limits(const struct request *request, struct wire_created *failure)
{
	struct request_cursor cursor = { 0 };
	struct wire_rlimit limit;

	for (; request_next(request, WIRE_TAG_RLIMIT, &cursor); failure->item = cursor.index) {
		memcpy(&limit, cursor.value, sizeof limit);
		if (setrlimit((int)limit.resource, &(struct rlimit){ limit.soft, limit.hard }) < 0)
			return -1;
	}
	return 0;
}

static int set_capabilities(const struct request *request, uid_t uid, uint64_t known)
{
	const uint64_t *wanted = request->settings.capabilities;
	uint32_t flags = request->settings.flags;
	uint64_t mask = flags & WIRE_STANDALONE && uid != 0 ? 0 : known;
	/* For loading a filter without no_new_privs. Execve works the sets out afresh without it.
	 */
	uint64_t loan =
		request->seccomp.len && !(flags & WIRE_NO_NEW_PRIVILEGES) ? 1U << CAP_SYS_ADMIN : 0;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];

	for (int half = 0; half < 2; half++) {
		sets[half].effective = ((wanted[WIRE_EFFECTIVE] & mask) | loan) >> 32 * half;
		sets[half].permitted = ((wanted[WIRE_PERMITTED] & mask) | loan) >> 32 * half;
		sets[half].inheritable = (wanted[WIRE_INHERITABLE] & mask) >> 32 * half;
	}
	if (syscall(SYS_capset, &header, sets) < 0)
		return -1;

	uint64_t ambient =
		wanted[WIRE_AMBIENT] & wanted[WIRE_PERMITTED] & wanted[WIRE_INHERITABLE] & mask;
	for (int bit = 0; bit < 64; bit++)
		if (ambient >> bit & 1 &&
		    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, bit, 0, 0) < 0)
			return -1;
	return 0;
}

int user_become(const struct request *request, const struct user *user,
		struct wire_created *failure)
{
	const uint64_t known = (UINT64_C(2) << CAP_LAST_CAP) - 1;

	*failure = (struct wire_created){ WIRE_STEP_RLIMIT };
	if (set_limits(request, failure) < 0)
		return -1;

	*failure = (struct wire_created){ WIRE_STEP_CREDENTIALS };
	for (int bit = 0; bit <= CAP_LAST_CAP; bit++)
		if (!(request->settings.capabilities[WIRE_BOUNDING] >> bit & 1) &&
		    prctl(PR_CAPBSET_DROP, bit) < 0)
			return -1;
	if (prctl(PR_SET_KEEPCAPS, 1) < 0 ||
	    setgroups(user->groups.length / sizeof(gid_t), (const void *)user->groups.data) < 0 ||
	    setresgid(user->gid, user->gid, user->gid) < 0 ||
	    setresuid(user->uid, user->uid, user->uid) < 0 ||
	    set_capabilities(request, user->uid, known) < 0)
		return -1;
	if (request->settings.flags & WIRE_NO_NEW_PRIVILEGES)
		return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	return 0;
}
