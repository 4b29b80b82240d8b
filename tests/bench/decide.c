/* Times one decision among the most allow grants that a sandbox holds, beside a linear scan. */
#include <stdio.h>
#include <time.h>

#include "common/buf.h"
#include "policy/decide.h"

#define TARGET_NS 10000
#define ROUNDS 200000
#define SCAN_ROUNDS 200

/* Each "#" in a text stands for the rule's number, as a word or as two bytes of an address. */
static const struct shape {
	const char *title, *grant, *host, *path;
	bool dotted, by_port;
} shapes[] = {
	{ "names", "h#.example.com", "h#.example.com" },
	{ "wildcards", "*.h#.example.com", "a.b.h#.example.com" },
	{ "ranges", "11.#.0/24", "11.#.9", .dotted = true },
	{ "ports of one host", "example.com:#", "example.com", .by_port = true },
	{ "rules of one host", "GET https://example.com/r/#/*", "example.com", "/r/#/a/b" },
};

static double cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static char *fill(const struct shape *shape, const char *text, int number)
{
	const char *mark = text ? strchr(text, '#') : NULL;

	if (!mark)
		return xstrdup(text);
	if (shape->dotted)
		return xasprintf("%.*s%d.%d%s", (int)(mark - text), text, number / 256,
				 number % 256, mark + 1);
	return xasprintf("%.*s%d%s", (int)(mark - text), text, number, mark + 1);
}

static int load(const struct shape *shape, struct grant_set *set, struct error *err)
{
	autolaunch struct launch_policy launch = { 0 };
	autobuf struct buf file = { 0 };

	buf_add_text(&file, "{allow: [");
	for (int i = 1; i <= LAUNCH_MAX_ALLOWS; i++) {
		autofree char *text = fill(shape, shape->grant, i);

		buf_printf(&file, "'%s',\n", text);
	}
	buf_add_text(&file, "]}");
	if (launch_policy_from_text(file.data, file.length, NULL, &launch, err) < 0)
		return -err->code;
	for (size_t i = 0; i < launch.grant_count; i++)
		if (grant_set_add(set, &launch.grants[i], 0, err) < 0)
			return -err->code;
	return 0;
}

/* The mean over accesses that are all allowed, or all denied; negative if an answer is wrong. */
static double measure(const struct shape *shape, const struct grant_set *set, bool allowed,
		      int rounds)
{
	autofree struct access *accesses = xcalloc(LAUNCH_MAX_ALLOWS, sizeof *accesses);
	int right = 0;

	for (int i = 0; i < LAUNCH_MAX_ALLOWS; i++) {
		int number = 1 + i * 7919 % LAUNCH_MAX_ALLOWS + (allowed ? 0 : LAUNCH_MAX_ALLOWS);

		accesses[i] = (struct access){ GRANT_ALLOW,
					       .host = fill(shape, shape->host, number),
					       .port = shape->by_port ? number : 443,
					       .tls = true,
					       .method = shape->path ? "GET" : NULL,
					       .path = fill(shape, shape->path, number) };
	}

	double start = cpu_ns();
	for (int i = 0; i < rounds; i++)
		right += policy_decide(set, &accesses[i % LAUNCH_MAX_ALLOWS], 0).allowed == allowed;
	double mean = (cpu_ns() - start) / rounds;

	for (int i = 0; i < LAUNCH_MAX_ALLOWS; i++) {
		free((char *)accesses[i].host);
		free((char *)accesses[i].path);
	}
	return right == rounds ? mean : -1;
}

int main(void)
{
	bool met = true;

	printf("%-18s %8s %11s %10s %16s %15s\n", "10,000 of", "load ms", "allowed ns", "denied ns",
	       "scan allowed ns", "scan denied ns");
	for (size_t i = 0; i < ARRAY_LEN(shapes); i++) {
		CLEANUP(grant_set_free) struct grant_set set = { 0 };
		const struct shape *shape = &shapes[i];
		double start = cpu_ns();
		struct error err;

		if (load(shape, &set, &err) < 0) {
			error_print(&err);
			return 1;
		}

		double load_ms = (cpu_ns() - start) / 1e6;
		const struct grant_set scan = { set.grants, set.count };
		double hit = measure(shape, &set, true, ROUNDS),
		       miss = measure(shape, &set, false, ROUNDS);
		printf("%-18s %8.0f %11.0f %10.0f %16.0f %15.0f\n", shape->title, load_ms, hit,
		       miss, measure(shape, &scan, true, SCAN_ROUNDS),
		       measure(shape, &scan, false, SCAN_ROUNDS));
		met &= MIN(hit, miss) >= 0 && MAX(hit, miss) < TARGET_NS;
	}
	return !met;
}
