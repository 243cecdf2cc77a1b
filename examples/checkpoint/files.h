/* The files of a checkpoint: its shards, as one set of tensors, and its config.json. */
#ifndef EXAMPLES_FILES_H
#define EXAMPLES_FILES_H

#include "checkpoint/mapping.h"
#include "checkpoint/safetensors.h"

#define NAME_ALL_SHARDS "if the model has shards, name them all, or its folder"

typedef struct shard {
    char *path;
    mapping mapping;
    safetensors file; /* no header: not opened yet */
} shard;

/* Start from zeros. */
typedef struct checkpoint {
    json_t *tensors; /* each tensor's name, and the number of its shard */
    json_t *config;  /* or NULL */
    shard *shards;
    size_t shard_count;
} checkpoint;

/* Adds a model's folder, its index or one shard, and the config.json there if it has none yet. An
 * index's shards are opened only when a tensor is asked for, so the others need not exist. */
bool checkpoint_add(checkpoint *model, const char *path, problem *why);

/* Adds a shard that is in memory, and borrows the bytes. */
bool checkpoint_add_bytes(checkpoint *model, const void *bytes, size_t size, problem *why);

bool checkpoint_has(const checkpoint *model, const char *name);
bool checkpoint_get(checkpoint *model, const char *name, stored_tensor *tensor, problem *why);

/* Also after a failure. */
void checkpoint_close(checkpoint *model);

#endif
