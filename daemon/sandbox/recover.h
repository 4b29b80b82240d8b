/* At the daemon's start: adopts what runs, keeps what was declared, and removes the rest. */
#pragma once

/* Calls back once every sandbox is accounted for, or a shim has kept us waiting too long. */
void recover_sandboxes(void (*recovered)(void));
/* A sandbox has reported its state, or has ended. */
void recover_note_progress(void);

/* Removes what was to become a file with this prefix, and whose writer has died. It blocks. */
void recover_remove_drafts(const char *folder, const char *prefix);
