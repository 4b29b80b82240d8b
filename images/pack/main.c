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
	{ "durable", JSON_BOOL },       { "quota", JSON_INT },
	{ "origin", JSON_OBJECT },      { NULL },
};

static const struct json_key snapshot_keys[] = {
	{ "cache", JSON_STRING, true },
	{ "source", JSON_STRING, true },
	{ "into", JSON_STRING, true },
	{ "scrub", JSON_BOOL },
	{ NULL },
};

static const struct json_key compose_keys[] = {
	{ "store", JSON_STRING, true }, { "spec", JSON_OBJECT, true },
	{ "stage", JSON_STRING, true }, { "name", JSON_STRING, true },
	{ "base", JSON_STRING },        { "context", JSON_STRING },
	{ "downloads", JSON_STRING },   { "quota", JSON_INT },
	{ "origin", JSON_OBJECT },      { NULL },
};

static const struct json_key compare_keys[] = {
	{ "store", JSON_STRING, true },
	{ "first", JSON_STRING, true },
	{ "second", JSON_STRING, true },
	{ NULL },
};

static const struct json_key export_keys[] = {
	{ "store", JSON_STRING, true },
	{ "name", JSON_STRING, true },
	{ "destination", JSON_STRING, true },
	{ NULL },
};

static const struct job_verb verbs[] = {
	{ "import", import_keys, import_run },    { "snapshot", snapshot_keys, capture_run },
	{ "compose", compose_keys, compose_run }, { "compare", compare_keys, compare_run },
	{ "export", export_keys, export_run },    { NULL },
};

int main(int argc, char **argv)
{
	return job_main(argc, argv, verbs);
}
