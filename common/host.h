/* What this host can run guests with, and what its operator has agreed to. */
#pragma once

#include "common/home.h"

#define HOST_MONITOR "lib/sandboxd/sandbox-vmm"

enum host_backend {
	HOST_AUTO,
	HOST_NATIVE,
	HOST_QEMU
};

/* Written by `sandboxctl setup`, as settings.json. */
struct host_settings {
	bool allow_emulation;
	enum host_backend backend; /* what the operator asked for */
	bool native_passed;        /* its last trial */
	char *qemu;                /* NULL: look for it */
	char *registry; /* for image names that have no host; NULL: those are never pulled */
};

int host_parse_backend(const char *name, enum host_backend *backend, struct error *err);
int host_load_settings(const struct home *home, struct host_settings *settings, struct error *err);
int host_save_settings(const struct home *home, const struct host_settings *settings,
		       struct error *err);
void host_free_settings(struct host_settings *settings);

/* Succeeds if hardware virtualisation is there for this user. Never opens /dev/kvm. */
int host_check_kvm(struct error *err);

struct host_vmm {
	const char *backend;
	char *program;
	bool emulated;
};

/*
 * Native if it passed its trial and there is still KVM. Else QEMU: with KVM if there is any, else
 * emulated if that was agreed to. Else -ENODEV.
 */
int host_choose_vmm(const struct host_settings *settings, struct host_vmm *vmm, struct error *err);
void host_free_vmm(struct host_vmm *vmm);

/* These give a resolved path, or -ENODEV and what to install. */
int host_find_qemu(const struct host_settings *settings, char **path, struct error *err);
int host_find_mke2fs(char **path, struct error *err);
int host_find_program(const char *name, const char *package, char **path, struct error *err);
