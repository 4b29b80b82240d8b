/* What `run` needs of the workspace commands. */
#pragma once

/* Says under what name a run's changes are kept, or removes the sandbox if they amount to nothing.
 */
void changes_after_run(const char *name);
