/* Uses every function of the header: `api COUNTER STRINGS`, each a model or a bundle. It is also built as C++. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include <tf2hlo.h>

static void expect(int line, tf2hlo_error *error, tf2hlo_kind kind, const char *text) {
    const int is_right = tf2hlo_error_kind(error) == kind && strstr(tf2hlo_error_message(error), text);
    if (!is_right) fprintf(stderr, "line %d: %d, %s\n", line, tf2hlo_error_kind(error), tf2hlo_error_message(error));
    assert(is_right);
    tf2hlo_error_free(error);
}
#define OK(call) expect(__LINE__, call, 0, "")
#define FAILS(call, kind, text) expect(__LINE__, call, kind, text)

static const int64_t TWO[] = {2};
static const float AMOUNT[] = {1, 2};
static const tf2hlo_tensor INPUT = {"amount", TF2HLO_F32, 1, TWO, AMOUNT, sizeof AMOUNT};

static float total(const tf2hlo_model *model) {
    tf2hlo_tensors *outputs;
    OK(tf2hlo_model_run(model, "read", NULL, 0, &outputs));
    const float first = *(const float *)tf2hlo_tensors_find(outputs, "total")->data;
    tf2hlo_tensors_free(outputs);
    return first;
}

static void *add_five_times(void *model) {
    for (int call = 0; call < 5; call++) {
        tf2hlo_tensors *outputs;
        OK(tf2hlo_model_run((const tf2hlo_model *)model, NULL, &INPUT, 1, &outputs));
        tf2hlo_tensors_free(outputs);
    }
    return NULL;
}

static void signatures(const tf2hlo_model *model) {
    assert(tf2hlo_model_signature_name(model, 1) && !tf2hlo_model_signature_name(model, 2));
    const tf2hlo_signature *signature;
    OK(tf2hlo_model_signature(model, NULL, &signature));
    assert(!strcmp(signature->name, "serving_default") && signature->input_count == 1 && signature->output_count == 1);
    const tf2hlo_port input = signature->inputs[0];
    assert(!strcmp(input.name, "amount") && input.dtype == TF2HLO_F32 && input.rank == 1 && input.dims[0] == 2 && !input.optional);
    assert(!strcmp(signature->outputs[0].name, "total"));
    FAILS(tf2hlo_model_signature(model, "nope", &signature), TF2HLO_INPUT, "nope");
    assert(!signature);
}

static void state_and_threads(tf2hlo_model *model) {
    const float start = total(model);
    add_five_times(model);
    const float step = total(model) - start;
    tf2hlo_tensors *state;
    OK(tf2hlo_model_state(model, &state));
    pthread_t threads[4];
    for (int at = 0; at < 4; at++) pthread_create(&threads[at], NULL, add_five_times, model);
    for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL);
    assert(step > 0 && total(model) == start + 5 * step);
    OK(tf2hlo_model_set_state(model, tf2hlo_tensors_items(state), tf2hlo_tensors_count(state)));
    assert(total(model) == start + step);
    FAILS(tf2hlo_model_set_state(model, &INPUT, 1), TF2HLO_INPUT, "amount");
    tf2hlo_tensors_free(state);
}

static void mistakes(const tf2hlo_model *model) {
    const float huge[] = {1e9f, 1e9f};
    const int64_t negative[] = {-2};
    const struct { tf2hlo_tensor input; tf2hlo_kind kind; const char *text; } cases[] = {
        {{"amount", TF2HLO_F32, 1, TWO, huge, sizeof huge}, TF2HLO_CHECK, "Assert"},
        {{"amount", TF2HLO_F32, 1, TWO, AMOUNT, 2}, TF2HLO_INPUT, "takes 8 bytes"},
        {{"amount", 99, 1, TWO, AMOUNT, 8}, TF2HLO_INPUT, "99 is not"},
        {{"amount", TF2HLO_F32, 1, negative, AMOUNT, 8}, TF2HLO_INPUT, "negative"},
        {{"amount", TF2HLO_F32, 1, NULL, AMOUNT, 8}, TF2HLO_INPUT, "`dims` is NULL"},
        {{"amount", TF2HLO_F32, 1, TWO, NULL, 8}, TF2HLO_INPUT, "`data` is NULL"},
        {{"\xff", TF2HLO_F32, 1, TWO, AMOUNT, 8}, TF2HLO_INPUT, "not UTF-8"},
        {{"other", TF2HLO_F32, 1, TWO, AMOUNT, 8}, TF2HLO_INPUT, "no input `other`"},
    };
    tf2hlo_tensors *outputs;
    for (size_t at = 0; at < sizeof cases / sizeof *cases; at++) {
        FAILS(tf2hlo_model_run(model, NULL, &cases[at].input, 1, &outputs), cases[at].kind, cases[at].text);
        assert(!outputs && !tf2hlo_tensors_count(outputs) && !tf2hlo_tensors_items(outputs));
    }
    FAILS(tf2hlo_model_run(NULL, NULL, &INPUT, 1, &outputs), TF2HLO_INPUT, "`model` is NULL");
    FAILS(tf2hlo_model_run(model, NULL, &INPUT, 1, NULL), TF2HLO_INPUT, "`out` is NULL");
}

static void strings(const tf2hlo_device *device, const char *path) {
    tf2hlo_model *model;
    OK(tf2hlo_model_load(device, path, &model));
    const tf2hlo_string words[] = {{"a\0b", 3}, {NULL, 0}};
    const tf2hlo_tensor input = {NULL, TF2HLO_STRING, 1, TWO, words, sizeof words};
    tf2hlo_tensors *outputs;
    OK(tf2hlo_model_run(model, NULL, &input, 1, &outputs));
    tf2hlo_model_free(model);
    const tf2hlo_tensor *items = tf2hlo_tensors_items(outputs);
    const tf2hlo_string *twice = (const tf2hlo_string *)items[0].data;
    assert(items[0].dtype == TF2HLO_STRING && twice[0].size == 6 && !memcmp(twice[0].data, "a\0ba\0b", 6) && !twice[1].size);
    assert(items[1].dtype == TF2HLO_I32 && items[1].dims[0] == 2 && *(const int32_t *)items[1].data == 3);
    assert(!tf2hlo_tensors_find(outputs, "nope"));
    tf2hlo_tensors_free(outputs);
}

int main(int argc, char **argv) {
    assert(argc == 3 && strchr(tf2hlo_version(), '.'));
    FAILS(tf2hlo_set_threads(0), TF2HLO_INPUT, "threads");
    OK(tf2hlo_set_threads(2));
    tf2hlo_device *device;
    tf2hlo_model *model;
    FAILS(tf2hlo_device_open("abacus", NULL, &device), TF2HLO_DEVICE, "abacus");
    OK(tf2hlo_device_open("cpu", NULL, &device));
    FAILS(tf2hlo_model_load(device, "nowhere", &model), TF2HLO_FILE, "nowhere");
    strings(device, argv[2]);
    OK(tf2hlo_model_load(device, argv[1], &model));
    tf2hlo_device_free(device);
    signatures(model);
    state_and_threads(model);
    mistakes(model);
    tf2hlo_model_free(model);
    tf2hlo_model_free(NULL);
    return 0;
}
