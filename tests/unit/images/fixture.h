/* Runs each test in a folder of its own, where the real `sandbox-image` fills the stores. */
#pragma once

#include "tests/unit/unit.h"

#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "images/store.h"

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

static inline int enter_folder(void **state)
{
	*state = xasprintf("%s/sandboxd-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	return mkdtemp(*state) ? chdir(*state) : -1;
}

static inline int leave_folder(void **state)
{
	autofree char *folder = *state;

	return chdir("/") ?: file_remove_tree(AT_FDCWD, folder);
}

static inline void shell(const char *command)
{
	/* NOLINTNEXTLINE(cert-env33-c): the commands are the tests' own. */
	assert_int_equal(system(command), 0);
}

static inline void run_job(const char *verb, const char *request)
{
	char self[PATH_MAX];

	assert_non_null(realpath("/proc/self/exe", self));
	autofree char *command =
		xasprintf("echo '%s' | '%s/../lib/sandboxd/sandbox-image' %s >answer", request,
			  dirname(self), verb);
	shell(command);
}

static inline size_t count_files(const char *pattern)
{
	glob_t found;
	size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;

	globfree(&found);
	return count;
}

/* By this process and the children that it has waited for, which shows what was hashed. */
static inline uint64_t bytes_read(void)
{
	autobuf struct buf text = { 0 };
	struct error err;

	assert_int_equal(file_read(AT_FDCWD, "/proc/self/io", 4096, &text, &err), 0);
	return strtoull(buf_text(&text) + strlen("rchar:"), NULL, 10);
}

/* Returns how many bytes it took. */
static inline uint64_t open_and_close(const char *store, const char *name)
{
	uint64_t before = bytes_read();
	struct image image;
	struct error err;

	if (image_open(store, name, &image, &err) < 0)
		fail_msg("%s", err.message);
	image_close(&image);
	return bytes_read() - before;
}
