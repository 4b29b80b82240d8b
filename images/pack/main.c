/* sandbox-image: the job that reads images and project folders, so that the daemon never does. */
#include "images/pack/verbs.h"

#ifdef __SANITIZE_ADDRESS__
/* LeakSanitizer needs ptrace and a new thread, which the system call filter forbids. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
	return "detect_leaks=0";
}
#endif

static const struct json_key import_keys[] = {
	{ "store", JSON_STRING, true }, { "source", JSON_STRING, true },
	{ "name", JSON_STRING, true },  { "as", JSON_STRING },
	{ "durable", JSON_BOOL },       { NULL },
};

static const struct json_key snapshot_keys[] = {
	{ "cache", JSON_STRING, true },
	{ "source", JSON_STRING, true },
	{ "into", JSON_STRING, true },
	{ "scrub", JSON_BOOL },
	{ NULL },
};

static const struct job_verb verbs[] = {
	{ "import", import_keys, import_run },
	{ "snapshot", snapshot_keys, capture_run },
	{ NULL },
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, verbs);
}
