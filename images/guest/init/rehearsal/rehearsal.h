/*
 * An emulator translates code when it first runs, which is most of what a launch costs it. So a
 * spare guest rehearses one: a second copy of init, in namespaces that go with it, is asked for a
 * container by a pretend host. The real init's state is not touched, and nothing real is involved.
 */
#pragma once

#include "common/link.h"

/* WIRE_REHEARSE. Returns when it is over, having said hello again. */
void rehearsal_handle(struct link *link, struct wire_header header, const void *body);

/*
 * For the start of main(). Gives -1 in the real init, and the link's descriptor in its understudy.
 * In a rehearsal's other processes it does not return.
 */
int rehearsal_take_part(char **argv, struct link *link);

/* The pretend host (prompter.c) asks for a launch with these flags, of the understudy `pid`. */
_Noreturn void rehearsal_prompt(int fd, uint32_t wanted, pid_t pid);
/* Its file broker: files.c. */
void rehearsal_serve_files(struct link *link, uint32_t id);
