#include "common/filter.h"

#ifdef __SANITIZE_ADDRESS__
/* What the sanitizers' runtime calls, so that instrumented programs run under the same filters. */
static const struct filter_rule instrumentation[] = {
	{ "mmap" },          { "munmap" },
	{ "mprotect" },      { "madvise" },
	{ "sigaltstack" },   { "gettid" },
	{ "getpid" },        { "futex" },
	{ "sched_yield" },   { "rt_sigprocmask" },
	{ "clock_gettime" }, { "write" },
	{ "exit_group" },    { NULL },
};
#else
static const struct filter_rule instrumentation[] = { { NULL } };
#endif

static int add_rules(scmp_filter_ctx filter, const struct filter_rule *rules, struct error *err)
{
	for (const struct filter_rule *rule = rules; rule->syscall; rule++) {
		int result = seccomp_rule_add_array(
			filter, rule->error ? SCMP_ACT_ERRNO(MAX(rule->error, 0)) : SCMP_ACT_ALLOW,
			seccomp_syscall_resolve_name(rule->syscall), rule->arg.op ? 1 : 0,
			&rule->arg);

		if (result < 0) {
			errno = -result;
			return error_sys(err, "cannot add %s to the system call filter",
					 rule->syscall);
		}
	}
	return 0;
}

static void release(scmp_filter_ctx *filter)
{
	seccomp_release(*filter);
}

int filter_apply(const struct filter_rule *rules, struct error *err)
{
	CLEANUP(release) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);

	if (!filter ||
	    seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) < 0 ||
	    seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) < 0)
		return error_set(err, ENOTSUP, "this kernel cannot filter system calls");
	if (add_rules(filter, rules, err) < 0 || add_rules(filter, instrumentation, err) < 0)
		return -err->code;

	int result = seccomp_load(filter);
	if (result < 0) {
		errno = -result;
		return error_sys(err, "cannot load the system call filter");
	}
	return 0;
}
