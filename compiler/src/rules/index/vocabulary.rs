//! The text files that tables are filled from, with one entry on each line.

use tf2hlo_tensor::{Scalar, Tensor, TensorType};

use crate::rules::prelude::*;

/// What a line gives as its key or its value.
#[derive(Clone, Copy)]
enum Column {
    WholeLine,
    LineNumber,
    Field(usize),
}

pub struct Format {
    /// For the keys and for the values.
    columns: [Column; 2],
    delimiter: u8,
    /// How many lines are read, if not all.
    size: Option<usize>,
    /// TensorFlow adds this to line numbers and to `i32` fields, and to nothing else.
    offset: i64,
}

impl Format {
    pub fn of(op: &Op) -> Result<Self> {
        let column = |name| match op.attr::<i64>(name)? {
            -2 => Ok(Column::WholeLine),
            -1 => Ok(Column::LineNumber),
            index => index.try_into().map(Column::Field).map_err(|_| invalid!("`{name}` cannot be {index}")),
        };
        let &[delimiter] = op.attr::<String>("delimiter")?.as_bytes() else {
            return Err(invalid!("the delimiter must be one byte"));
        };
        let (size, offset) = (op.attr::<i64>("vocab_size")?, op.attr("offset")?);
        ensure!(size >= -1, "`vocab_size` cannot be {size}");
        let columns = [column("key_index")?, column("value_index")?];
        Ok(Self { columns, delimiter, size: size.try_into().ok(), offset })
    }

    /// The keys and the values, as vectors of these types.
    pub fn parse(&self, text: &[u8], [key, value]: [DType; 2]) -> Result<[Tensor; 2]> {
        let mut lines = text
            .split(|&byte| byte == b'\n')
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .collect_vec();
        lines.pop_if(|last| last.is_empty());
        if let Some(size) = self.size {
            ensure!(size <= lines.len(), "it has {} lines, and `vocab_size` is {size}", lines.len());
            lines.truncate(size);
        }
        if let Some(index) = lines.iter().position(|line| line.is_empty()) {
            return Err(invalid!("line {} is empty", index + 1));
        }
        Ok([self.column(&lines, self.columns[0], key)?, self.column(&lines, self.columns[1], value)?])
    }

    fn column(&self, lines: &[&[u8]], column: Column, dtype: DType) -> Result<Tensor> {
        let ty = TensorType::new(dtype, [lines.len() as i64]);
        let fields: Vec<&[u8]> = match column {
            Column::LineNumber => {
                ensure!(dtype == DType::I64, "a line number is i64, and the table takes {dtype}");
                return Ok(Tensor::from_scalars(ty, (i128::from(self.offset)..).take(lines.len()))?);
            }
            Column::WholeLine => {
                ensure!(
                    dtype.is_integer() || dtype == DType::String,
                    "a whole line cannot be read as {dtype}"
                );
                lines.to_vec()
            }
            Column::Field(index) => (lines.iter().zip(1_usize..))
                .map(|(line, number)| {
                    let field = line.split(|&byte| byte == self.delimiter).nth(index);
                    field.ok_or_else(|| invalid!("line {number} has no column {index}"))
                })
                .try_collect()?,
        };
        if dtype == DType::String {
            return Ok(Tensor::from_strings(&ty.dims, fields.into_iter().map(<[u8]>::to_vec).collect())?);
        }
        let parse = |(field, line): (&[u8], usize)| {
            let number = self.number(field, dtype);
            number.ok_or_else(|| {
                invalid!("`{}` in line {line} cannot be read as {dtype}", field.escape_ascii())
            })
        };
        let numbers: Vec<_> = fields.into_iter().zip(1..).map(parse).try_collect()?;
        Ok(Tensor::from_scalars(ty, numbers)?)
    }

    fn number(&self, field: &[u8], dtype: DType) -> Option<Scalar> {
        let text = str::from_utf8(field.trim_ascii()).ok()?;
        Some(match dtype {
            DType::I32 => text.parse::<i32>().ok()?.wrapping_add(self.offset as i32).into(),
            DType::I64 => text.parse::<i64>().ok()?.into(),
            DType::F32 => text.parse::<f32>().ok()?.into(),
            DType::F64 => text.parse::<f64>().ok()?.into(),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Column::{Field, LineNumber, WholeLine};
    use super::*;

    fn read(text: &str, columns: [Column; 2], value: DType, size: Option<usize>) -> String {
        let format = Format { columns, delimiter: b',', size, offset: 10 };
        match format.parse(text.as_bytes(), [DType::I64, value]) {
            Ok([keys, values]) => format!("{keys} -> {values}"),
            Err(error) => error.to_string(),
        }
    }

    fn numbered(text: &str, size: Option<usize>) -> String {
        read(text, [WholeLine, LineNumber], DType::I64, size)
    }

    #[test]
    fn line_endings_do_not_matter() {
        for text in ["7\n-3\n", "7\r\n-3\r\n", "7\n-3", " +7 \r\n-3\r"] {
            assert_eq!(numbered(text, None), "i64[2] 7 -3 -> i64[2] 10 11");
        }
    }

    #[test]
    fn lines_past_the_size_are_not_read() {
        assert_eq!(numbered("7\n\nword\n", Some(1)), "i64[1] 7 -> i64[1] 10");
    }

    #[test]
    fn of_the_fields_only_i32_is_offset() {
        let columns = [Field(2), Field(0)];
        assert_eq!(read("1,x,5\n", columns, DType::I32, None), "i64[1] 5 -> i32[1] 11");
        assert_eq!(read("1.5,x,5\n", columns, DType::F32, None), "i64[1] 5 -> f32[1] 1.5");
    }

    #[test]
    fn errors_say_where() {
        assert_eq!(numbered("7\n\n8\n", None), "line 2 is empty");
        assert_eq!(numbered("7\n", Some(2)), "it has 1 lines, and `vocab_size` is 2");
        assert_eq!(numbered("7\nx\n", None), "`x` in line 2 cannot be read as i64");
        assert_eq!(read("7\n", [Field(0), Field(1)], DType::I64, None), "line 1 has no column 1");
    }
}
