#include "selftest/report.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include "common/loop.h"
#include "common/strv.h"
#include "common/text.h"

#define REPORT_VERSION 1
#define WIDTH 100
#define INDENT 16

#define EMULATION                                                                                \
	"Guests are emulated here, and emulation is not a security boundary. These checks test " \
	"sandboxd's own guards. They cannot show that the emulator would contain a hostile guest."

static struct {
	struct report_style style;
	size_t selected, all, done, counts[RESULT_COUNT];
	uint64_t began;
	const struct group *group;
	json_object *document, *checks;
	char **failed;
} report;

static bool is_terminal(int fd)
{
	return isatty(fd) && !streq(getenv("TERM") ?: "dumb", "dumb");
}

static const char *colour(const char *code)
{
	return is_terminal(STDOUT_FILENO) && !*(getenv("NO_COLOR") ?: "") ? code : "";
}

#define BOLD colour("\033[1m")
#define FAINT colour("\033[2m")
#define PLAIN colour("\033[0m")

static const char *colour_of(enum result result)
{
	return colour(result == RESULT_EXPOSED        ? "\033[1;31m"
		      : result == RESULT_INCONCLUSIVE ? "\033[1;33m"
		      : result == RESULT_SKIPPED      ? "\033[33m"
						      : "\033[32m");
}

static int width_of(int fd)
{
	struct winsize size;

	return ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col >= 40 ? MIN(size.ws_col, WIDTH)
								      : WIDTH;
}

/* The private folder's path is the same in every line, and twelve digits tell two hashes apart. */
static char *abridge(const char *line)
{
	autofree char *folder = xasprintf("%s/", stage.folder);
	autobuf struct buf shorter = { 0 };

	while (*line) {
		const size_t digits = strspn(line, "0123456789abcdef");

		if (after_prefix(line, folder)) {
			line += strlen(folder);
			continue;
		}
		buf_add(&shorter, line, digits == 64 ? 12 : MAX(digits, 1));
		line += MAX(digits, 1);
	}
	return text_escape(buf_text(&shorter));
}

/* Wraps at spaces. The words may have come from a guest. */
static void print_wrapped(int indent, const char *style, const char *label, const char *words)
{
	autofree char *escaped = abridge(words);
	const int hang = (int)strlen(label);
	const size_t room = MAX(width_of(STDOUT_FILENO) - indent - hang, 20);

	for (const char *rest = escaped; *rest; label = "") {
		const char *space = strlen(rest) > room ? memrchr(rest, ' ', room + 1) : NULL;
		const size_t length = space                 ? (size_t)(space - rest)
				      : strlen(rest) > room ? strcspn(rest, " ")
							    : strlen(rest);

		printf("%*s%s%-*s%.*s%s\n", indent, "", style, hang, label, (int)length, rest,
		       *style ? PLAIN : "");
		rest += length + strspn(rest + length, " ");
	}
}

void report_progress(const char *doing)
{
	fflush(stdout);
	if (!is_terminal(STDERR_FILENO))
		return;
	fputs("\r\033[K", stderr);
	if (doing)
		fprintf(stderr, "  %3zu of %-6zu %.*s\r", report.done + 1, report.selected,
			width_of(STDERR_FILENO) - INDENT - 1, doing);
}

void report_begin(struct report_style style, size_t selected, size_t all)
{
	struct utsname system;

	uname(&system);
	report.style = style;
	report.selected = selected;
	report.all = all;
	report.began = loop_now();
	report.document = json_object_new_object();
	json_set_int(report.document, "version", REPORT_VERSION);
	json_set_string(report.document, "release", SANDBOXD_VERSION);
	json_set_string(report.document, "kernel", system.release);
	json_set_string(report.document, "backend", stage.vmm.backend);
	json_set_bool(report.document, "emulated", stage.vmm.emulated);
	json_set_bool(report.document, "root", geteuid() == 0);
	json_set_string(report.document, "warning", stage.vmm.emulated ? EMULATION : NULL);
	json_set_array(report.document, "groups");
	if (style.json)
		return;

	printf("%ssandboxd " SANDBOXD_VERSION " self-test%s: %s %s, %s, on Linux %s\n", BOLD, PLAIN,
	       stage.vmm.backend, stage.vmm.emulated ? "emulated" : "with KVM",
	       geteuid() == 0 ? "as root" : "without root", system.release);
	print_wrapped(
		0, "", "",
		"Each guest is root, and controls its own kernel and devices. It is aimed only "
		"at canaries in a private folder. Each check has a control, which shows that "
		"it could have failed. A claim holds if the attempt on it was refused, or ran and "
		"was contained.");
}

void report_group(const struct group *group)
{
	json_object *entry = json_object_new_object();

	report.group = group;
	json_set_string(entry, "name", group->name);
	if (group->property)
		json_set_int(entry, "property", group->property);
	json_set_string(entry, "title", group->title);
	json_set_string(entry, "note", group->note);
	report.checks = json_set_array(entry, "checks");
	json_object_array_add(json_get(report.document, "groups"), entry);
	if (report.style.json)
		return;

	printf("\n%s", BOLD);
	if (group->property)
		printf("%d. ", group->property);
	printf("%s%s  %s(%s)%s\n", group->title, PLAIN, FAINT, group->name, PLAIN);
	if (group->note)
		print_wrapped(2, FAINT, "", group->note);
}

void report_heading(const char *heading)
{
	if (!report.style.json)
		printf("%*s%s%s%s\n", INDENT - 2, "", BOLD, heading, PLAIN);
}

static void set_lines(json_object *entry, const char *key, char *const *lines)
{
	json_object *array = json_set_array(entry, key);

	STRV_FOREACH(line, lines) {
		autofree char *valid = text_to_utf8(*line);

		json_object_array_add(array, json_object_new_string(valid));
	}
}

static void print_check(const struct check *check, const char *name, const struct finding *finding)
{
	const bool failed = finding->result > RESULT_SKIPPED;
	autofree char *word = xstrdup(finding_result_name(finding->result));

	for (char *letter = word; failed && *letter; letter++)
		*letter += 'A' - 'a';
	printf("  %s%-*s%s%s", colour_of(finding->result), INDENT - 2, word, PLAIN, check->title);
	if (failed || report.style.verbose)
		printf("  %s(%s)%s", FAINT, name, PLAIN);
	putchar('\n');
	STRV_FOREACH(line, finding->reasons)
		print_wrapped(INDENT, failed ? "" : FAINT, failed ? "! " : "  ", *line);
	STRV_FOREACH(line, finding->untested)
		print_wrapped(INDENT, FAINT, "  not tested: ", *line);
	if (!report.style.verbose)
		return;
	STRV_FOREACH(line, finding->evidence)
		print_wrapped(INDENT, FAINT, "- ", *line);
	STRV_FOREACH(line, finding->controls)
		print_wrapped(INDENT, FAINT, "- control: ", *line);
}

void report_check(const struct check *check, const struct finding *finding, uint64_t milliseconds)
{
	autofree char *name = xasprintf("%s/%s", report.group->name, check->name);
	json_object *entry = json_object_new_object();

	report.done++;
	report.counts[finding->result]++;
	if (finding->result > RESULT_SKIPPED)
		strv_add(&report.failed, name);
	json_set_string(entry, "name", name);
	json_set_string(entry, "title", check->title);
	json_set_string(entry, "result", finding_result_name(finding->result));
	set_lines(entry, "reasons", finding->reasons);
	set_lines(entry, "evidence", finding->evidence);
	set_lines(entry, "controls", finding->controls);
	set_lines(entry, "untested", finding->untested);
	json_set_int(entry, "duration_ms", (int64_t)milliseconds);
	json_object_array_add(report.checks, entry);
	if (!report.style.json)
		print_check(check, name, finding);
}

static void print_verdict(enum result worst)
{
	static const char *const verdicts[RESULT_COUNT] = {
		[RESULT_CONTAINED] = "Held: nothing was exposed, and every control fired.",
		[RESULT_SKIPPED] = "Nothing was tested: every check was skipped.",
		[RESULT_INCONCLUSIVE] = "Inconclusive: nothing was exposed, but not every check "
					"could show what it should.",
		[RESULT_EXPOSED] =
			"Exposed: a guard did not hold. Do not run code that you distrust "
			"here.",
	};
	const char *separator = ": ";

	printf("\n%s%s%s\n%zu", colour_of(worst), verdicts[worst], PLAIN, report.selected);
	if (report.selected < report.all)
		printf(" of %zu", report.all);
	printf(" checks in %.0f s", (double)(loop_now() - report.began) / 1000);
	for (enum result result = RESULT_REFUSED; result < RESULT_COUNT; result++) {
		if (report.counts[result] == 0)
			continue;
		printf("%s%zu %s", separator, report.counts[result], finding_result_name(result));
		separator = ", ";
	}
	puts(".");
	if (stage.vmm.emulated)
		print_wrapped(0, colour_of(RESULT_SKIPPED), "", EMULATION);
	if (report.style.verbose)
		return;
	if (report.failed)
		printf("To look closer: sandboxctl selftest --verbose %s\n", report.failed[0]);
	else
		printf("%sFor what each check tried and saw: sandboxctl selftest --verbose "
		       "[GROUP]%s\n",
		       FAINT, PLAIN);
}

int report_end(void)
{
	const enum result worst = report.counts[RESULT_EXPOSED]        ? RESULT_EXPOSED
				  : report.counts[RESULT_INCONCLUSIVE] ? RESULT_INCONCLUSIVE
				  : report.counts[RESULT_SKIPPED] == report.done ? RESULT_SKIPPED
										 : RESULT_CONTAINED;
	json_object *counts = json_set_object(report.document, "counts");

	for (enum result result = RESULT_REFUSED; result < RESULT_COUNT; result++)
		json_set_int(counts, finding_result_name(result), (int64_t)report.counts[result]);
	json_set_string(report.document, "verdict",
			worst == RESULT_CONTAINED ? "held" : finding_result_name(worst));
	if (report.style.json) {
		autofree char *safe = text_to_utf8_json(json_pretty(report.document));

		puts(safe);
	} else {
		print_verdict(worst);
	}
	return worst == RESULT_CONTAINED ? EXIT_SUCCESS : EXIT_FAILURE;
}
