/* Fuzzes the page that `sandboxctl report` makes of a sandbox's records and its patch. */
#include "cli/changes.h"
#include "cli/command.h"
#include "cli/reading.h"
#include "common/client.h"
#include "tests/fuzz/fuzz.h"

/* What the daemon would answer: {"records": [...], "stats", and a diff for each format}. */
static json_object *answers;

WRAP(changes_fetch);
WRAP(client_call);
WRAP(reading_to_end);

int __wrap_reading_to_end(struct reading *reading, struct error *err UNUSED)
{
	JSON_FOREACH(record, json_get(answers, "records"))
		reading->visit(reading, json_text(record.value), strlen(json_text(record.value)));
	return 0;
}

int __wrap_changes_fetch(const char *name, const char *format, size_t limit UNUSED,
			 struct buf *report, struct error *err)
{
	if (!json_get(answers, format))
		return error_set(err, EIO, "%s has no diff", name);
	buf_add_text(report, json_object_get_string(json_get(answers, format)));
	return 0;
}

int __wrap_client_call(const char *method UNUSED, const char *path UNUSED, json_object *body UNUSED,
		       json_object **reply, struct error *err UNUSED)
{
	*reply = json_object_get(json_get(answers, "stats"));
	return 0;
}

/* The seeds and the dictionary hold a tag and an attribute, which the page itself never has. */
FUZZ(report_page)
{
	char *const words[] = { (char[]){ "-o" }, (char[]){ "-" }, (char[]){ "n" }, NULL };
	autojson json_object *document = NULL;
	CLEANUP(options_free) struct options options = { 0 };
	autofree char *page = NULL;
	FILE *terminal = stdout;
	size_t size = 0;

	if (json_parse(in->bytes, in->size, &document, err) < 0)
		return false;
	answers = document;
	EXPECT_OK(options_parse(words, command_report.options, OPTIONS_ANYWHERE, &options, err));
	stdout = open_memstream(&page, &size);

	const int result = command_report.run(&options, err);
	EXPECT(fclose(stdout) == 0);
	stdout = terminal;
	fuzz_expect_printable(page, size, "\n\t");
	EXPECT_SAYING(!strstr(page, "<script"), page);
	/* Only as the start of an attribute's value. */
	for (const char *at = page; (at = strstr(at, "\"onload")); at++)
		EXPECT_SAYING(at[-1] == '=', page);
	return !fuzz_refused(result, err);
}
