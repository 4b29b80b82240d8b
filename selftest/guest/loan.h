/* How the test guest's init gives the probe all that it has. No other guest's init does. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "common/base.h"

#define LOAN_ADDRESS (&(struct sockaddr_un){ AF_UNIX, "\0sandboxd-selftest-loan" })
/* `cp` of a path sends the file with this suffix instead, as if it were the archive. */
#define LOAN_RAW_SUFFIX ".raw"
/* Sent by the borrower. Init then exits, which is a panic of its kernel. */
#define LOAN_PANIC 'p'

/* Init does nothing until the connection on which it sent this is closed. */
struct loan {
	int link, mount_namespace; /* the borrower fills these in, from SCM_RIGHTS */
	uint16_t epoch;
};

union loan_control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(2 * sizeof(int))];
};
