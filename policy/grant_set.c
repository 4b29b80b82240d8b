#include "common/buf.h"
#include "policy/core.h"
#include "policy/grant_form.h"
#include "policy/grant_index.h"
#include "policy/statement.h"

#define MAX_LISTED 8

void grant_set_free(struct grant_set *set)
{
	for (size_t i = 0; i < set->count; i++)
		grant_free(&set->grants[i]);
	free(set->grants);
	grant_index_free(&set->index);
	*set = (struct grant_set){ 0 };
}

struct lookup {
	const struct grant_set *set;
	const struct grant *match;
	struct grant *found;
	size_t count;
};

static bool try_match(void *context, size_t index)
{
	struct lookup *lookup = context;
	struct grant *grant = &lookup->set->grants[index];

	if (!grant_matches(grant, lookup->match))
		return false;
	lookup->found = grant;
	/* Only a port with no host port can match several, and one that has none yet is exact. */
	bool exact = grant->host_port == lookup->match->host_port;
	lookup->count = exact ? 1 : lookup->count + 1;
	return exact;
}

static struct lookup look_up(const struct grant_set *set, const struct grant *match)
{
	struct lookup lookup = { set, match };
	const struct grant_query query = { grant_index_shelf(match->kind), .port = match->port,
					   .text = match->name };

	grant_index_search(set, &query, try_match, &lookup);
	return lookup;
}

struct grant *grant_set_match(const struct grant_set *set, const struct grant *match)
{
	return look_up(set, match).found;
}

struct grant *grant_set_find(const struct grant_set *set, uint64_t key)
{
	for (size_t i = 0; i < set->count; i++)
		if (set->grants[i].key == key)
			return &set->grants[i];
	return NULL;
}

static struct grant *find_replaced(const struct grant_set *set, const struct grant *grant)
{
	bool renewable = grant->kind == GRANT_ALLOW || grant->kind == GRANT_SECRET;

	return renewable ? grant_set_match(set, grant) : NULL;
}

static int check_target(const struct grant_set *set, char *target, struct error *err)
{
	const struct grant *holder =
		grant_set_match(set, &(struct grant){ .kind = GRANT_MOUNT, .target = target });

	if (!holder)
		return 0;
	error_set(err, EEXIST, "%s is already mounted at %s", holder->source, target);
	return error_hint(err, "revoke that grant first, or choose another target");
}

int grant_set_check(const struct grant_set *set, const struct grant *grant, struct error *err)
{
	if ((grant->kind == GRANT_MOUNT && check_target(set, grant->target, err) < 0) ||
	    (grant->kind == GRANT_SECRET &&
	     grant_check_secret(set->grants, set->count, grant, err) < 0) ||
	    (grant->kind == GRANT_PUBLISH &&
	     grant_check_publish(set->grants, set->count, grant, err) < 0))
		return -err->code;
	return find_replaced(set, grant)
		       ? 0
		       : grant_check_room(set->grants, set->count, grant->kind, err);
}

static void take_out(struct grant_set *set, size_t index, struct grant *removed)
{
	*removed = set->grants[index];
	cover_remove(set, index);
	grant_index_note_removal(set);
}

int grant_set_add(struct grant_set *set, const struct grant *grant, int64_t now_ms,
		  struct error *err)
{
	autogrant struct grant old = { 0 };
	struct grant fresh = *grant;

	if (grant_set_check(set, grant, err) < 0)
		return -err->code;

	const struct grant *replaced = find_replaced(set, grant);
	if (replaced)
		take_out(set, replaced - set->grants, &old);
	fresh.serial = ++set->last_serial;
	fresh.key = old.key ?: fresh.serial;
	grant_activate(&fresh, now_ms);
	grant_append(&set->grants, &set->count, &set->capacity, &fresh);
	grant_index_add(set);
	return 0;
}

static int list_held(const struct grant_set *set, enum grant_kind kind, struct error *err)
{
	autobuf struct buf held = { 0 };
	size_t count = 0;

	for (size_t i = 0; i < set->count; i++) {
		if (set->grants[i].kind != kind || ++count > MAX_LISTED)
			continue;

		autofree char *flags = grant_to_flags(&set->grants[i]);
		buf_printf(&held, "%s%s", count > 1 ? ", " : "", flags);
	}
	if (count > MAX_LISTED)
		buf_printf(&held, " and %zu more", count - MAX_LISTED);
	return error_hint(err, "the sandbox holds %s",
			  count ? buf_text(&held) : "no grants of that kind");
}

int grant_set_revoke(struct grant_set *set, const struct grant *match, struct grant *removed,
		     struct error *err)
{
	struct lookup lookup = { 0 };

	if (match->key)
		lookup.found = grant_set_find(set, match->key);
	else
		lookup = look_up(set, match);
	if (lookup.found && lookup.count <= 1) {
		take_out(set, lookup.found - set->grants, removed);
		return 0;
	}

	autofree char *wanted = grant_to_flags(match);
	if (lookup.found)
		error_set(err, EINVAL, "several grants match %s", wanted);
	else
		error_set(err, ENOENT, "no grant matches %s", wanted);
	return list_held(set, match->kind, err);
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
