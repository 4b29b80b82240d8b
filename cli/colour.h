/* Colour, for a terminal whose user has not set NO_COLOR. It never carries meaning alone. */
#pragma once

#include <stdio.h>

#include "common/base.h"

enum colour {
	COLOUR_NONE,
	COLOUR_BOLD,
	COLOUR_DIM,
	COLOUR_RED,
	COLOUR_GREEN,
	COLOUR_YELLOW,
};

/* Whether it is a terminal that understands escape sequences. */
bool colour_is_terminal(FILE *out);
bool colour_wanted(FILE *out);
/* Prints text that is escaped already. */
void colour_print(FILE *out, enum colour colour, const char *text);
