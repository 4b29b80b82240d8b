#include "common/parcel.h"
#include "runtime/files/ignore.h"
#include "tests/unit/unit.h"

TEST(spellings_of_git)
{
	const char *git[] = { ".git",       ".GiT",       ".git. .",
			      "GIT~1",      "git~1 ",     ".git::$INDEX_ALLOCATION",
			      "a\\.git\\b", ".g\u200cit", "\ufeff.git" };
	const char *other[] = {
		"git", ".gitignore", ".github", "a.git", ".git. x", "git~10", ".gi"
	};

	for (size_t i = 0; i < ARRAY_LEN(git); i++)
		assert_true(parcel_is_git_name(git[i], strlen(git[i])));
	for (size_t i = 0; i < ARRAY_LEN(other); i++)
		assert_false(parcel_is_git_name(other[i], strlen(other[i])));
}

static char *read_link(UNUSED const void *context, unsigned view, const char *path)
{
	static const struct {
		unsigned view;
		const char *path, *target;
	} links[] = {
		{ 0, "here", "." },   { 0, "a/up", ".." },  { 0, "loop", "loop" },
		{ 0, "etc", "/etc" }, { 1, "was", "../x" },
	};

	for (size_t i = 0; i < ARRAY_LEN(links); i++)
		if (links[i].view == view && streq(links[i].path, path))
			return xstrdup(links[i].target);
	return NULL;
}

TEST(links_that_stay_and_links_that_leave)
{
	const struct parcel_views views = { read_link, NULL, 2 };
	const char *stay[] = { "b", "./b//c/", "..", "../b", "up/a/up/here/b", "missing" };
	const char *leave[] = { "/",
				"../..",
				"up/..",
				"b/../../..",
				"../etc",
				"../etc/passwd",
				"up/here/was/x",
				"../loop",
				"../.git/hooks" };

	for (size_t i = 0; i < ARRAY_LEN(stay); i++)
		assert_true(parcel_link_stays("a/link", stay[i], &views));
	for (size_t i = 0; i < ARRAY_LEN(leave); i++)
		assert_false(parcel_link_stays("a/link", leave[i], &views));
}

TEST(ignore_rules)
{
	const struct {
		const char *rules, *path;
		bool is_folder;
		enum ignore_verdict verdict;
	} cases[] = {
		{ "*.o", "a/b.o", false, IGNORE_YES },
		{ "\xef\xbb\xbf*.o  \r\n", "b.o", false, IGNORE_YES },
		{ "*.o\n!keep.o", "keep.o", false, IGNORE_NO },
		{ "#a\n\n!\n/", "#a", false, IGNORE_UNDECIDED },
		{ "\\#a\\ ", "#a ", false, IGNORE_YES },
		{ "out/", "a/out", true, IGNORE_YES },
		{ "out/", "a/out", false, IGNORE_UNDECIDED },
		{ "/out", "a/out", true, IGNORE_UNDECIDED },
		{ "a/*.c", "a/b/c.c", false, IGNORE_UNDECIDED },
		{ "a/**/z", "a/z", false, IGNORE_YES },
		{ "**/b/**/z", "a/b/b/c/z", false, IGNORE_YES },
		{ "a/**", "a", true, IGNORE_UNDECIDED },
		{ "a/**", "a/b/c", false, IGNORE_YES },
	};

	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		autobuf struct buf rules = { 0 };

		ignore_parse(cases[i].rules, &rules);
		if (ignore_match(&rules, cases[i].path, cases[i].is_folder) != cases[i].verdict)
			fail_msg("\"%s\" on %s", cases[i].rules, cases[i].path);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(spellings_of_git),
		cmocka_unit_test(links_that_stay_and_links_that_leave),
		cmocka_unit_test(ignore_rules),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
