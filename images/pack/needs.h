/* What a hostile file asks to have loaded with it, as the kernel and a dynamic loader would read
 * it. */
#pragma once

#include "images/pack/pack.h"

struct needs {
	bool is_elf;       /* for x86-64 */
	char *interpreter; /* an ELF file's loader, or what follows a script's "#!" */
	char *argument;    /* the script's next word */
	char **libraries;
	char *rpath, *runpath;
};

/* A file of any other kind needs nothing. The caller frees `out` either way. */
int needs_read(const struct pack *pack, const struct inode *inode, struct needs *out,
	       struct error *err);
void needs_free(struct needs *needs);

/* Where the bytes of glibc's ld.so.cache put a library for every x86-64 CPU, or NULL. */
const char *needs_look_up(const struct buf *cache, const char *library);
