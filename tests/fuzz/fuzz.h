/*
 * What the fuzz targets share. A target is a program that holds several parsers, and an input is a
 * parser's name, a blank, and the bytes for it. Targets run in the jail that __init__.py makes.
 */
#pragma once

#include <stdio.h>

#include "common/json.h"

/* Declares what takes the product's calls of a function, given the linker's --wrap. */
#define WRAP(function) __typeof__(function) __wrap_##function

/* An empty folder in memory. */
#define FUZZ_SCRATCH "/scratch"

struct fuzz_input {
	const char *bytes; /* with nothing readable after them */
	size_t size;
	const char *text; /* the same, up to the first NUL */
};

struct fuzz_parser {
	const char *name;
	bool (*run)(struct fuzz_input *in, struct error *err);
	uint64_t runs, accepted;
	struct fuzz_parser *next;
};

void fuzz_register(struct fuzz_parser *parser);

/* Starts a function of `in` and `err` that returns whether the parser accepted the input. */
#define FUZZ(name)                                                         \
	static bool fuzz_##name(struct fuzz_input *in, struct error *err); \
	__attribute__((constructor)) static void register_##name(void)     \
	{                                                                  \
		static struct fuzz_parser parser = { #name, fuzz_##name }; \
		fuzz_register(&parser);                                    \
	}                                                                  \
	static bool fuzz_##name(struct fuzz_input *in, struct error *err UNUSED)

_Noreturn void fuzz_fail(const char *file, int line, const char *condition, const char *detail);
#define EXPECT_SAYING(condition, detail) \
	((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition, detail))
#define EXPECT(condition) EXPECT_SAYING(condition, "")
/* For a call that fills `err`. */
#define EXPECT_OK(call) EXPECT_SAYING((call) >= 0, err->message)

void fuzz_expect_same(const char *a, const char *b);
/* Frees both. */
void fuzz_expect_same_json(json_object *a, json_object *b);
/* Valid UTF-8, with no control character but those in `allowed`. */
void fuzz_expect_printable(const char *bytes, size_t size, const char *allowed);
/* Whether a result is a refusal, which must then have its code and a message in `err`. */
bool fuzz_refused(int result, const struct error *err);

/* These take from the front of the input: a number, and a piece that ends at `end`, to free. */
uint64_t fuzz_number(struct fuzz_input *in, size_t size);
NEVER_NULL char *fuzz_piece(struct fuzz_input *in, char end);

/* A file in memory that holds the bytes, open at its start. */
int fuzz_file(const void *bytes, size_t size);
/* Makes the folder, or makes it anew, and opens it. */
int fuzz_fresh_folder(const char *path);
/* Handles what is ready in the event loop, and waits for nothing. */
void fuzz_turn_loop(void);
/* For what the product keeps until its process ends. */
void fuzz_allow_leaks(bool allowed);

/* One of the inputs that were accepted, with its name; or an empty one. */
const struct buf *fuzz_accepted(unsigned choice);

/* Prints a line for each parser: its runs, and how many inputs it accepted. */
void fuzz_report(void);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
