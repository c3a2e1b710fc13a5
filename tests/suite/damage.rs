//! Damaged and oversized input is refused quickly, by its cause.
