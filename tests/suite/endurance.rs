//! Long-running use: threads, many calls, many loads, and a `compile` that is cut short.
