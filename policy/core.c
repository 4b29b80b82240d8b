#include "policy/core.h"

#include "policy/statement.h"

/*@ assigns \nothing; ensures \result <==> ends_part(c); */
static bool is_end(char c)
{
	return c == '\0' || c == '/';
}

/*@ assigns \nothing; ensures \result <==> void_part(part); */
static bool is_void(const char *part)
{
	return is_end(part[0]) ||
	       (part[0] == '.' && (is_end(part[1]) || (part[1] == '.' && is_end(part[2]))));
}

/*@ assigns \nothing; ensures \result ==> normal(path); */
bool core_path_is_normal(const char *path)
{
	if (path[0] != '/')
		return false;
	if (path[1] == '\0')
		return true;
	/*@ loop invariant \forall integer k; 0 <= k < i ==> path[k] != 0;
	    loop invariant \forall integer k;
		0 <= k < i && path[k] == '/' ==> !void_part(path + k + 1);
	    loop assigns i; */
	for (size_t i = 0; i < CORE_PATH_MAX; i++) {
		if (path[i] == '\0')
			return true;
		if (path[i] == '/' && is_void(path + i + 1))
			return false;
	}
	return false;
}

/* How many bytes two paths share at their start; always less than CORE_PATH_MAX. */
/*@ assigns \nothing;
    ensures agree(a, b, \result);
    ensures \forall integer n; agree(a, b, n) ==> n <= \result; */
static size_t shared_length(const char *a, const char *b)
{
	size_t i = 0;

	/*@ loop invariant agree(a, b, i); loop assigns i; */
	while (i < CORE_PATH_MAX - 1 && a[i] != '\0' && a[i] == b[i])
		i++;
	return i;
}

/*@ assigns \nothing; ensures \result <==> same(a, b); */
bool core_path_equal(const char *a, const char *b)
{
	size_t shared = shared_length(a, b);

	return a[shared] == '\0' && b[shared] == '\0';
}

/*@ assigns \nothing; ensures \result <==> within(path, root); */
bool core_path_within(const char *path, const char *root)
{
	size_t shared = shared_length(path, root);

	if (shared == 0 || root[shared] != '\0')
		return false;
	/* Only "/" is one byte long, and it alone ends in a slash. */
	return shared == 1 || is_end(path[shared]);
}

/*@ assigns \nothing; ensures \result <==> at_most(amount, limit); */
bool core_within_limit(uint64_t amount, uint64_t limit)
{
	return limit == 0 || (amount != 0 && amount <= limit);
}

/*@ assigns \nothing; ensures \result <==> expires_at_ms == 0 || now_ms < expires_at_ms; */
bool core_is_live(int64_t expires_at_ms, int64_t now_ms)
{
	return expires_at_ms == 0 || now_ms < expires_at_ms;
}

/*@ assigns \nothing;
    ensures never_later: expires_at_ms != 0 ==> \result != 0 && \result <= expires_at_ms;
    ensures ends: lifetime_ms != 0 ==> \result != 0 && \result <= \max(now_ms, 0) + lifetime_ms; */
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

/*@ assigns \nothing;
    ensures \result == count || (\result < count && within(path, rules[\result].path)); */
size_t core_rule_nearest(const struct core_rule *rules, size_t count, const char *path)
{
	size_t nearest = count;

	/*@ loop invariant nearest == count ||
		(nearest < count && within(path, rules[nearest].path));
	    loop assigns i, nearest; */
	for (size_t i = 0; i < count; i++)
		if (core_path_within(path, rules[i].path) &&
		    (nearest == count || core_path_within(rules[i].path, rules[nearest].path)))
			nearest = i;
	return nearest;
}

/*@ assigns \nothing;
    ensures \result == count ==> \forall integer k;
	0 <= k < count && rules[k].level < level ==> !within(path, rules[k].path); */
size_t core_rule_above(const struct core_rule *rules, size_t count, const char *path,
		       enum core_level level)
{
	/*@ loop invariant \forall integer k;
		0 <= k < i && rules[k].level < level ==> !within(path, rules[k].path);
	    loop assigns i; */
	for (size_t i = 0; i < count; i++)
		if (rules[i].level < level && core_path_within(path, rules[i].path))
			return i;
	return count;
}

/*@ assigns \nothing;
    ensures \result == count ==> \forall integer k;
	0 <= k < count && rules[k].level < level ==> !within(rules[k].path, path); */
size_t core_rule_beneath(const struct core_rule *rules, size_t count, const char *path,
			 enum core_level level)
{
	/*@ loop invariant \forall integer k;
		0 <= k < i && rules[k].level < level ==> !within(rules[k].path, path);
	    loop assigns i; */
	for (size_t i = 0; i < count; i++)
		if (rules[i].level < level && core_path_within(rules[i].path, path))
			return i;
	return count;
}
