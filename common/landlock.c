#include "common/landlock.h"

#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Rights that are newer than the headers we build with. */
#define FS_REFER (UINT64_C(1) << 13)
#define FS_TRUNCATE (UINT64_C(1) << 14)
#define FS_IOCTL_DEV (UINT64_C(1) << 15)
#define NET_BIND 1
#define NET_CONNECT 2
#define SCOPE_SOCKETS_AND_SIGNALS 3

#define FS_FILE_RIGHTS                                                \
	(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_WRITE_FILE | \
	 LANDLOCK_ACCESS_FS_READ_FILE | FS_TRUNCATE | FS_IOCTL_DEV)

struct ruleset {
	uint64_t fs, net, scoped;
};

static long abi_version(void)
{
	return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool landlock_available(void)
{
	/* The first version forbids every rename between folders, so it is of no use to us. */
	return abi_version() >= 2;
}

static uint64_t rights_of(unsigned access)
{
	uint64_t rights = 0;

	if (access & LANDLOCK_READ)
		rights |= LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
	if (access & LANDLOCK_EXECUTE)
		rights |= LANDLOCK_ACCESS_FS_EXECUTE;
	if (access & LANDLOCK_WRITE)
		rights |= LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |
			  LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR |
			  LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_FIFO |
			  LANDLOCK_ACCESS_FS_MAKE_SYM | FS_REFER | FS_TRUNCATE;
	if (access & LANDLOCK_SOCKETS)
		rights |= LANDLOCK_ACCESS_FS_MAKE_SOCK;
	if (access & LANDLOCK_DEVICE)
		rights |= FS_IOCTL_DEV;
	return rights;
}

static int confine(const struct landlock_path *paths, size_t count, uint64_t net, struct error *err)
{
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return error_sys(err, "cannot set no_new_privs");
	if (!landlock_available())
		return 0;

	long abi = abi_version();
	struct ruleset handled = {
		.fs = (FS_REFER * 2 - 1) | (abi >= 3 ? FS_TRUNCATE : 0) |
		      (abi >= 5 ? FS_IOCTL_DEV : 0),
		.net = abi >= 4 ? net : 0,
		.scoped = abi >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0,
	};
	autoclose int ruleset =
		(int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	if (ruleset < 0)
		return error_sys(err, "cannot create a Landlock ruleset");

	for (size_t i = 0; i < count; i++) {
		struct landlock_path_beneath_attr rule = {
			.allowed_access = rights_of(paths[i].access) & handled.fs,
			.parent_fd = paths[i].fd,
		};
		struct stat status;

		if (fstat(paths[i].fd, &status) == 0 && !S_ISDIR(status.st_mode))
			rule.allowed_access &= FS_FILE_RIGHTS;
		if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) <
		    0)
			return error_sys(err, "cannot add a Landlock rule");
	}
	if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
		return error_sys(err, "cannot enter the Landlock ruleset");
	return 0;
}

int landlock_confine(const struct landlock_path *paths, size_t count, struct error *err)
{
	return confine(paths, count, NET_BIND | NET_CONNECT, err);
}

int landlock_confine_dialler(const struct landlock_path *paths, size_t count, struct error *err)
{
	return confine(paths, count, NET_BIND, err);
}
