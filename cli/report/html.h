/* Writes HTML in which only the format is markup. */
#pragma once

#include "common/buf.h"

/*
 * As buf_printf, with %s, %lld, %.1f and %% alone. A string becomes text, in an element or in a
 * quoted attribute, with what would hide or reorder it spelled out.
 */
PRINTF(2) void html_printf(struct buf *page, const char *format, ...);
