/* Hands each input to its parser, and keeps time by the CPU, so that a busy host skews nothing. */
#include "tests/fuzz/fuzz.h"

#include <inttypes.h>
#include <locale.h>
#include <sanitizer/lsan_interface.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <wchar.h>

#include "common/loop.h"
#include "common/units.h"

#pragma weak __lsan_disable
#pragma weak __lsan_enable

#define TICKS_A_SECOND 100
#define HANG_SECONDS 10

static struct fuzz_parser *parsers;
static _Atomic uint64_t ticks, deadline = UINT64_MAX;
/* The first half stays, or these would drift towards the least that is accepted. */
static struct buf accepted[512];
static size_t accepted_count;
static uint64_t budget = UINT64_MAX; /* seconds */

void fuzz_register(struct fuzz_parser *parser)
{
	parser->next = parsers;
	parsers = parser;
}

void fuzz_fail(const char *file, int line, const char *condition, const char *detail)
{
	fprintf(stderr, "%s:%d: expected %s\n%s\n", file, line, condition, detail);
	abort();
}

void fuzz_expect_same(const char *a, const char *b)
{
	EXPECT_SAYING(streq(a, b), xasprintf("%s\n%s", a, b));
}

void fuzz_expect_same_json(json_object *a, json_object *b)
{
	fuzz_expect_same(json_text(a), json_text(b));
	json_object_put(a);
	json_object_put(b);
}

void fuzz_expect_printable(const char *bytes, size_t size, const char *allowed)
{
	static locale_t utf8;
	wchar_t c;

	utf8 = utf8 ?: newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	EXPECT(utf8);

	locale_t before = uselocale(utf8);
	for (size_t at = 0, length; at < size; at += length) {
		length = mbrtowc(&c, bytes + at, size - at, &(mbstate_t){ 0 });
		EXPECT_SAYING(length >= 1 && length <= 4, xstrndup(bytes, size));
		EXPECT_SAYING((c >= ' ' && c < 0x7f) || c >= 0xa0 || strchr(allowed, c),
			      xstrndup(bytes, size));
	}
	uselocale(before);
}

bool fuzz_refused(int result, const struct error *err)
{
	EXPECT(result >= 0 || (result == -err->code && *err->message));
	return result < 0;
}

uint64_t fuzz_number(struct fuzz_input *in, size_t size)
{
	uint64_t value = 0;

	size = MIN(size, in->size);
	memcpy(&value, in->bytes, size);
	in->bytes += size;
	in->size -= size;
	return value;
}

char *fuzz_piece(struct fuzz_input *in, char end)
{
	const char *found = memchr(in->bytes, end, in->size);
	size_t length = found ? (size_t)(found - in->bytes) : in->size;
	char *piece = xstrndup(in->bytes, length);

	in->bytes += length + !!found;
	in->size -= length + !!found;
	return piece;
}

int fuzz_file(const void *bytes, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC);

	EXPECT(fd >= 0 && (size == 0 || pwrite(fd, bytes, size, 0) == (ssize_t)size));
	return fd;
}

int fuzz_fresh_folder(const char *path)
{
	EXPECT(file_remove_tree(AT_FDCWD, path) == 0 && mkdir(path, 0755) == 0);

	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	EXPECT(fd >= 0);
	return fd;
}

static void on_due(struct timer *timer UNUSED)
{
}

void fuzz_turn_loop(void)
{
	static struct timer now;

	loop_after(&now, 0, on_due);
	loop_step();
}

void fuzz_allow_leaks(bool allowed)
{
	void (*const toggle)(void) = allowed ? __lsan_disable : __lsan_enable;

	if (toggle)
		toggle();
}

const struct buf *fuzz_accepted(unsigned choice)
{
	return &accepted[choice % MAX(MIN(accepted_count, ARRAY_LEN(accepted)), 1)];
}

static void remember(const struct fuzz_parser *parser, const char *bytes, size_t size)
{
	const size_t half = ARRAY_LEN(accepted) / 2;
	struct buf *slot = &accepted[accepted_count % half + (accepted_count < half ? 0 : half)];

	accepted_count++;
	buf_drop(slot, slot->length);
	buf_printf(slot, "%s ", parser->name);
	buf_add(slot, bytes, size);
}

void fuzz_report(void)
{
	for (const struct fuzz_parser *parser = parsers; parser; parser = parser->next)
		fprintf(stderr, "parser %s runs %" PRIu64 " accepted %" PRIu64 "\n", parser->name,
			parser->runs, parser->accepted);
}

static void on_tick(int number UNUSED)
{
	static const char message[] = "the parser hangs\n";

	if (++ticks > deadline && write(STDERR_FILENO, message, sizeof message - 1))
		abort();
}

static void start(void)
{
	const struct timeval tick = { .tv_usec = 1000000 / TICKS_A_SECOND };

	EXPECT_SAYING(access(FUZZ_SCRATCH, W_OK) == 0 && access("/home", F_OK) < 0,
		      "a target needs its jail: start it with tests/fuzz/run");
	EXPECT(!getenv("FUZZ_SECONDS") ||
	       units_parse_uint(getenv("FUZZ_SECONDS"), UINT32_MAX, &budget));
	signal(SIGPIPE, SIG_IGN);
	signal(SIGPROF, on_tick);
	EXPECT(setitimer(ITIMER_PROF, &(struct itimerval){ tick, tick }, NULL) == 0);
}

static void run(struct fuzz_parser *parser, const char *bytes, size_t size)
{
	autofree char *text = xstrndup(bytes, size);

	deadline = ticks + HANG_SECONDS * TICKS_A_SECOND;
	if (parser->run(&(struct fuzz_input){ bytes, size, text }, &(struct error){ 0 })) {
		parser->accepted++;
		remember(parser, bytes, size);
	}
	deadline = UINT64_MAX;
	parser->runs++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static bool started;

	if (!started)
		start();
	started = true;
	for (struct fuzz_parser *parser = parsers; parser; parser = parser->next) {
		size_t length = strlen(parser->name);

		if (size > length && data[length] == ' ' && !memcmp(data, parser->name, length))
			run(parser, (const char *)data + length + 1, size - length - 1);
	}
	if (ticks / TICKS_A_SECOND >= budget) {
		budget = UINT64_MAX;
		fuzz_report();
		raise(SIGUSR1); /* asks libFuzzer to sum up and stop */
	}
	return 0;
}
