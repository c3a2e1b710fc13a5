// Reads a drawn digit with the model of examples/digits, or with a bundle of it.
//
//	go run . ../digits/model
package main

// #cgo pkg-config: tf2hlo
// #include <stdlib.h>
// #include <tf2hlo.h>
//
// // Go may not pass memory that holds pointers to its own, so the tensor is put together here.
// static tf2hlo_error *run(tf2hlo_model *model, float *pixels, size_t size, tf2hlo_tensors **out) {
//     const int64_t dims[] = {1, 12, 12};
//     const tf2hlo_tensor picture = {"picture", TF2HLO_F32, 3, dims, pixels, size};
//     return tf2hlo_model_run(model, NULL, &picture, 1, out);
// }
import "C"

import (
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"unsafe"
)

const seven = `
............ ..########.. ........##.. ........#... .......##... .......#....
......##.... ......#..... .....##..... .....#...... ....##...... ............`

func check(failure *C.tf2hlo_error) error {
	if failure == nil {
		return nil
	}
	defer C.tf2hlo_error_free(failure)
	return errors.New(C.GoString(C.tf2hlo_error_message(failure)))
}

// first gives the first element of an output.
func first[T any](outputs *C.tf2hlo_tensors, name string) T {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return *(*T)(C.tf2hlo_tensors_find(outputs, text).data)
}

func readDigit(path string) error {
	cpu, file := C.CString("cpu"), C.CString(path)
	defer C.free(unsafe.Pointer(cpu))
	defer C.free(unsafe.Pointer(file))

	var device *C.tf2hlo_device
	if err := check(C.tf2hlo_device_open(cpu, nil, &device)); err != nil {
		return err
	}
	defer C.tf2hlo_device_free(device)
	var model *C.tf2hlo_model
	if err := check(C.tf2hlo_model_load(device, file, &model)); err != nil {
		return err
	}
	defer C.tf2hlo_model_free(model)

	var pixels [12 * 12]C.float
	for index, pixel := range strings.Join(strings.Fields(seven), "") {
		if pixel == '#' {
			pixels[index] = 1
		}
	}
	var outputs *C.tf2hlo_tensors
	if err := check(C.run(model, &pixels[0], C.size_t(unsafe.Sizeof(pixels)), &outputs)); err != nil {
		return err
	}
	defer C.tf2hlo_tensors_free(outputs)
	fmt.Printf("%d (%.1f%%)\n", first[int32](outputs, "digit"), 100*first[float32](outputs, "confidence"))
	return nil
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: digits MODEL")
	}
	if err := readDigit(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
