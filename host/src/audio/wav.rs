//! WAV files of 16-bit PCM, the only kind that TensorFlow reads or writes.

use tf2hlo_tensor::memory;

use crate::prelude::*;
use crate::text::column::{bound, scalar_string};

const FULL_SCALE: f32 = 32768.0;
const PCM: u16 = 1;
/// The chunks that TensorFlow skips before the format. After it, any may come.
const LEADING_CHUNKS: [&[u8; 4]; 8] =
    [b"JUNK", b"bext", b"iXML", b"qlty", b"mext", b"levl", b"link", b"axml"];

/// The bytes that remain of a file.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| invalid!("the WAV file is truncated"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// The file may end before all are skipped.
    fn skip(&mut self, count: usize) {
        self.0 = self.0.get(count..).unwrap_or_default();
    }

    /// Reads up to the end of the format chunk, and gives the channels and the sample rate.
    fn format(&mut self) -> Result<(usize, u32)> {
        let is_wav = matches!(self.bytes(12), Ok([b'R', b'I', b'F', b'F', .., b'W', b'A', b'V', b'E']));
        ensure!(is_wav, "the bytes are not a WAV file");
        let size = loop {
            let (name, size) = (self.array()?, self.u32()? as usize);
            if name == *b"fmt " {
                break size;
            }
            ensure!(
                LEADING_CHUNKS.contains(&&name),
                "the WAV file has a chunk `{}` before its format",
                name.escape_ascii()
            );
            self.bytes(size)?;
        };
        ensure!(matches!(size, 16 | 18), "the WAV file's format takes {size} bytes, expected 16 or 18");
        let (encoding, channels, rate) = (self.u16()?, self.u16()?, self.u32()?);
        let (second_bytes, frame_bytes, bits) = (self.u32()?, self.u16()?, self.u16()?);
        ensure!(encoding == PCM, "the WAV file has encoding {encoding}, expected 1, which is PCM");
        ensure!(bits == 16, "the WAV file has samples of {bits} bits, expected 16");
        ensure!(channels > 0, "the WAV file has no channels");
        let frame = 2 * u64::from(channels);
        ensure!(
            u64::from(frame_bytes) == frame && u64::from(second_bytes) == frame * u64::from(rate),
            "the WAV file's {frame_bytes} bytes a frame and {second_bytes} a second \
             do not fit {channels} channels at {rate} Hz"
        );
        self.skip(size - 16);
        Ok((channels.into(), rate))
    }

    /// The whole frames of the one data chunk. As in TensorFlow, a chunk of odd size has no padding.
    fn data(&mut self, frame_bytes: usize) -> Result<&'a [u8]> {
        let mut data = None;
        while !self.0.is_empty() {
            let (name, size) = (self.array()?, self.u32()? as usize);
            ensure!(size < 1 << 31, "the WAV file's chunk `{}` claims {size} bytes", name.escape_ascii());
            if name == *b"data" {
                ensure!(data.is_none(), "the WAV file has more than one data chunk");
                data = Some(self.bytes(size - size % frame_bytes)?);
            } else {
                self.skip(size);
            }
        }
        data.ok_or_else(|| invalid!("the WAV file has no data chunk"))
    }
}

/// A size that is the file's own if the attribute is -1.
fn desired(attrs: &Attrs, name: &'static str) -> Result<Option<usize>> {
    let size: i64 = attrs.get(name)?;
    ensure!((-1..=i32::MAX.into()).contains(&size), "`{name}` is {size}, expected -1 or a size");
    Ok(size.try_into().ok())
}

/// Further frames are silent, and further channels repeat the last one.
pub fn decode(attrs: &Attrs) -> Result<Kernel> {
    let (frames, channels) = (desired(attrs, "desired_samples")?, desired(attrs, "desired_channels")?);
    kernel(move |inputs| {
        let mut file = Reader(scalar_string(inputs, 0)?);
        let (stored, rate) = file.format()?;
        let data = file.data(2 * stored)?.as_chunks().0.chunks_exact(stored);
        let (frames, channels) = (frames.unwrap_or(data.len()), channels.unwrap_or(stored));
        let samples = data.flat_map(|frame| {
            (0..channels).map(move |at| f32::from(i16::from_le_bytes(frame[at.min(stored - 1)])) / FULL_SCALE)
        });
        let samples = samples.chain(std::iter::repeat(0.0)).take(frames * channels);
        Ok([
            Tensor::from_values(&[frames as i64, channels as i64], samples)?,
            Tensor::new(&[], &[rate as i32])?,
        ])
    })
}

pub fn encode(_: &Attrs) -> Result<Kernel> {
    kernel(|inputs| {
        let (audio, rate) = (inputs.ranked(0, 2)?, inputs.int_scalar(1)?);
        let (channels, data_bytes) = (audio.dims()[1], 2 * audio.count());
        ensure!(rate > 0, "`sample_rate` is {rate}, and must be positive");
        ensure!((1..1 << 16).contains(&channels), "the audio has {channels} channels, expected 1 to 65535");
        bound(data_bytes)?;
        let (channels, rate) = (channels as u32, rate as u32);
        let format: &[&[u8]] = &[
            &PCM.to_le_bytes(),
            &(channels as u16).to_le_bytes(),
            &rate.to_le_bytes(),
            &rate.wrapping_mul(2 * channels).to_le_bytes(),
            &((2 * channels) as u16).to_le_bytes(),
            &16_u16.to_le_bytes(),
        ];
        let [all, format_size, data_size] =
            [36 + data_bytes, 16, data_bytes].map(|it| (it as u32).to_le_bytes());
        let header: &[&[u8]] =
            &[b"RIFF", &all, b"WAVEfmt ", &format_size, &format.concat(), b"data", &data_size];
        let mut file = memory::reserved(44 + data_bytes)?;
        file.extend(header.concat());
        let samples = audio.values::<f32>()?;
        file.extend(samples.iter().flat_map(|sample| ((sample * FULL_SCALE).round() as i16).to_le_bytes()));
        Ok([Tensor::from_strings(&[], vec![file])?])
    })
}
