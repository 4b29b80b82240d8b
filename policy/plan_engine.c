/* What an engine supplies to its container. */
#include <linux/mount.h>

#include "common/mount_options.h"
#include "policy/grant.h"
#include "policy/plan.h"

bool plan_has_live_root(const struct plan *plan)
{
	return plan->engine.id && !plan->engine.terms.verified;
}

bool plan_is_bind(const struct plan_mount *mount)
{
	return streq(mount->type, "bind");
}

bool plan_is_writable_bind(const struct plan_mount *mount)
{
	autobuf struct buf unknown = { 0 };

	return plan_is_bind(mount) &&
	       !(mount_options_split(mount->options, &unknown).flags & MS_RDONLY);
}

static void add_engine_mount(struct launch_policy *mounts, const char *source, const char *target,
			     bool writable)
{
	mounts->grants[mounts->grant_count++] =
		(struct grant){ GRANT_MOUNT, xstrdup(source), xstrdup(target), writable };
}

struct launch_policy plan_engine_mounts(const struct plan *plan)
{
	const struct plan_guest *guest = &plan->guest;
	struct launch_policy mounts = { .grant_capacity = guest->mount_count + 1 };

	mounts.grants = xcalloc(mounts.grant_capacity, sizeof *mounts.grants);
	if (plan_has_live_root(plan))
		add_engine_mount(&mounts, plan->engine.root, "/", !guest->read_only_root);
	for (const struct plan_mount *mount = guest->mounts;
	     mount < guest->mounts + guest->mount_count; mount++) {
		if (plan_is_bind(mount))
			add_engine_mount(&mounts, mount->source, mount->target,
					 plan_is_writable_bind(mount));
	}
	return mounts;
}

json_object *plan_engine_summary(const struct plan *plan)
{
	if (!plan->engine.id)
		return NULL;

	autolaunch struct launch_policy mounts = plan_engine_mounts(plan);
	json_object *summary = engine_terms_to_json(&plan->engine.terms);
	json_object *list = json_set_array(summary, "mounts");

	for (size_t i = 0; i < mounts.grant_count; i++)
		json_object_array_add(list, grant_to_json(&mounts.grants[i]));
	return summary;
}
