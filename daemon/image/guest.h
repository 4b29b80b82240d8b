/* The kernels and the init that a guest boots from, each checked against its digest. It blocks. */
#pragma once

#include "images/store.h"

struct guest_file {
	int fd;
	char *path;
	struct digest digest;
};

void guest_file_free(struct guest_file *file);

/* `kernel` is an image's: NULL, a profile's name, or a digest. The caller frees `out` either way.
 */
int guest_open_kernel(const char *kernel, struct guest_file *out, struct error *err);
int guest_open_init(struct guest_file *out, struct error *err);

/* Hashes every installed one afresh, and adds {"name", "digest", "errors"} for each to `report`. */
void guest_verify(json_object *report);
