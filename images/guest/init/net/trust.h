/* Makes the workload's programs trust the sandbox's own CA, whatever the image. */
#pragma once

#include "common/base.h"

#define TRUST_VARIABLES 10

/*
 * Keeps the certificate, in PEM, in place of any earlier one. If the main process exists, a child
 * also installs it in that process's root, which init itself must never wait for.
 */
void trust_replace(const void *pem, size_t size, int main_pidfd);

/* These two are for a process that is in the workload's root, and do nothing without a CA. */

/* Does what the root allows: a read-only one still gets our own bundle, in /dev. */
void trust_install(void);
/* Adds the variables that name the bundle, unless they are set. Needs TRUST_VARIABLES of room. */
void trust_add_variables(char **environment);
