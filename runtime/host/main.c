/* sandbox-host: tries a backend on this host, and lists what a guest can reach. */
#include "common/job.h"
#include "common/spawn.h"
#include "runtime/host/verbs.h"

int main(int argc, char **argv)
{
	static const struct json_key trial[] = {
		{ "backend", JSON_STRING, true },
		{ "program", JSON_STRING, true },
		{ "emulated", JSON_BOOL },
		{ NULL },
	};
	/* The programs of the backends to list, or a sandbox as the API describes it. */
	static const struct json_key inventory[] = {
		{ "programs", JSON_STRING_MAP },
		{ "emulated", JSON_BOOL },
		{ "sandbox", JSON_OBJECT },
		{ NULL },
	};
	static const struct job_verb verbs[] = {
		{ "trial", trial, trial_run },
		{ "inventory", inventory, inventory_run },
		{ NULL },
	};

	spawn_settle_in();
	return job_main(argc, argv, verbs);
}
