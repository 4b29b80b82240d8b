/* Takes a checkpoint of a running sandbox. It blocks. */
#pragma once

#include "daemon/checkpoint/task.h"

enum take_flag {
	TAKE_REPLACE = 1,
	TAKE_PORTABLE = 2,
};

/*
 * Adds it to the task's tree, which is still to be saved, and begins its record. With a NULL tag,
 * it gets the next automatic one. With "", it gets none, and stays only while it is needed.
 */
int take_checkpoint(struct task *task, const char *tag, unsigned flags, struct error *err);
