/* The stages are in the order that they run. Each gives up what the later ones no longer need. */
#include "runtime/jail/jail.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <linux/securebits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "runtime/jail/root.h"

#define NO_USER_NAMESPACES \
	"without root, sandboxd needs unprivileged user namespaces (see: sandboxctl doctor)"

/* In a child of jail_fork, until it execs: its parent, whom getppid can no longer name. */
static int parent = -1;

static int map_own_ids(uid_t uid, gid_t gid, struct error *err)
{
	if (file_printf(AT_FDCWD, "/proc/self/setgroups", "deny") == 0 &&
	    file_printf(AT_FDCWD, "/proc/self/gid_map", "%u %u 1", gid, gid) == 0 &&
	    file_printf(AT_FDCWD, "/proc/self/uid_map", "%u %u 1", uid, uid) == 0)
		return 0;
	error_sys(err, "cannot map a user namespace");
	return error_hint(err, NO_USER_NAMESPACES);
}

static void die_with_parent(void)
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
	    poll(&(struct pollfd){ .fd = parent, .events = POLLIN }, 1, 0) != 0)
		_exit(EXIT_FAILURE);
}

/* Gives up every other process. */
pid_t jail_fork(int *pidfd, struct error *err)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();
	autoclose int self = pidfd_open(getpid(), 0);
	struct clone_args args = {
		.flags = CLONE_NEWPID | CLONE_PIDFD | (uid ? CLONE_NEWUSER : 0),
		.pidfd = (uintptr_t)pidfd,
		.exit_signal = SIGCHLD,
	};
	pid_t pid = self < 0 ? -1 : (pid_t)syscall(SYS_clone3, &args, sizeof args);

	if (pid < 0) {
		error_sys(err, "cannot start a process in a new namespace");
		return error_hint(err, "%s", uid ? NO_USER_NAMESPACES : "");
	}
	if (pid == 0) {
		parent = take_fd(&self);
		die_with_parent();
		if (uid && map_own_ids(uid, gid, err) < 0) {
			error_print(err);
			_exit(EXIT_FAILURE);
		}
	}
	return pid;
}

/* Gives up the network, IPC, the host's name and the view of its cgroups. */
static int leave_namespaces(struct error *err)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP |
		    (uid ? CLONE_NEWUSER : 0)) < 0) {
		error_sys(err, "cannot create namespaces");
		return error_hint(err, "%s", uid ? NO_USER_NAMESPACES : "");
	}
	if (uid && map_own_ids(uid, gid, err) < 0)
		return -err->code;
	return sethostname("jail", 4) < 0 ? error_sys(err, "cannot set the host name") : 0;
}

/* Gives up core dumps, which would put a guest's memory in a host file. */
static int drop_core_dumps(struct error *err)
{
	/* One byte is too small for a file, and the kernel takes it to mean no pipe either. */
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 1, 1 }) < 0 &&
	    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0)
		return error_sys(err, "cannot turn off core dumps");
	return 0;
}

uint32_t jail_capabilities(const struct jail *jail)
{
	if (geteuid() != 0 || jail->uid != 0)
		return 0;
	return 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER |
	       (jail->sets_any_group ? 1U << CAP_FSETID : 0);
}

/* Gives up root's uid, its capabilities, and every way to get them back. */
static int drop_identity(const struct jail *jail, struct error *err)
{
	const uid_t uid = jail->uid;
	bool is_root = geteuid() == 0;
	uint32_t kept = jail_capabilities(jail);
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { { .effective = kept, .permitted = kept } };
	int death_signal = 0;

	prctl(PR_GET_PDEATHSIG, &death_signal);
	for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
		if (prctl(PR_CAPBSET_DROP, capability) < 0)
			return error_sys(err, "cannot empty the capability bounding set");
	if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) < 0)
		return error_sys(err, "cannot lock the secure bits");
	if (is_root && uid &&
	    (syscall(SYS_setgroups, 0, NULL) < 0 || syscall(SYS_setresgid, uid, uid, uid) < 0 ||
	     syscall(SYS_setresuid, uid, uid, uid) < 0))
		return error_sys(err, "cannot become uid %u", uid);
	if (syscall(SYS_capset, &header, sets) < 0)
		return error_sys(err, "cannot drop capabilities");

	/* A change of uid clears the signal. */
	if (death_signal)
		die_with_parent();
	return 0;
}

int jail_enter_unfiltered(const struct jail *jail, struct error *err)
{
	autofree struct landlock_path *rules = xcalloc(jail->path_count, sizeof *rules);
	int count;

	if (leave_namespaces(err) < 0 ||
	    /* Gives up the host's files. */
	    (count = root_replace(jail, rules, err)) < 0 || drop_core_dumps(err) < 0 ||
	    drop_identity(jail, err) < 0 ||
	    /* Gives them up a second time, in case a descriptor leads out of the new root. */
	    landlock_confine(rules, count, err) < 0)
		return error_wrap(err, "cannot build the jail");

	while (count > 0)
		close(rules[--count].fd);
	return 0;
}

int jail_enter(const struct jail *jail, struct error *err)
{
	if (jail_enter_unfiltered(jail, err) < 0)
		return -err->code;
	/* Gives up most of the kernel. */
	return filter_apply(jail->syscalls, err);
}

int jail_enter_in_place(const struct jail *jail, struct error *err)
{
	if (drop_core_dumps(err) < 0 || drop_identity(jail, err) < 0 ||
	    landlock_confine(NULL, 0, err) < 0)
		return error_wrap(err, "cannot build the jail");
	return filter_apply(jail->syscalls, err);
}
