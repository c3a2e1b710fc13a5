//! NumPy's npy and npz. bfloat16 is the two-byte void type.

use std::io::{Cursor, Read, Seek, Write};

use itertools::Itertools;
use npyz::{Endianness, NpyHeader, Order, TypeChar, TypeStr, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Fault;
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

pub fn read_archive(bytes: &[u8]) -> Result<Tensors, Fault> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))?;
    let mut tensors = Tensors::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let name = entry.name()?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let tensor = read_array(entry).map_err(|fault| format!("array `{name}`: {fault}"))?;
        tensors.insert(name, tensor);
    }
    Ok(tensors)
}

pub fn read_array(mut reader: impl Read) -> Result<Tensor, Fault> {
    let header = NpyHeader::from_reader(&mut reader)?;
    if header.uses_pickled_array() {
        return Err("it holds pickled Python objects, which are never loaded".into());
    }
    let npyz::DType::Plain(stored) = header.dtype() else {
        return Err("structured arrays are not tensors".into());
    };
    let mut dims: Vec<i64> = header.shape().iter().map(|&d| d.try_into()).try_collect()?;
    let fortran = header.order() == Order::Fortran;
    if fortran {
        dims.reverse();
    }
    let tensor = match stored.type_char() {
        TypeChar::ByteStr | TypeChar::UnicodeStr => {
            let file = npyz::NpyFile::with_header(header, &mut reader);
            let strings = match stored.type_char() {
                TypeChar::ByteStr => file.into_vec::<Vec<u8>>()?,
                _ => file.into_vec::<String>()?.into_iter().map_into().collect(),
            };
            Tensor::from_strings(&dims, strings)?
        }
        _ => read_numbers(&mut reader, &stored, dims)?,
    };
    // A zip entry's checksum is verified when its end is reached.
    std::io::copy(&mut reader, &mut std::io::sink())?;
    if fortran { reverse_axes(&tensor) } else { Ok(tensor) }
}

fn read_numbers(mut reader: impl Read, stored: &TypeStr, dims: Vec<i64>) -> Result<Tensor, Fault> {
    let name = stored.to_string();
    let &(dtype, _) = (TYPES.iter().find(|(_, known)| known[1..] == name[1..]))
        .ok_or_else(|| format!("NumPy type `{name}` is not supported"))?;
    Tensor::build(TensorType::new(dtype, dims), |bytes| {
        reader.read_exact(bytes)?;
        if stored.endianness() == Endianness::Big {
            (bytes.chunks_exact_mut(dtype.real().size())).for_each(<[u8]>::reverse);
        }
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(())
    })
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

pub fn write_archive(file: impl Write + Seek, tensors: &Tensors) -> Result<(), Fault> {
    let mut archive = ZipWriter::new(file);
    for (name, tensor) in tensors {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(tensor.bytes().len() >= 1 << 31);
        archive.start_file(format!("{name}.npy"), options)?;
        write_array(&mut archive, tensor).map_err(|fault| format!("`{name}`: {fault}"))?;
    }
    archive.finish()?;
    Ok(())
}

pub fn write_array(mut file: impl Write, tensor: &Tensor) -> Result<(), Fault> {
    let (_, name) = (TYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()))
        .ok_or("NumPy files cannot hold strings of any length; use .json")?;
    npyz::WriteOptions::new_header_only()
        .dtype(npyz::DType::Plain(name.parse()?))
        .shape(&tensor.dims().iter().map(|&d| d as u64).collect_vec())
        .writer(&mut file)
        .write_header_only()?;
    Ok(file.write_all(tensor.bytes())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn npy(header: &str, data: &[u8]) -> Result<Tensor, Fault> {
        let length = (header.len() as u16).to_le_bytes();
        read_array(&[b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat()[..])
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
