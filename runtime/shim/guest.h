/* All that the shim accepts from its guest, which is hostile, and when. */
#pragma once

/* Sets the sandbox's link up to receive it. */
void guest_prepare_link(void);
/* Answers its hello: sets its clock, seeds its randomness, and asks for the main process. */
void guest_welcome(void);
