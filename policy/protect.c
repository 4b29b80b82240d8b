/*
 * The places that ship protected. People keep projects in top-level folders of their own, so this
 * lists what belongs to the system, and everything else is ordinary.
 */
#include "policy/rules.h"

static const struct system_folder {
	const char *path;
	bool hosts_users; /* a home or the temporary folder may lie inside it */
} system_folders[] = {
	{ "/bin" },     { "/boot" },       { "/dev", true },
	{ "/efi" },     { "/etc" },        { "/gnu" },
	{ "/lib" },     { "/lib32" },      { "/lib64" },
	{ "/libx32" },  { "/lost+found" }, { "/nix" },
	{ "/opt/bin" }, { "/opt/cni" },    { "/opt/containerd" },
	{ "/ostree" },  { "/proc" },       { "/run", true },
	{ "/sbin" },    { "/snap" },       { "/sys" },
	{ "/sysroot" }, { "/usr" },        { "/var", true },
};

/* Ordinary, though inside a system folder. On some systems /home, /media, /mnt and /srv lead here.
 */
static const char *const ordinary_folders[] = {
	"/var/tmp", "/run/media", "/var/home", "/var/mnt", "/var/srv", "/var/roothome",
};

static const char *const root_homes[] = { "/root", "/var/roothome" };
static const char *const home_parents[] = { "/home", "/var/home" };

/* Besides hidden entries: ~/bin is on PATH at login, and ~/snap holds programs' settings. */
static const char *const private_entries[] = { "/bin", "/snap" };

static const struct protection whole_home = { "home", "a whole home folder" };

/* Whether `path` is in `folder`, and that is deeper than the first `length` bytes of `path`. */
static bool in_deeper(const char *path, const char *folder, size_t length)
{
	return folder && core_path_within(path, folder) && strlen(folder) > length;
}

static struct protection in_system(const struct node_policy *node, const char *path)
{
	for (size_t i = 0; i < ARRAY_LEN(system_folders); i++) {
		const struct system_folder *folder = &system_folders[i];
		size_t length = strlen(folder->path);
		bool ordinary = folder->hosts_users && (in_deeper(path, node->home, length) ||
							in_deeper(path, node->temporary, length));

		for (size_t j = 0; j < ARRAY_LEN(ordinary_folders); j++)
			ordinary |= core_path_within(path, ordinary_folders[j]);
		if (core_path_within(path, folder->path) && !ordinary)
			return (struct protection){ "system", "a system folder", length };
	}
	return (struct protection){ 0 };
}

/*
 * The first `length` bytes of `path` are a home. Every hidden entry in it counts as private, since
 * each new tool brings one more for its tokens or its start-up code.
 */
static struct protection in_home(const struct node_policy *node, const char *path, size_t length)
{
	const char *entry = path + length;

	if (!*entry)
		return whole_home;

	bool guarded = entry[1] == '.';
	for (size_t i = 0; i < ARRAY_LEN(private_entries); i++)
		guarded |= core_path_within(entry, private_entries[i]);
	if (!guarded || in_deeper(path, node->temporary, length))
		return (struct protection){ 0 };
	return (struct protection){ "credentials", "a place for credentials or start-up files",
				    length + 1 + strcspn(entry + 1, "/") };
}

/* Homes can nest, so each is tried. What nothing opens is the strictest, then the deepest. */
static void keep_stricter(struct protection *kept, struct protection other)
{
	if (other.rule && (!kept->rule || !core_within_limit(other.length, kept->length)))
		*kept = other;
}

static struct protection against_home(const struct node_policy *node, const char *path,
				      const char *home)
{
	if (home && core_path_within(path, home))
		return in_home(node, path, strlen(home));
	if (home && core_path_within(home, path))
		return (struct protection){ "home", "a folder that holds a home folder" };
	return (struct protection){ 0 };
}

static struct protection against_homes_in(const struct node_policy *node, const char *path,
					  const char *parent)
{
	size_t start = strlen(parent) + 1;

	if (core_path_within(parent, path))
		return (struct protection){ "home", "a folder that holds home folders" };
	if (core_path_within(path, parent))
		return in_home(node, path, start + strcspn(path + start, "/"));
	return (struct protection){ 0 };
}

struct protection protect_find(const struct node_policy *node, const char *path)
{
	for (size_t i = 0; i < ARRAY_LEN(system_folders); i++)
		if (core_path_within(system_folders[i].path, path) &&
		    !streq(system_folders[i].path, path))
			return (struct protection){ "system",
						    "a folder that holds system folders" };

	struct protection found = in_system(node, path);

	keep_stricter(&found, against_home(node, path, node->home));
	for (size_t i = 0; i < ARRAY_LEN(root_homes); i++)
		keep_stricter(&found, against_home(node, path, root_homes[i]));
	for (size_t i = 0; i < ARRAY_LEN(home_parents); i++)
		keep_stricter(&found, against_homes_in(node, path, home_parents[i]));
	return found;
}
