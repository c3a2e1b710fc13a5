/* Reads a drawn digit with the model of examples/digits, or with a bundle of it.
 *
 *   cc digits.c $(pkg-config --cflags --libs tf2hlo) -o digits && ./digits ../digits/model
 */
#include <stdio.h>
#include <stdlib.h>

#include <tf2hlo.h>

static const char *SEVEN[12] = {
    "............", "..########..", "........##..", "........#...", ".......##...", ".......#....",
    "......##....", "......#.....", ".....##.....", ".....#......", "....##......", "............",
};

static void check(tf2hlo_error *error) {
    if (error) {
        fprintf(stderr, "error: %s\n", tf2hlo_error_message(error));
        tf2hlo_error_free(error);
        exit(1);
    }
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s MODEL\n", argv[0]);
        return 2;
    }
    tf2hlo_device *device;
    tf2hlo_model *model;
    check(tf2hlo_device_open("cpu", NULL, &device));
    check(tf2hlo_model_load(device, argv[1], &model));

    float pixels[12][12];
    for (int row = 0; row < 12; row++)
        for (int column = 0; column < 12; column++) pixels[row][column] = SEVEN[row][column] == '#';
    const int64_t dims[] = {1, 12, 12};
    const tf2hlo_tensor picture = {"picture", TF2HLO_F32, 3, dims, pixels, sizeof pixels};

    tf2hlo_tensors *outputs;
    check(tf2hlo_model_run(model, NULL, &picture, 1, &outputs));
    const int32_t *digit = tf2hlo_tensors_find(outputs, "digit")->data;
    const float *confidence = tf2hlo_tensors_find(outputs, "confidence")->data;
    printf("%d (%.1f%%)\n", digit[0], 100 * confidence[0]);

    tf2hlo_tensors_free(outputs);
    tf2hlo_model_free(model);
    tf2hlo_device_free(device);
    return 0;
}
