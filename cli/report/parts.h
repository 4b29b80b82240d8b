/* The sections of a report that have files of their own. */
#pragma once

#include "cli/report/account.h"

extern const char report_style[];

/* `history` is as in an exit record. */
void plots_add(struct buf *page, json_object *history);
void timeline_add(struct buf *page, const struct account *account);
void patch_add(struct buf *page, const struct account *account);
