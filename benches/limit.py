"""The machine's multiply-add limit in f32, from a loop that does nothing else on every core."""

import os
import subprocess
import tempfile
from pathlib import Path

SOURCE = r"""
#include <stdio.h>
#include <time.h>
#ifdef __AVX512F__
typedef float vector __attribute__((vector_size(64)));
#else
typedef float vector __attribute__((vector_size(32)));
#endif
int main(int count, char **arguments) {
    enum { SUMS = 12, STEPS = 100000000 };
    vector sums[SUMS], factor = (vector){0} + 0.7f / count, term = factor * factor;
    struct timespec start, end;
    for (int n = 0; n < SUMS; n++) sums[n] = factor * (float)n;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int step = 0; step < STEPS; step++) {
        #pragma GCC unroll 12
        for (int n = 0; n < SUMS; n++) sums[n] = sums[n] * factor + term;
    }
    clock_gettime(CLOCK_MONOTONIC, &end);
    for (int n = 1; n < SUMS; n++) sums[0] += sums[n];
    double seconds = end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9;
    printf("%f %f\n", 2.0 * SUMS * STEPS * (sizeof(vector) / sizeof(float)) / seconds, sums[0][0]);
}
"""


def measure() -> float:
    """In operations a second: the best of three runs."""
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "limit")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-x", "c", "-", "-o", str(program)]
        subprocess.run(["cc", *flags], input=SOURCE, text=True, check=True)

        def once() -> float:
            runs = [subprocess.Popen([program], stdout=subprocess.PIPE) for _ in os.sched_getaffinity(0)]
            return sum(float(run.communicate()[0].split()[0]) for run in runs)

        return max(once() for _ in range(3))
