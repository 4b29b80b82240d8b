/*
 * What engines mount by default. These lie in system folders, so they are listed as narrowly as can
 * be: each is one container's or one pod's, and never the folder that holds them all. Nor is any
 * an engine's record of a container: whoever rewrites that has the engine act for them.
 */
#include "policy/rules.h"

/* A "*" is any one name. What is beneath a place belongs to it. */
static const struct {
	const char *pattern;
	enum core_level level;
} places[] = {
	{ "/var/lib/docker/containers/*/hosts", CORE_WRITE },
	{ "/var/lib/docker/containers/*/hostname", CORE_WRITE },
	{ "/var/lib/docker/containers/*/resolv.conf", CORE_WRITE },
	{ "/var/lib/docker/containers/*/mounts", CORE_WRITE },
	{ "/var/lib/docker/volumes/*/_data", CORE_WRITE },
	{ "/var/lib/docker/overlay2/*/merged", CORE_WRITE },
	{ "/var/lib/docker/fuse-overlayfs/*/merged", CORE_WRITE },
	{ "/var/lib/docker/rootfs/*/*", CORE_WRITE },
	{ "/var/lib/docker/btrfs/subvolumes/*", CORE_WRITE },
	{ "/var/lib/docker/zfs/graph/*", CORE_WRITE },
	{ "/var/lib/docker/vfs/dir/*", CORE_WRITE },
	{ "/usr/bin/docker-init", CORE_READ },
	{ "/usr/bin/tini-static", CORE_READ },
	{ "/usr/libexec/docker/docker-init", CORE_READ },

	{ "/var/lib/containers/storage/overlay/*/merged", CORE_WRITE },
	{ "/var/lib/containers/storage/btrfs/subvolumes/*", CORE_WRITE },
	{ "/var/lib/containers/storage/vfs/dir/*", CORE_WRITE },
	{ "/var/lib/containers/storage/volumes/*/_data", CORE_WRITE },
	{ "/var/lib/containers/storage/*/*/userdata/*", CORE_WRITE },
	{ "/run/containers/storage/*/*/userdata/*", CORE_WRITE },
	{ "/usr/bin/catatonit", CORE_READ },
	{ "/usr/libexec/podman/catatonit", CORE_READ },
	{ "/usr/libexec/catatonit/catatonit", CORE_READ },

	{ "/run/containerd/io.containerd.runtime.v2.task/*/*/rootfs", CORE_WRITE },
	{ "/var/lib/containerd/io.containerd.grpc.v1.cri/sandboxes/*/*", CORE_WRITE },
	{ "/var/lib/containerd/io.containerd.grpc.v1.cri/containers/*/volumes/*", CORE_WRITE },
	{ "/run/k3s/containerd/io.containerd.runtime.v2.task/*/*/rootfs", CORE_WRITE },
	{ "/var/lib/rancher/*/agent/containerd/io.containerd.grpc.v1.cri/sandboxes/*/*",
	  CORE_WRITE },
	{ "/var/lib/rancher/*/agent/containerd/io.containerd.grpc.v1.cri/containers/*/volumes/*",
	  CORE_WRITE },
	{ "/var/lib/nerdctl/*/containers/*/*/hostname", CORE_WRITE },
	{ "/var/lib/nerdctl/*/containers/*/*/resolv.conf", CORE_WRITE },
	{ "/var/lib/nerdctl/*/etchosts/*/*/hosts", CORE_WRITE },
	{ "/var/lib/nerdctl/*/volumes/*/*/_data", CORE_WRITE },
	{ "/var/lib/kubelet/pods/*/*", CORE_WRITE },

	{ "/usr/share/zoneinfo", CORE_READ },
};

/* Podman and CRI-O keep these beside what they mount, whose names the operator can choose. */
static const char *const records[] = { "config.json", "state.json", "pidfile", "conmon.pid",
				       "conmon-pidfile" };

static bool is_record(const char *path)
{
	const char *name = after_prefix(strstr(path, "/userdata/") ?: "", "/userdata/");

	for (size_t i = 0; name && i < ARRAY_LEN(records); i++)
		if (streq(name, records[i]))
			return true;
	return false;
}

static bool is_within(const char *path, const char *pattern)
{
	for (; *pattern; pattern++) {
		size_t length = *pattern == '*' ? strcspn(path, "/") : *path == *pattern;

		if (length == 0)
			return false;
		path += length;
	}
	return !*path || *path == '/';
}

bool engine_place_holds(const char *path, enum core_level level)
{
	for (size_t i = 0; i < ARRAY_LEN(places); i++)
		if (places[i].level >= level && is_within(path, places[i].pattern))
			return !strstr(places[i].pattern, "/userdata/") || !is_record(path);
	return false;
}
