//! NumPy's npy and npz. bfloat16 is the two-byte void type.

use std::io::{Cursor, ErrorKind, Read, Seek, Write};

use itertools::Itertools;
use npyz::{Endianness, TypeChar, TypeStr, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Fault;
use super::npy_header::Header;
use crate::{DType, Tensor, TensorType, Tensors};

const TYPES: [(DType, &str); 15] = [
    (DType::Bool, "|b1"),
    (DType::I8, "|i1"),
    (DType::I16, "<i2"),
    (DType::I32, "<i4"),
    (DType::I64, "<i8"),
    (DType::U8, "|u1"),
    (DType::U16, "<u2"),
    (DType::U32, "<u4"),
    (DType::U64, "<u8"),
    (DType::F16, "<f2"),
    (DType::BF16, "|V2"),
    (DType::F32, "<f4"),
    (DType::F64, "<f8"),
    (DType::C64, "<c8"),
    (DType::C128, "<c16"),
];

/// The arrays of a file may take this much memory, or this many times the file's size.
const EXPANSION: (usize, usize) = (4 << 30, 100);
/// What a string takes in memory besides its bytes.
const STRING_BYTES: usize = size_of::<Vec<u8>>();

/// The bytes of memory that a file's arrays may still take.
struct Allowance(usize);

impl Allowance {
    fn of(file: &[u8]) -> Self {
        Self(EXPANSION.0.max(EXPANSION.1 * file.len()))
    }

    fn take(&mut self, ty: &TensorType, element_bytes: usize) -> Result<(), Fault> {
        self.0 = self.0.checked_sub(ty.count()?.saturating_mul(element_bytes)).ok_or_else(|| {
            format!(
                "a {ty} is over the limit of 4 GiB or 100 times the file's size; \
                 the file is damaged, or must be saved without compression"
            )
        })?;
        Ok(())
    }
}

pub fn read_archive(bytes: &[u8]) -> Result<Tensors, Fault> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))
        .map_err(|error| format!("it is damaged, or is not what `numpy.savez` writes ({error})"))?;
    let (mut tensors, mut allowance) = (Tensors::new(), Allowance::of(bytes));
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let name = entry.name()?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let tensor = read_entry(entry, &mut allowance).map_err(|fault| format!("array `{name}`: {fault}"))?;
        if tensors.insert(name.clone(), tensor).is_some() {
            return Err(format!("it has two arrays named `{name}`").into());
        }
    }
    Ok(tensors)
}

pub fn read_array(bytes: &[u8]) -> Result<Tensor, Fault> {
    read_entry(bytes, &mut Allowance::of(bytes))
}

fn read_entry(mut reader: impl Read, allowance: &mut Allowance) -> Result<Tensor, Fault> {
    let Header { stored, mut dims, is_fortran } = Header::read(&mut reader)?;
    if is_fortran {
        dims.reverse();
    }
    let tensor = match stored.type_char() {
        TypeChar::ByteStr | TypeChar::UnicodeStr => read_strings(&mut reader, &stored, dims, allowance)?,
        _ => read_numbers(&mut reader, &stored, dims, allowance)?,
    };
    // A zip entry's checksum is verified when its end is reached.
    std::io::copy(&mut reader, &mut std::io::sink())?;
    if is_fortran { reverse_axes(&tensor) } else { Ok(tensor) }
}

fn read_data(mut reader: impl Read, bytes: &mut [u8]) -> Result<(), Fault> {
    reader.read_exact(bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => format!("it is truncated: expected {} bytes of data", bytes.len()).into(),
        _ => error.into(),
    })
}

fn read_numbers(
    reader: impl Read,
    stored: &TypeStr,
    dims: Vec<i64>,
    allowance: &mut Allowance,
) -> Result<Tensor, Fault> {
    let name = stored.to_string();
    let &(dtype, _) = (TYPES.iter().find(|(_, known)| known[1..] == name[1..]))
        .ok_or_else(|| format!("NumPy type `{name}` is not supported; convert the array with `astype`"))?;
    let ty = TensorType::new(dtype, dims);
    allowance.take(&ty, dtype.size())?;
    Tensor::build(ty, |bytes| {
        read_data(reader, bytes)?;
        if stored.endianness() == Endianness::Big {
            (bytes.chunks_exact_mut(dtype.real().size())).for_each(<[u8]>::reverse);
        }
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(())
    })
}

/// Zeros pad each string to the array's width, so none ends in a zero. Unicode becomes UTF-8.
fn read_strings(
    reader: impl Read,
    stored: &TypeStr,
    dims: Vec<i64>,
    allowance: &mut Allowance,
) -> Result<Tensor, Fault> {
    let (ty, is_unicode) = (TensorType::new(DType::String, dims), stored.type_char() == TypeChar::UnicodeStr);
    let width = (stored.size_field() as usize).saturating_mul(if is_unicode { 4 } else { 1 });
    allowance.take(&ty, width.saturating_add(STRING_BYTES))?;
    let count = ty.count()?;
    let padded = Tensor::build(TensorType::new(DType::U8, [(count * width) as i64]), |bytes| {
        read_data(reader, bytes)
    })?;
    let code = if stored.endianness() == Endianness::Big { u32::from_be_bytes } else { u32::from_le_bytes };
    let string = |index: usize| -> Result<Vec<u8>, Fault> {
        let bytes = &padded.bytes()[index * width..][..width];
        if !is_unicode {
            return Ok(bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)].into());
        }
        let text: Option<String> =
            bytes.as_chunks().0.iter().map(|&unit| char::from_u32(code(unit))).collect();
        Ok(text.ok_or_else(|| format!("string {index} is not valid Unicode"))?.trim_end_matches('\0').into())
    };
    Ok(Tensor::from_strings(&ty.dims, (0..count).map(string).try_collect()?)?)
}

fn reverse_axes(tensor: &Tensor) -> Result<Tensor, Fault> {
    let dims = tensor.dims().iter().rev().copied().collect_vec();
    let sources = (0..tensor.count()).map(|index| {
        let sizes = tensor.dims().iter().map(|&size| size as usize);
        let step = |(rest, source), size| (rest / size, source * size + rest % size);
        sizes.fold((index, 0), step).1
    });
    if tensor.dtype() == DType::String {
        let strings = sources.map(|source| tensor.strings()[source].clone());
        return Ok(Tensor::from_strings(&dims, strings.collect())?);
    }
    let size = tensor.dtype().size();
    Tensor::build(TensorType::new(tensor.dtype(), dims), |bytes| {
        for (element, source) in bytes.chunks_exact_mut(size).zip(sources) {
            element.copy_from_slice(&tensor.bytes()[source * size..][..size]);
        }
        Ok(())
    })
}

pub fn write_archive(mut file: impl Write + Seek, tensors: &Tensors) -> Result<(), Fault> {
    // A pipe cannot go back to an entry's header, so there the size and the checksum follow the entry.
    match file.stream_position() {
        Ok(_) => fill_archive(ZipWriter::new(file), tensors),
        Err(_) => fill_archive(ZipWriter::new_stream(file), tensors),
    }
}

fn fill_archive(mut archive: ZipWriter<impl Write + Seek>, tensors: &Tensors) -> Result<(), Fault> {
    for (name, tensor) in tensors {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(tensor.bytes().len() + tensor.strings().len() * string_width(tensor) >= 1 << 31);
        archive.start_file(format!("{name}.npy"), options)?;
        write_array(&mut archive, tensor).map_err(|fault| format!("`{name}`: {fault}"))?;
    }
    archive.finish()?;
    Ok(())
}

/// Strings are padded with zeros to the longest.
fn string_width(tensor: &Tensor) -> usize {
    tensor.strings().iter().map(Vec::len).max().unwrap_or(0).max(1)
}

pub fn write_array(mut file: impl Write, tensor: &Tensor) -> Result<(), Fault> {
    if let Some(index) = tensor.strings().iter().position(|string| string.ends_with(&[0])) {
        return Err(format!("string {index} ends in a zero byte, which NumPy would drop; use .json").into());
    }
    let width = string_width(tensor);
    let number = TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype());
    let name = number.map_or_else(|| format!("|S{width}"), |(_, name)| (*name).to_owned());
    npyz::WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(name.parse()?))
        .shape(&tensor.dims().iter().map(|&d| d as u64).collect_vec())
        .writer(&mut file)
        .write_header_only()?;
    for string in tensor.strings() {
        file.write_all(&[string, &vec![0; width - string.len()][..]].concat())?;
    }
    Ok(file.write_all(tensor.bytes())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn npy(header: &str, data: &[u8]) -> Result<Tensor, Fault> {
        let length = (header.len() as u16).to_le_bytes();
        read_array(&[b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat())
    }

    fn plain(descr: &str, shape: &str, data: &[u8]) -> Result<Tensor, Fault> {
        npy(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n"), data)
    }

    #[test]
    fn strings_lose_their_padding_only() {
        let expected = Tensor::from_strings(&[2], vec![b"a\0b".into(), vec![]]).unwrap();
        assert_eq!(plain("'|S4'", "(2,)", b"a\0b\0\0\0\0\0").unwrap(), expected);
        let expected = Tensor::from_strings(&[], vec!["\u{100}".into()]).unwrap();
        assert_eq!(plain("'<U2'", "()", &[0, 1, 0, 0, 0, 0, 0, 0]).unwrap(), expected);
        assert_eq!(plain("'>U2'", "()", &[0, 0, 1, 0, 0, 0, 0, 0]).unwrap(), expected);
    }

    #[test]
    fn sizes_may_be_python_2_longs() {
        assert_eq!(plain("'|u1'", "(1L, 2L)", &[3, 4]).unwrap(), Tensor::new(&[1, 2], &[3_u8, 4]).unwrap());
    }

    #[test]
    fn headers_that_lie_are_refused_by_their_cause() {
        let nested = "(".repeat(40) + &")".repeat(40);
        for (descr, shape, cause) in [
            ("'<f4'", "(2,)", "truncated: expected 8 bytes"),
            ("'<f4'", "(4294967296, 4294967296)", "over the limit"),
            ("'<f4'", "(10000000000,)", "over the limit of 4 GiB"),
            ("'|S0'", "(100000000000,)", "over the limit of 4 GiB"),
            ("'|S100000000000'", "(1,)", "over the limit of 4 GiB"),
            ("'<U1'", "()", "string 0 is not valid Unicode"),
            ("'<f4'", "(-1,)", "negative"),
            ("'<f4'", &nested, "header is not valid"),
            ("'<f4'", &"[".repeat(40_000), "header is not valid"),
            ("[('a', '<f4')]", "(1,)", "structured"),
            ("'<M8[ns]'", "(0,)", "astype"),
        ] {
            let error = plain(descr, shape, &[255; 4]).unwrap_err().to_string();
            assert!(error.contains(cause), "{descr}: {error}");
        }
    }

    #[test]
    fn fortran_order_and_big_endian_are_undone() {
        let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
        let tensor = npy(header, &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6]).unwrap();
        assert_eq!(tensor, Tensor::new(&[2, 3], &[1_i16, 2, 3, 4, 5, 6]).unwrap());
    }

    #[test]
    fn pickles_are_refused() {
        let error = npy("{'descr': '|O', 'fortran_order': False, 'shape': (1,), }\n", b"x");
        assert!(error.unwrap_err().to_string().contains("pickled"));
    }
}
