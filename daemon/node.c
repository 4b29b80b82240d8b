#include "daemon/node.h"

#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "common/strv.h"
#include "daemon/daemon.h"

/* Above the loader's own limit, whose error says more. */
#define FILE_LIMIT (16 * MIB)

static char *resolve(const char *path)
{
	return realpath(path, NULL);
}

static char *resolve_or_keep(const char *path)
{
	return path && path[0] == '/' ? resolve(path) ?: xstrdup(path) : NULL;
}

static char **own_paths(void)
{
	autofree char *helpers = home_installed("lib/sandboxd");
	autofree char *daemon = home_installed("bin/sandboxd");
	const char *paths[] = { sandboxd.home.state, sandboxd.home.config, sandboxd.home.run,
				helpers, daemon };
	char **own = NULL;

	for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
		autofree char *resolved = resolve_or_keep(paths[i]);

		if (resolved && !strv_contains(own, resolved))
			strv_add(&own, resolved);
	}
	return own;
}

int node_load(struct node_policy **node, struct error *err)
{
	autofree char *file = xasprintf("%s/node-policy.json", sandboxd.home.config);
	autofree char *home = resolve_or_keep(getenv("HOME"));
	autofree char *temporary = resolve_or_keep(getenv("TMPDIR")) ?: resolve_or_keep("/tmp");
	autostrv char **own = own_paths();
	autobuf struct buf text = { 0 };
	const struct node_facts facts = {
		.file = file,
		.home = home,
		.temporary = temporary,
		.own_paths = own,
		.memory = (uint64_t)get_phys_pages() * getpagesize(),
		.cpus = get_nprocs(),
	};
	int found = file_read(AT_FDCWD, file, FILE_LIMIT, &text, err);
	struct stat link;

	/* A link that leads nowhere is a policy that we cannot read, not the lack of one. */
	if (found < 0 && (found != -ENOENT || lstat(file, &link) == 0))
		return found;
	if (node_policy_from_text(found < 0 ? NULL : buf_text(&text), text.length, &facts, node,
				  err) < 0)
		return error_wrap(err, "%s", file);
	node_policy_resolve(*node, resolve);
	return 0;
}

int node_resolve_source(char **path, bool allow_file, struct error *err)
{
	autofree char *resolved = resolve(*path);
	struct stat status;

	if (!resolved || stat(resolved, &status) < 0)
		return error_sys(err, "cannot use %s", *path);
	if (!S_ISDIR(status.st_mode) && !(allow_file && S_ISREG(status.st_mode))) {
		error_set(err, allow_file ? EPERM : ENOTDIR, "cannot use %s: it is not a folder%s",
			  *path, allow_file ? " or a regular file" : "");
		return error_hint(err, "%s",
				  allow_file ? "sockets, devices and FIFOs are never granted" : "");
	}
	free(*path);
	*path = take(resolved);
	return 0;
}

int node_admit(struct launch_policy *launch, struct error *err)
{
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0 ||
	    (launch->workspace && node_resolve_source(&launch->workspace, false, err) < 0))
		return -err->code;
	for (size_t i = 0; i < launch->grant_count; i++)
		if (node_resolve_source(&launch->grants[i].source, true, err) < 0)
			return -err->code;
	node_policy_fill_defaults(node, &launch->ceilings);
	return policy_admit(node, launch, err);
}
