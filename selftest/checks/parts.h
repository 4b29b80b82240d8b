/* Checks that have files of their own, and the steps that several groups share. */
#pragma once

#include "selftest/check.h"

/* frames.c */
void check_malformed_frames(void);
void check_frames_out_of_turn(void);

/* requests.c */
void check_malformed_requests(void);
void check_requests_out_of_bounds(void);
void check_read_only_requests(void);
#define REQUESTS_HELD "held"
/* Opens that file of the project to write, unknown to the guest's kernel, and gives the handle. */
uint64_t requests_hold(struct box box, uint64_t *node);
void requests_write(struct box box, uint64_t node, uint64_t handle, const struct token *token);

/* revocation.c */
void check_revoked_mount(void);
void check_rollback(void);
void check_fork(void);

/* descriptors.c */
void check_malformed_descriptors(void);
void check_disk_bounds(void);
/* A write to the image's disk, by the probe's own driver, and its control. */
void check_image_disk(void);

/* jails.c */
void check_vmm_jail(void);
void check_reading_broker_jail(void);
void check_writing_broker_jail(void);
void check_engine_broker_jails(void);
void check_http_broker_jail(void);
void check_files_jail(void);
void check_relay_jail(void);

/* network.c */
void check_no_network(void);
void check_revoked_flow(void);
void check_expired_grant(void);
void check_secret(void);
void check_http_rule(void);
/* Asks for a flow to the canary listener, and sends the text if there is any. */
struct command *network_dial(struct box box, const char *host, const char *request);

/* secret_tls.c */
void check_secret_over_tls(void);

/* engine.c */
void check_engine_socket(void);
void check_writable_etc(void);
void check_host_pid_namespace(void);
void check_leaked_descriptor(void);
void check_kernel_parameters(void);

/* copy.c */
void check_copy_out(void);

/* evidence.c */
const char *evidence_hex(const void *data, size_t size);
/* The first file at or beneath the path that holds the text, or NULL. */
const char *evidence_find(const char *path, const char *needle);
/* The first path that matches, or "" and the check is inconclusive. */
const char *evidence_glob(const char *pattern);
/* The bytes that a file occupies. */
uint64_t evidence_occupied(const char *path);
/* The stored files of every image still have their hashes. */
void evidence_images_intact(const char *what);
/* The guest was stopped, by a guard that named its offence. Returns false if it was not. */
bool evidence_stopped(const struct command *command, const char *what);
