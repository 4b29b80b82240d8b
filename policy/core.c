#include "policy/core.h"

bool core_path_is_normal(const char *path)
{
	size_t part = 0, dots = 0;

	if (path[0] != '/')
		return false;
	if (path[1] == '\0')
		return true;
	for (size_t i = 1; i < CORE_PATH_MAX; i++) {
		if (path[i] != '/' && path[i] != '\0') {
			part++;
			dots += path[i] == '.' ? 1 : 0;
			continue;
		}
		if (part == dots && part <= 2)
			return false;
		if (path[i] == '\0')
			return true;
		part = 0;
		dots = 0;
	}
	return false;
}

/* How many bytes two paths share at their start; always less than CORE_PATH_MAX. */
static size_t shared_length(const char *a, const char *b)
{
	size_t i = 0;

	while (i < CORE_PATH_MAX - 1 && a[i] != '\0' && a[i] == b[i])
		i++;
	return i;
}

bool core_path_equal(const char *a, const char *b)
{
	size_t shared = shared_length(a, b);

	return a[shared] == '\0' && b[shared] == '\0';
}

bool core_path_within(const char *path, const char *root)
{
	size_t shared = shared_length(path, root);

	if (shared == 0 || root[shared] != '\0')
		return false;
	/* Only "/" is one byte long, and it alone ends in a slash. */
	return shared == 1 || path[shared] == '\0' || path[shared] == '/';
}

bool core_within_limit(uint64_t amount, uint64_t limit)
{
	return limit == 0 || (amount != 0 && amount <= limit);
}

bool core_is_live(int64_t expires_at_ms, int64_t now_ms)
{
	return expires_at_ms == 0 || now_ms < expires_at_ms;
}

int64_t core_expiry(int64_t expires_at_ms, uint64_t lifetime_ms, int64_t now_ms)
{
	if (lifetime_ms == 0)
		return expires_at_ms;

	/* A clock before 1970 must not yield the zero that means "never". */
	int64_t start = now_ms > 0 ? now_ms : 0;
	int64_t end = INT64_MAX;

	if (lifetime_ms < (uint64_t)(INT64_MAX - start))
		end = start + (int64_t)lifetime_ms;
	return expires_at_ms != 0 && expires_at_ms < end ? expires_at_ms : end;
}

size_t core_rule_nearest(const struct core_rule *rules, size_t count, const char *path)
{
	size_t nearest = count;

	for (size_t i = 0; i < count; i++)
		if (core_path_within(path, rules[i].path) &&
		    (nearest == count || core_path_within(rules[i].path, rules[nearest].path)))
			nearest = i;
	return nearest;
}

size_t core_rule_above(const struct core_rule *rules, size_t count, const char *path,
		       enum core_level level)
{
	for (size_t i = 0; i < count; i++)
		if (rules[i].level < level && core_path_within(path, rules[i].path))
			return i;
	return count;
}

size_t core_rule_beneath(const struct core_rule *rules, size_t count, const char *path,
			 enum core_level level)
{
	for (size_t i = 0; i < count; i++)
		if (rules[i].level < level && core_path_within(rules[i].path, path))
			return i;
	return count;
}
