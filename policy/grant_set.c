#include "common/buf.h"
#include "policy/core.h"
#include "policy/grant.h"

void grant_set_free(struct grant_set *set)
{
	for (size_t i = 0; i < set->count; i++)
		grant_free(&set->grants[i]);
	free(set->grants);
	*set = (struct grant_set){ 0 };
}

static size_t find(const struct grant_set *set, const struct grant *match)
{
	size_t index = 0;

	while (index < set->count && !grant_matches(&set->grants[index], match))
		index++;
	return index;
}

int grant_set_add(struct grant_set *set, const struct grant *grant, int64_t now_ms,
		  struct error *err)
{
	size_t holder = find(set, &(struct grant){ .kind = grant->kind, .target = grant->target });

	if (holder < set->count) {
		error_set(err, EEXIST, "%s is already mounted at %s", set->grants[holder].source,
			  grant->target);
		return error_hint(err, "revoke that grant first, or choose another target");
	}
	if (set->count >= LAUNCH_MAX_GRANTS) {
		error_set(err, E2BIG, "a sandbox holds at most %d grants", LAUNCH_MAX_GRANTS);
		return error_hint(err, "revoke one first");
	}
	set->grants = xreallocarray(set->grants, set->count + 1, sizeof *set->grants);
	set->grants[set->count] = grant_copy(grant);
	grant_activate(&set->grants[set->count++], now_ms);
	return 0;
}

static void take_out(struct grant_set *set, size_t index, struct grant *removed)
{
	*removed = set->grants[index];
	set->count--;
	memmove(&set->grants[index], &set->grants[index + 1],
		(set->count - index) * sizeof *set->grants);
}

int grant_set_revoke(struct grant_set *set, const struct grant *match, struct grant *removed,
		     struct error *err)
{
	size_t index = find(set, match);

	if (index < set->count) {
		take_out(set, index, removed);
		return 0;
	}

	autofree char *wanted = grant_to_flags(match);
	autobuf struct buf held = { 0 };

	for (size_t i = 0; i < set->count; i++) {
		autofree char *flags = grant_to_flags(&set->grants[i]);

		buf_printf(&held, "%s%s", i ? ", " : "", flags);
	}
	error_set(err, ENOENT, "no grant matches %s", wanted);
	return error_hint(err, "the sandbox holds %s", set->count ? buf_text(&held) : "no grants");
}

bool grant_set_take_expired(struct grant_set *set, int64_t now_ms, struct grant *removed)
{
	for (size_t i = 0; i < set->count; i++) {
		if (!core_is_live(set->grants[i].expires_at_ms, now_ms)) {
			take_out(set, i, removed);
			return true;
		}
	}
	return false;
}

int64_t grant_set_next_expiry(const struct grant_set *set)
{
	int64_t next = 0;

	for (size_t i = 0; i < set->count; i++) {
		int64_t expiry = set->grants[i].expires_at_ms;

		if (expiry != 0 && (next == 0 || expiry < next))
			next = expiry;
	}
	return next;
}
