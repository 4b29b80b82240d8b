/*
 * The arithmetic of every decision: containment of paths, ceilings and expiry. It allocates
 * nothing and calls no library, and is proved against statement.h. It trusts its strings to end in
 * a NUL.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Bytes in a path, with its NUL. A longer path is not normal, and equals nothing. */
#define CORE_PATH_MAX 4096

/* Absolute, with no empty, "." or ".." part. The functions below expect such paths. */
bool core_path_is_normal(const char *path);
bool core_path_equal(const char *a, const char *b);
/* Whether `path` is `root` or lies beneath it. */
bool core_path_within(const char *path, const char *root);

/* Zero is unlimited, as an amount and as a limit. */
bool core_within_limit(uint64_t amount, uint64_t limit);
/* An expiry of zero is never. A grant is gone at the very millisecond of its expiry. */
bool core_is_live(int64_t expires_at_ms, int64_t now_ms);
/* The earlier of an expiry and the end of a lifetime that starts now. */
int64_t core_expiry(int64_t expires_at_ms, uint64_t lifetime_ms, int64_t now_ms);

/* Each level includes those before it. */
enum core_level {
	CORE_NONE,
	CORE_READ,
	CORE_WRITE,
};

/* The most that may be granted at and beneath a path. */
struct core_rule {
	char *path;
	enum core_level level;
};

/* These three return a rule's index, or `count` if there is none. */

/* The innermost rule that holds `path`. */
size_t core_rule_nearest(const struct core_rule *rules, size_t count, const char *path);
/* The first rule that holds `path` and gives less than `level`. */
size_t core_rule_above(const struct core_rule *rules, size_t count, const char *path,
		       enum core_level level);
/* The first rule that `path` holds and that gives less than `level`. */
size_t core_rule_beneath(const struct core_rule *rules, size_t count, const char *path,
			 enum core_level level);
