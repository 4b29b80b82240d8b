/* What the daemon and its clients agree on about reading the audit log, a page at a time. */
#pragma once

#include "common/base.h"

/* A reply is closed once it is this large. A smaller one has reached the log's end. */
#define AUDIT_PAGE_SIZE (8 * MIB)
/* Holds the `cursor` to ask for next. */
#define AUDIT_CURSOR_HEADER "Sandboxd-Cursor"
/* The kinds that are events unless others are asked for: a sandbox's life, not its traffic. */
#define AUDIT_EVENT_KINDS                                                                \
	"launch,refusal,exec,update,ceiling,checkpoint,rollback,pause,resume,stop,exit," \
	"remove"
