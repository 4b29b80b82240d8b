#include "cli/colour.h"

bool colour_is_terminal(FILE *out)
{
	return isatty(fileno(out)) && !streq(getenv("TERM") ?: "", "dumb");
}

bool colour_wanted(FILE *out)
{
	return !*(getenv("NO_COLOR") ?: "") && colour_is_terminal(out);
}

void colour_print(FILE *out, enum colour colour, const char *text)
{
	static const int codes[] = {
		[COLOUR_BOLD] = 1,   [COLOUR_DIM] = 2,     [COLOUR_RED] = 31,
		[COLOUR_GREEN] = 32, [COLOUR_YELLOW] = 33,
	};

	if (colour != COLOUR_NONE && colour_wanted(out))
		fprintf(out, "\033[%dm%s\033[0m", codes[colour], text);
	else
		fputs(text, out);
}
