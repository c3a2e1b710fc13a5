/* The C API of tf2hlo. docs/c.md is its manual.
 *
 * Errors: a function that can fail returns NULL, or an error that you free. It then leaves NULL in its `out`.
 * Ownership: whatever you pass in stays yours, and is not used after the function returns. Whatever comes through
 * an `out` is yours to free, unless the function says otherwise. Each `_free` takes NULL too.
 * Threads: any number of threads may use an object at once, but none while it is being freed.
 * Text ends in a zero byte and is UTF-8, but for paths and the elements of string tensors. */

#ifndef TF2HLO_H
#define TF2HLO_H

/* cbindgen writes this file from capi/src: run `UPDATE_DOCS=1 scripts/test header`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A CPU, a GPU or a TPU. A model keeps its device open, so the two may be freed in any order.
typedef struct tf2hlo_device tf2hlo_device;

// Why a function failed.
typedef struct tf2hlo_error tf2hlo_error;

// A model on a device.
typedef struct tf2hlo_model tf2hlo_model;

// Outputs or state. It owns all that its tensors point at, and may outlive its model.
typedef struct tf2hlo_tensors tf2hlo_tensors;

// What kind of thing went wrong. Messages may be reworded and kinds stay, though more may come.
typedef int32_t tf2hlo_kind;

// The type of a tensor's elements. The numbers are those of TensorFlow's DataType.
typedef int32_t tf2hlo_dtype;

// An input or output as the model declares it.
typedef struct tf2hlo_port {
  const char *name;
  tf2hlo_dtype dtype;
  // The number of `dims`, or -1 if that may vary.
  int32_t rank;
  // A size that may vary is -1.
  const int64_t *dims;
  // An input that a call may leave out.
  bool optional;
} tf2hlo_port;

// One way to call a model.
typedef struct tf2hlo_signature {
  const char *name;
  const struct tf2hlo_port *inputs;
  size_t input_count;
  const struct tf2hlo_port *outputs;
  size_t output_count;
} tf2hlo_signature;

// A named array in row-major order. It owns nothing.
typedef struct tf2hlo_tensor {
  // NULL stands for a signature's only input.
  const char *name;
  tf2hlo_dtype dtype;
  // The number of `dims`.
  size_t rank;
  const int64_t *dims;
  const void *data;
  // The bytes at `data`, which must be just those of all the elements.
  size_t size;
} tf2hlo_tensor;

// Any bytes, with no zero byte to end them.
typedef struct tf2hlo_string {
  const char *data;
  size_t size;
} tf2hlo_string;

// A file could not be read, or it is a damaged bundle.
#define TF2HLO_FILE 1

// The model is not valid, or not for these sizes or values. TensorFlow would reject it too.
#define TF2HLO_INVALID 2

// An argument, the signature's name, the inputs or the state are not what the function or the model takes.
#define TF2HLO_INPUT 3

// A node failed while running, as it does in TensorFlow.
#define TF2HLO_CHECK 4

// TensorFlow can do this, and tf2hlo or this build of it cannot.
#define TF2HLO_UNSUPPORTED 5

// One of tf2hlo's limits was passed.
#define TF2HLO_LIMIT 6

// The device or its plugin cannot be used, or it failed.
#define TF2HLO_DEVICE 7

// A bug in tf2hlo.
#define TF2HLO_INTERNAL 8

#define TF2HLO_F32 1

#define TF2HLO_F64 2

#define TF2HLO_I32 3

#define TF2HLO_U8 4

#define TF2HLO_I16 5

#define TF2HLO_I8 6

// Each element is a tf2hlo_string.
#define TF2HLO_STRING 7

#define TF2HLO_C64 8

#define TF2HLO_I64 9

// Each element is a byte that is 0 or 1.
#define TF2HLO_BOOL 10

#define TF2HLO_BF16 14

#define TF2HLO_U16 17

#define TF2HLO_C128 18

#define TF2HLO_F16 19

#define TF2HLO_U32 22

#define TF2HLO_U64 23

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0". It is never freed.
const char *tf2hlo_version(void);

// Bounds the threads that compute at once in this process. Call it before opening a device.
struct tf2hlo_error *tf2hlo_set_threads(size_t count);

// Opens a device such as "cpu", "cuda:1" or "tpu". `plugin` is the path of a PJRT plugin, or NULL for the installed one.
struct tf2hlo_error *tf2hlo_device_open(const char *name,
                                        const char *plugin,
                                        struct tf2hlo_device **out);

void tf2hlo_device_free(struct tf2hlo_device *device);

// It is 0 for NULL.
tf2hlo_kind tf2hlo_error_kind(const struct tf2hlo_error *error);

// The text lives as long as the error. It is empty for NULL.
const char *tf2hlo_error_message(const struct tf2hlo_error *error);

void tf2hlo_error_free(struct tf2hlo_error *error);

// Loads a bundle, or with the whole library also a SavedModel, a GraphDef or MLIR. Those are compiled when they are called.
struct tf2hlo_error *tf2hlo_model_load(const struct tf2hlo_device *device,
                                       const char *path,
                                       struct tf2hlo_model **out);

void tf2hlo_model_free(struct tf2hlo_model *model);

// The name of a signature, counted from 0, or NULL past the last. It lives as long as the model.
const char *tf2hlo_model_signature_name(const struct tf2hlo_model *model, size_t index);

// Describes a signature. NULL names "serving_default", or else the only one. The model owns the description.
struct tf2hlo_error *tf2hlo_model_signature(const struct tf2hlo_model *model,
                                            const char *name,
                                            const struct tf2hlo_signature **out);

// Calls a signature, which NULL names as above. If the call fails, the variables stay as they were.
struct tf2hlo_error *tf2hlo_model_run(const struct tf2hlo_model *model,
                                      const char *signature,
                                      const struct tf2hlo_tensor *inputs,
                                      size_t count,
                                      struct tf2hlo_tensors **out);

// Gives the variables that calls have used or that were set. The rest have their saved values.
struct tf2hlo_error *tf2hlo_model_state(const struct tf2hlo_model *model, struct tf2hlo_tensors **out);

// Sets variables that signatures write. Nothing changes unless every tensor fits.
struct tf2hlo_error *tf2hlo_model_set_state(const struct tf2hlo_model *model,
                                            const struct tf2hlo_tensor *state,
                                            size_t count);

size_t tf2hlo_tensors_count(const struct tf2hlo_tensors *tensors);

// An array of all the tensors, which can be passed on as inputs or as state.
const struct tf2hlo_tensor *tf2hlo_tensors_items(const struct tf2hlo_tensors *tensors);

// The tensor of this name, or NULL.
const struct tf2hlo_tensor *tf2hlo_tensors_find(const struct tf2hlo_tensors *tensors, const char *name);

void tf2hlo_tensors_free(struct tf2hlo_tensors *tensors);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TF2HLO_H */
