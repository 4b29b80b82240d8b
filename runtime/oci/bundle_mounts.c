/* The mounts and devices of config.json. Only a bind reaches the host; the rest are the guest's. */
#include <linux/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#include "common/mount_options.h"
#include "common/strv.h"
#include "policy/path.h"
#include "runtime/oci/bundle.h"

#define NULL_DEVICE makedev(1, 3)

/* The character devices that the guest's kernel has itself. A privileged container gets them all.
 */
static const struct {
	const char *path;
	unsigned major, minor;
} own_devices[] = {
	{ "/dev/null", 1, 3 },    { "/dev/zero", 1, 5 },
	{ "/dev/full", 1, 7 },    { "/dev/random", 1, 8 },
	{ "/dev/urandom", 1, 9 }, { "/dev/kmsg", 1, 11 },
	{ "/dev/tty", 5, 0 },     { "/dev/net/tun", 10, 200 },
	{ "/dev/fuse", 10, 229 }, { "/dev/loop-control", 10, 237 },
};

static void add(json_object *mounts, const char *target, const char *type, const char *source,
		const char *options)
{
	json_object *entry = json_object_new_object();

	/* A grant is known by its target, and a later mount would hide this one in any case. */
	JSON_FOREACH(earlier, mounts) {
		if (streq(json_get_string(earlier.value, "target", ""), target) &&
		    streq(json_get_string(earlier.value, "type", ""), "bind"))
			json_object_array_del_idx(mounts, --earlier.next, 1);
	}
	json_set_string(entry, "target", target);
	json_set_string(entry, "type", type);
	json_set_string(entry, "source", source);
	json_set_string(entry, "options", options);
	json_object_array_add(mounts, entry);
}

static void add_device(json_object *mounts, const char *target, mode_t mode, dev_t number,
		       json_object *owner)
{
	autofree char *numbers = xasprintf("%o %u %u %u %u", mode, major(number), minor(number),
					   (unsigned)json_get_int(owner, "uid", 0),
					   (unsigned)json_get_int(owner, "gid", 0));

	add(mounts, target, "device", numbers, "");
}

static bool guest_has(dev_t number)
{
	for (size_t i = 0; i < ARRAY_LEN(own_devices); i++)
		if (makedev(own_devices[i].major, own_devices[i].minor) == number)
			return true;
	return false;
}

/* Kernels share no pages, so a mapping of the host's file would only seem to be shared memory. */
static void add_shared_memory(json_object *mounts, const char *source, bool read_only)
{
	struct statfs host = { 0 };

	statfs(source, &host);
	autofree char *options =
		xasprintf("%s,nosuid,nodev,noexec,mode=1777,size=%llu", read_only ? "ro" : "rw",
			  (unsigned long long)host.f_blocks * host.f_bsize);
	add(mounts, "/dev/shm", "tmpfs", "shm", options);
}

static int add_bind(const struct bundle *bundle, json_object *guest, const char *given,
		    const char *target, const char *options, struct error *err)
{
	json_object *mounts = json_get(guest, "mounts");
	autofree char *joined = xasprintf("%s/%s", *given == '/' ? "" : bundle->path, given);
	autofree char *source = realpath(joined, NULL);
	autobuf struct buf unknown = { 0 };
	struct stat status;

	/* Not strerror's words, which engines would take for a missing command. */
	if (!source || stat(source, &status) < 0)
		return error_set(err, EINVAL, "cannot mount %s: it was not found", given);
	if (S_ISCHR(status.st_mode) && status.st_rdev == NULL_DEVICE) {
		json_object_array_add(json_get(guest, "masked"), json_object_new_string(target));
		return 0;
	}
	if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
		error_set(err, EPERM, "cannot mount %s: %s", given,
			  S_ISSOCK(status.st_mode)
				  ? "a host's socket, such as an engine's, is never shared with a "
				    "guest"
				  : "host devices and FIFOs are never passed to a guest");
		return error_hint(err, "leave it out, or reach the service over the network");
	}

	const bool read_only = mount_options_split(options, &unknown).flags & MS_RDONLY;
	for (char *rest = buf_text(&unknown), *word; (word = strsep(&rest, ","));)
		if (strstr(word, "shared") || strstr(word, "idmap"))
			return error_set(err, ENOTSUP,
					 "cannot mount %s with \"%s\": a guest has its own kernel",
					 given, word);
	if (streq(target, "/dev/shm"))
		add_shared_memory(mounts, source, read_only);
	else
		add(mounts, target, "bind", source, options);
	return 0;
}

static int read_mount(const struct bundle *bundle, json_object *mount, json_object *guest,
		      struct error *err)
{
	const char *type = json_get_string(mount, "type", "");
	const char *source = json_get_string(mount, "source", type);
	autofree char *absolute = xasprintf("/%s", json_get_string(mount, "destination", ""));
	autofree char *target = path_tidy(absolute);
	autostrv char **options = json_get_strv(mount, "options");
	autobuf struct buf joined = { 0 };

	if (streq(target, "/"))
		return error_set(err, EINVAL, "cannot mount %s over the root", source);
	/* SELinux labels hold commas, and the guest has no use for them. */
	STRV_FOREACH(option, options)
		if (!strstr(*option, "context="))
			buf_printf(&joined, "%s%s", joined.length ? "," : "", *option);
	if (streq(type, "bind") || strv_contains(options, "bind") ||
	    strv_contains(options, "rbind"))
		return add_bind(bundle, guest, source, target, buf_text(&joined), err);
	add(json_get(guest, "mounts"), target, type, source, buf_text(&joined));
	return 0;
}

/* Engines say so only by allowing every device. */
static bool is_privileged(json_object *linux_part)
{
	bool all = false;

	JSON_FOREACH(rule, json_get(json_get(linux_part, "resources"), "devices"))
		if (streq(json_get_string(rule.value, "type", "a"), "a") ||
		    streq(json_get_string(rule.value, "type", "a"), ""))
			all = json_get_bool(rule.value, "allow");
	return all;
}

static int read_devices(json_object *linux_part, json_object *mounts, struct error *err)
{
	static const struct json_key keys[] = {
		{ "path", JSON_STRING, true }, { "type", JSON_STRING, true }, { "major", JSON_INT },
		{ "minor", JSON_INT },         { "fileMode", JSON_INT },      { NULL },
	};
	const bool privileged = is_privileged(linux_part);

	JSON_FOREACH(device, json_get(linux_part, "devices")) {
		const char *path = json_get_string(device.value, "path", "");
		const char *type = json_get_string(device.value, "type", "");
		mode_t mode = json_get_int(device.value, "fileMode", DEFFILEMODE) & ACCESSPERMS;
		dev_t number = makedev(json_get_int(device.value, "major", 0),
				       json_get_int(device.value, "minor", 0));

		if (json_check_keys(device.value, keys, JSON_IGNORE_UNKNOWN, err) < 0)
			return error_wrap(err, "linux.devices");
		if (streq(type, "p"))
			add_device(mounts, path, S_IFIFO | mode, 0, device.value);
		else if (!streq(type, "b") && guest_has(number))
			add_device(mounts, path, S_IFCHR | mode, number, device.value);
		else if (!privileged)
			return error_set(err, EPERM,
					 "linux.devices: %s is refused: host devices are never "
					 "passed to a guest",
					 path);
	}
	for (size_t i = 0; privileged && i < ARRAY_LEN(own_devices); i++)
		add_device(mounts, own_devices[i].path, S_IFCHR | DEFFILEMODE,
			   makedev(own_devices[i].major, own_devices[i].minor), NULL);
	return 0;
}

int bundle_read_mounts(const struct bundle *bundle, json_object *guest, struct error *err)
{
	json_object *linux_part = json_get(bundle->config, "linux");
	json_object *listed = json_get(bundle->config, "mounts");
	json_object *mounts = json_set_array(guest, "mounts"),
		    *masked = json_set_array(guest, "masked");
	bool has_dev = false;

	JSON_FOREACH(path, json_get(linux_part, "maskedPaths"))
		json_object_array_add(masked, json_object_get(path.value));
	/* No device can be made on a live root. */
	JSON_FOREACH(mount, listed)
		has_dev |= streq(json_get_string(mount.value, "destination", ""), "/dev");
	if (!has_dev)
		add(mounts, "/dev", "tmpfs", "tmpfs", "nosuid,mode=755");

	JSON_FOREACH(mount, listed)
		if (read_mount(bundle, mount.value, guest, err) < 0)
			return -err->code;
	return read_devices(linux_part, mounts, err);
}
