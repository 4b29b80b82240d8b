/*
 * sandbox-audit: verifies an export, or a copy of the log's folder, with no daemon and no state.
 * It is a program of its own so that sandboxctl need not load libcrypto.
 */
#include <sys/stat.h>

#include "common/job.h"
#include "daemon/audit/verify.h"

static int open_folder(const char *path, struct reader *reader, struct verification *verification,
		       struct error *err)
{
	if (reader_open(path, LOG_END, reader, err) < 0)
		return -err->code;
	if (reader->file_count == 0) {
		error_set(err, EINVAL, "%s holds no audit log", path);
		return error_hint(err, "name an export, or a copy of the folder audit/");
	}

	/* Without its own head, a folder can still be covered by one that was given. */
	int result = verify_add_stored_head(verification, path, err);
	return result == -ENOENT ? 0 : result;
}

/* The log is the job's descriptor, and "name" is its path. */
static int verify(json_object *request, json_object *result, struct error *err)
{
	const char *name = json_get_string(request, "name", "");
	autoreader struct reader reader = READER_NEW;
	struct verification verification = { 0 };
	struct stat status;

	if (fstat(JOB_FIRST_FD, &status) < 0)
		return error_sys(err, "cannot read %s", name);
	if (key_from_pem(json_get_string(request, "key", ""), &verification.key, err) < 0 ||
	    (json_get(request, "head") &&
	     verify_add_head(&verification, json_get(request, "head"), err) < 0))
		return -err->code;

	if (!S_ISDIR(status.st_mode))
		reader_open_stream(JOB_FIRST_FD, name, &reader);
	else if (open_folder(name, &reader, &verification, err) < 0)
		return -err->code;
	return verify_log(&verification, &reader, result, err);
}

int main(int argc, char **argv)
{
	static const struct json_key keys[] = {
		{ "name", JSON_STRING, true },
		{ "key", JSON_STRING, true },
		{ "head", JSON_OBJECT },
		{ NULL },
	};
	static const struct job_verb verbs[] = { { "verify", keys, verify }, { NULL } };

	return job_main(argc, argv, verbs);
}
