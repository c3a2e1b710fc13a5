//! Hashing strings into buckets.

use std::num::Wrapping;

use siphasher::sip::SipHasher24;

use super::column::{bound, measure_strings, scalar_string};
use super::farmhash::{fingerprint, load, mix};
use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("Fingerprint", fingerprint_rows),
    host("StringToHashBucket", |attrs| buckets(attrs, murmur)),
    host("StringToHashBucketFast", |attrs| buckets(attrs, fingerprint)),
    host("StringToHashBucketStrong", |attrs| buckets(attrs, keyed(&attrs.get::<Vec<i64>>("key")?)?)),
];

const MURMUR: Wrapping<u64> = Wrapping(0xc6a4_a793_5bd1_e995);

/// MurmurHash64A with TensorFlow's seed.
fn murmur(text: &[u8]) -> u64 {
    let start = Wrapping(0xde_cafc_affe) ^ (Wrapping(text.len() as u64) * MURMUR);
    let hash = text.chunks(8).fold(start, |hash, bytes| {
        let word = if bytes.len() == 8 { mix(load(bytes) * MURMUR) * MURMUR } else { load(bytes) };
        (hash ^ word) * MURMUR
    });
    mix(mix(hash) * MURMUR).0
}

/// TensorFlow's `FingerprintCat64`.
pub fn concatenate(first: u64, second: u64) -> u64 {
    let joined = (Wrapping(first) ^ MURMUR ^ (mix(Wrapping(second) * MURMUR) * MURMUR)) * MURMUR;
    mix(mix(joined) * MURMUR).0
}

pub fn keyed(key: &[i64]) -> Result<impl Fn(&[u8]) -> u64 + Send + Sync + use<>> {
    let &[low, high] = key else { return Err(invalid!("the key has {} numbers, expected 2", key.len())) };
    let hasher = SipHasher24::new_with_keys(low as u64, high as u64);
    Ok(move |text: &[u8]| hasher.hash(text))
}

fn buckets(attrs: &Attrs, hash: impl Fn(&[u8]) -> u64 + Send + Sync + 'static) -> Result<Kernel> {
    let count = attrs.get::<usize>("num_buckets")? as u64;
    ensure!(count > 0, "`num_buckets` must be positive");
    kernel(move |inputs| measure_strings(inputs, |text| (hash(text) % count) as i64))
}

fn fingerprint_rows(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let (data, method) = (inputs.tensor(0)?, scalar_string(inputs, 1)?);
        ensure!(method == b"farmhash64", "the method is `{}`, expected `farmhash64`", method.escape_ascii());
        let &rows = data.dims().first().ok_or_else(|| invalid!("the data is a scalar, and has no rows"))?;
        bound((rows as usize).saturating_mul(8))?;
        let width = data.count() / rows.max(1) as usize;
        let hash = |text: &[u8]| fingerprint(text).to_le_bytes();
        let hashes = (0..rows as usize).flat_map(|row| match data.dtype().size() {
            0 if width == 1 => hash(&data.strings()[row]),
            0 => {
                hash(&data.strings()[row * width..][..width].iter().flat_map(|text| hash(text)).collect_vec())
            }
            size => hash(&data.bytes()[row * width * size..][..width * size]),
        });
        Ok([Tensor::new(&[rows, 8], &hashes.collect_vec())?])
    })
}
