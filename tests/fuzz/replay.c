/* Stands in for libFuzzer where there is none: runs a target on each file that is named. */
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
	struct error *err = &(struct error){ 0 };

	for (int i = 1; i < argc; i++) {
		autobuf struct buf file = { 0 };

		fprintf(stderr, "running %s\n", argv[i]);
		EXPECT_OK(file_read(AT_FDCWD, argv[i], MIB, &file, err));

		/* A buffer has room to spare, in which the sanitizer would see nothing wrong. */
		autofree uint8_t *exact = xcalloc(file.length, 1);
		LLVMFuzzerTestOneInput(memcpy(exact, buf_text(&file), file.length), file.length);
	}
	fuzz_report();
	return 0;
}
