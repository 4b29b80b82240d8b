/* What this host can run guests with, and what its operator has agreed to. */
#pragma once

#include "common/home.h"

/* Written by `sandboxctl setup`, as settings.json. */
struct host_settings {
	bool allow_emulation;
	char *qemu;     /* NULL: look for it */
	char *registry; /* for image names that have no host; NULL: those are never pulled */
};

int host_load_settings(const struct home *home, struct host_settings *settings, struct error *err);
int host_save_settings(const struct home *home, const struct host_settings *settings,
		       struct error *err);
void host_free_settings(struct host_settings *settings);

/* Succeeds if hardware virtualisation is there for this user. Never opens /dev/kvm. */
int host_check_kvm(struct error *err);
/* Hardware if there is any, else emulation if it was agreed to, else -ENODEV. */
int host_choose_emulation(const struct host_settings *settings, bool *emulated, struct error *err);

/* These give a resolved path, or -ENODEV and what to install. */
int host_find_qemu(const struct host_settings *settings, char **path, struct error *err);
int host_find_mke2fs(char **path, struct error *err);
