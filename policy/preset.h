/* Names for the hosts that common tools need. */
#pragma once

#define PRESET_NAMES "pypi (or pip), npm, apt and github"
#define PRESET_MAX_HOSTS 12

struct preset {
	const char *name, *alias;
	const char *destinations[PRESET_MAX_HOSTS + 1]; /* with their ports; NULL ends them */
};

/* In any case. NULL if there is none of that name. */
const struct preset *preset_find(const char *name);
