#include "runtime/oci/namespaces.h"

#include <linux/nsfs.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

const struct namespace_kind namespace_kinds[] = {
	{ "pid", "pid", CLONE_NEWPID, .required = true },
	{ "mount", "mnt", CLONE_NEWNS, .required = true },
	{ "network", "net", CLONE_NEWNET, .required = true, .joinable = true },
	{ "ipc", "ipc", CLONE_NEWIPC, .required = true, .joinable = true },
	{ "uts", "uts", CLONE_NEWUTS, .required = true, .joinable = true },
	{ "cgroup", "cgroup", CLONE_NEWCGROUP, .joinable = true },
	{ "time", "time", 0 },
	{ NULL },
};

static json_object *list_of(json_object *config)
{
	return json_get(json_get(config, "linux"), "namespaces");
}

/* "" for a new namespace, and NULL if none of that type is listed. */
static const char *path_of(json_object *config, const char *type)
{
	JSON_FOREACH(entry, list_of(config))
		if (streq(json_get_string(entry.value, "type", ""), type))
			return json_get_string(entry.value, "path", "");
	return NULL;
}

static int open_namespace(const char *path)
{
	return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static int refuse_hosts(const struct namespace_kind *kind, struct error *err)
{
	error_set(err, EPERM,
		  "linux.namespaces: the host's %s namespace is never shared with a guest",
		  kind->name);
	return error_hint(err, "drop the option that asks for it, such as --network=host, "
			       "--pid=host or hostNetwork");
}

/* An engine that runs as a service may have been given namespaces of its own, so init's count too.
 */
static bool is_hosts(const struct namespace_kind *kind, const struct stat *joined)
{
	autofree char *own_path = xasprintf("/proc/self/ns/%s", kind->file);
	autofree char *init_path = xasprintf("/proc/1/ns/%s", kind->file);
	struct stat status;

	return stat(own_path, &status) < 0 || status.st_ino == joined->st_ino ||
	       (stat(init_path, &status) == 0 && status.st_ino == joined->st_ino);
}

static int check_joined(const struct namespace_kind *kind, const char *path, struct error *err)
{
	autoclose int fd = open_namespace(path);
	struct stat joined;

	if (fd < 0 || fstat(fd, &joined) < 0 ||
	    ioctl(fd, NS_GET_NSTYPE) != (kind->flag ?: CLONE_NEWTIME))
		return error_set(err, EINVAL, "linux.namespaces: %s is not a %s namespace", path,
				 kind->name);
	if (kind->required && is_hosts(kind, &joined))
		return refuse_hosts(kind, err);
	if (kind->joinable)
		return 0;
	error_set(err, ENOTSUP,
		  "linux.namespaces: a guest has its own kernel, so it cannot join a %s namespace",
		  kind->name);
	return error_hint(err, "drop the option that asks for it, such as shareProcessNamespace");
}

int namespaces_check(json_object *config, struct error *err)
{
	unsigned seen = 0;

	JSON_FOREACH(entry, list_of(config)) {
		const char *type = json_get_string(entry.value, "type", "");
		const char *path = json_get_string(entry.value, "path", "");
		const struct namespace_kind *kind = namespace_kinds;

		while (kind->name && !streq(kind->name, type))
			kind++;
		if (streq(type, "user"))
			return error_set(err, ENOTSUP,
					 "linux.namespaces: no user of a guest's is a user of the "
					 "host's, so it takes no user namespace");
		if (!kind->name || seen & 1U << (kind - namespace_kinds))
			return error_set(err, EINVAL,
					 "linux.namespaces: \"%s\" is unknown, or listed twice",
					 type);
		seen |= 1U << (kind - namespace_kinds);
		if (*path && check_joined(kind, path, err) < 0)
			return -err->code;
	}
	for (const struct namespace_kind *kind = namespace_kinds; kind->name; kind++)
		if (kind->required && !path_of(config, kind->name))
			return refuse_hosts(kind, err);
	return 0;
}

char *namespaces_hostname(json_object *config)
{
	autoclose int shared = open_namespace(path_of(config, "uts") ?: "");
	autoclose int own = shared < 0 ? -1 : open_namespace("/proc/self/ns/uts");
	struct utsname names;

	if (own < 0 || setns(shared, CLONE_NEWUTS) < 0)
		return NULL;
	uname(&names);
	if (setns(own, CLONE_NEWUTS) < 0)
		abort();
	return xstrdup(names.nodename);
}

pid_t namespaces_fork(int pidfd, struct error *err)
{
	autoclose int own = open_namespace("/proc/self/ns/pid");

	if (own < 0 || (pidfd < 0 ? unshare(CLONE_NEWPID) : setns(pidfd, CLONE_NEWPID)) < 0)
		return error_sys(err, "cannot enter a pid namespace");

	pid_t pid = fork();
	if (pid < 0)
		error_sys(err, "cannot fork");
	if (pid != 0 && setns(own, CLONE_NEWPID) < 0)
		abort();
	return pid < 0 ? -err->code : pid;
}

static int raise_loopback(void)
{
	autoclose int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	return ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP });
}

int namespaces_enter(json_object *config, struct error *err)
{
	const char *hostname = json_get_string(config, "hostname", "");

	for (const struct namespace_kind *kind = namespace_kinds; kind->name; kind++) {
		const char *path = kind->flag == CLONE_NEWPID ? NULL : path_of(config, kind->name);
		autoclose int fd = path && *path ? open_namespace(path) : -1;

		if (path && ((*path ? setns(fd, kind->flag) : unshare(kind->flag)) < 0 ||
			     (!*path && kind->flag == CLONE_NEWNET && raise_loopback() < 0)))
			return error_sys(err, "cannot enter the %s namespace", kind->name);
	}
	/* The other containers of a pod learn it from here. */
	if (*hostname && sethostname(hostname, strlen(hostname)) < 0)
		return error_sys(err, "cannot set the host name");
	return 0;
}

int namespaces_join(int pidfd, struct error *err)
{
	if (setns(pidfd, CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
		return error_sys(err, "cannot enter the container's namespaces");
	return 0;
}
