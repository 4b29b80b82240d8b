/* Fuzzes the files in which `docker login` and `podman login` keep credentials. */
#include "cli/credentials.h"
#include "tests/fuzz/fuzz.h"

#define FILE_PATH FUZZ_SCRATCH "/auth.json"
#define PASSWORD "s3cret"

FUZZ(logins)
{
	const struct image_reference reference = { .host = "r.test", .repository = "a/b" };
	autojson json_object *found = NULL;
	json_object_iter entry;

	/* So that no credential helper is found. */
	EXPECT(setenv("PATH", FUZZ_SCRATCH "/none", true) == 0);
	EXPECT_OK(file_replace(AT_FDCWD, FILE_PATH, in->bytes, in->size, FILE_VOLATILE, err));
	if (fuzz_refused(credentials_find(&reference, FILE_PATH, &found, err), err)) {
		EXPECT(!strstr(err->message, "not valid JSON") || !strstr(err->message, PASSWORD));
		return false;
	}
	if (!found)
		return false;
	json_object_object_foreachC(found, entry) {
		EXPECT(*json_get_string(found, entry.key, ""));
	}
	return true;
}
