#include "daemon/node.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>

#include "common/strv.h"
#include "daemon/daemon.h"

/* Above the loader's own limit, whose error says more. */
#define FILE_LIMIT (16 * MIB)

char *node_resolve(const char *path)
{
	return realpath(path, NULL);
}

static char *resolve_or_keep(const char *path)
{
	return path && path[0] == '/' ? node_resolve(path) ?: xstrdup(path) : NULL;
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

struct host {
	char *file, *home, *temporary;
	char **own;
	struct node_facts facts;
};

static uint64_t size_of_filesystem(const char *path)
{
	struct statvfs status;

	return statvfs(path, &status) < 0 ? 0 : status.f_blocks * status.f_frsize;
}

static uint64_t most_open_files(void)
{
	autobuf struct buf text = { 0 };
	struct error err;

	file_read(AT_FDCWD, "/proc/sys/fs/file-max", KIB, &text, &err);
	return strtoull(buf_text(&text), NULL, 10);
}

static void learn_host(struct host *host)
{
	host->file = xasprintf("%s/node-policy.json", sandboxd.home.config);
	host->home = resolve_or_keep(getenv("HOME"));
	host->temporary = resolve_or_keep(getenv("TMPDIR")) ?: resolve_or_keep("/tmp");
	host->own = own_paths();
	host->facts = (struct node_facts){
		.file = host->file,
		.home = host->home,
		.temporary = host->temporary,
		.own_paths = host->own,
		.memory = (uint64_t)get_phys_pages() * getpagesize(),
		.cpus = get_nprocs(),
		.disk = size_of_filesystem(sandboxd.sandboxes),
		.descriptors = most_open_files(),
	};
}

static void forget_host(struct host *host)
{
	free(host->file);
	free(host->home);
	free(host->temporary);
	strv_free(&host->own);
}

int node_load(struct node_policy **node, struct error *err)
{
	CLEANUP(forget_host) struct host host;
	autobuf struct buf text = { 0 };
	struct stat link;

	learn_host(&host);
	int found = file_read(AT_FDCWD, host.file, FILE_LIMIT, &text, err);
	/* A link that leads nowhere is a policy that we cannot read, not the lack of one. */
	if (found < 0 && (found != -ENOENT || lstat(host.file, &link) == 0))
		return found;
	const char *bytes = found < 0 ? NULL : buf_text(&text);
	if (node_policy_from_text(bytes, text.length, &host.facts, node, err) < 0)
		return error_wrap(err, "%s", host.file);
	node_policy_resolve(*node, node_resolve);
	return 0;
}

int node_load_checkpoints(struct node_checkpoints *limits, struct error *err)
{
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0)
		return -err->code;
	*limits = *node_policy_checkpoints(node);
	return 0;
}

int node_load_start(struct node_start *start, struct error *err)
{
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0)
		return -err->code;
	*start = *node_policy_start(node);
	return 0;
}

int node_check_file(const struct policy_check_request *request, json_object **out,
		    struct error *err)
{
	CLEANUP(forget_host) struct host host;
	autonode struct node_policy *node = NULL;

	learn_host(&host);
	/* The node's own file may be the one that is broken, and is being checked. */
	node_load(&node, err);

	struct policy_check_request whole = *request;
	whole.facts = &host.facts;
	whole.node = node;
	whole.resolve = node_resolve;
	return policy_check(&whole, out, err);
}

static int resolve_source(char **path, bool allow_file, struct error *err)
{
	autofree char *resolved = node_resolve(*path);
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

static int resolve_grant(struct grant *grant, struct error *err)
{
	return grant->kind == GRANT_MOUNT ? resolve_source(&grant->source, true, err) : 0;
}

int node_admit_grant(struct grant *grant, struct error *err)
{
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0 || resolve_grant(grant, err) < 0)
		return -err->code;
	return policy_admit_grant(node, grant, err);
}

int node_admit_image(const char *digest, struct error *err)
{
	autonode struct node_policy *node = NULL;

	return node_load(&node, err) < 0 ? -err->code : policy_admit_image(node, digest, err);
}

/* The paths are judged as they are spelled: the broker that opens one follows no link. */
int node_admit_engine(struct plan *plan, struct error *err)
{
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0)
		return -err->code;
	node_policy_narrow(node, &plan->engine.terms);
	plan->sealed |= plan->engine.terms.sealed;
	/* Mount points are made in a live root, even in one that the guest may only read. */
	if (policy_admit_engine_path(node, plan->engine.root, plan_has_live_root(plan), err) < 0 ||
	    (plan_has_live_root(plan) && policy_admit_image(node, NULL, err) < 0))
		return error_wrap(err, "the container's root");

	autolaunch struct launch_policy mounts = plan_engine_mounts(plan);
	for (const struct grant *mount = mounts.grants; mount < mounts.grants + mounts.grant_count;
	     mount++)
		if (policy_admit_engine_path(node, mount->source, mount->writable, err) < 0)
			return -err->code;
	return 0;
}

int node_admit_write(const char *folder, struct error *err)
{
	autonode struct node_policy *node = NULL;
	autofree char *resolved = xstrdup(folder);

	if (node_load(&node, err) < 0 || resolve_source(&resolved, false, err) < 0)
		return -err->code;
	if (!streq(resolved, folder))
		return error_set(err, EPERM, "%s now leads somewhere else: to %s", folder,
				 resolved);
	return policy_admit_path(node, folder, true, err);
}

int node_admit(struct launch_policy *launch, bool engine, json_object **network, struct error *err)
{
	autonode struct node_policy *node = NULL;

	if (node_load(&node, err) < 0 ||
	    (launch->workspace && resolve_source(&launch->workspace, false, err) < 0))
		return -err->code;
	for (size_t i = 0; i < launch->grant_count; i++)
		if (resolve_grant(&launch->grants[i], err) < 0)
			return -err->code;
	*network = node_network_to_json(node_policy_network(node));
	(engine ? node_policy_fill_engine_defaults : node_policy_fill_defaults)(node,
										&launch->ceilings);
	return policy_admit(node, launch, err);
}
