//! Ragged tensors as variants, which is how loops and lists carry them.

use super::*;

struct Ragged {
    /// The row splits of each ragged axis, outermost first.
    splits: Vec<Vec<i64>>,
    values: Tensor,
}

impl Ragged {
    fn of(parts: &[Value]) -> Result<Self> {
        let (inputs, rank) = (Inputs(parts), parts.len().saturating_sub(1));
        let splits: Vec<_> = (0..rank).map(|axis| inputs.int_vector(axis)).try_collect()?;
        let ragged = Self { splits, values: inputs.tensor(rank)?.clone() };
        for (axis, splits) in ragged.splits.iter().enumerate() {
            let (rows, last) = (ragged.rows_at(axis + 1)?, splits.last().copied().unwrap_or(0));
            let is_valid = splits.first() == Some(&0) && splits.is_sorted() && last <= rows;
            ensure!(is_valid, "the row splits of axis {axis} do not rise from 0 to at most {rows}");
        }
        Ok(ragged)
    }

    fn rows_at(&self, axis: usize) -> Result<i64> {
        self.splits.get(axis).map_or_else(|| row_count(&self.values), |splits| Ok(splits.len() as i64 - 1))
    }

    fn row(&self, row: i64) -> Result<Self> {
        let (mut start, mut end, mut splits) = (row, row + 1, Vec::new());
        for own in &self.splits {
            let part = &own[start as usize..=end as usize];
            (start, end) = (part[0], part[part.len() - 1]);
            splits.push(part.iter().map(|split| split - start).collect());
        }
        let values = narrow(&self.values, 0, start, end - start)?;
        Ok(match splits.is_empty() {
            true => Self { splits, values: values.reshape(&values.dims()[1..])? },
            false => Self { splits: splits.split_off(1), values },
        })
    }

    fn parts(self, dtype: DType) -> Result<Vec<Value>> {
        let splits = self.splits.iter().map(|splits| vector(dtype, splits));
        splits.chain([Ok(self.values)]).map_ok(Value::Tensor).collect()
    }
}

fn encode(attrs: &Attrs) -> Result<Kernel> {
    attrs.ignore(&["Tsplits"]);
    let is_batched: bool = attrs.get("batched_input")?;
    kernel(move |inputs| {
        let ragged = Ragged::of(inputs.0)?;
        if !is_batched {
            return Ok([Value::Tuple(inputs.0.into())]);
        }
        let count = bounded(ragged.rows_at(0)?, "rows", 512)? as i64;
        let rows = (0..count).map(|row| Ok(Value::Tuple(ragged.row(row)?.parts(DType::I64)?.into())));
        Ok([variants(&[count], rows.collect::<Result<_>>()?)])
    })
}

/// The ragged tensor whose outer axes are `dims`, and whose elements there are `rows`.
fn stack(rows: &[Ragged], dims: &[i64], inner_rank: usize, dtype: DType) -> Result<Ragged> {
    let from_lengths = |lengths: Vec<i64>| {
        let ends = lengths.into_iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        [0].into_iter().chain(ends).collect_vec()
    };
    let mut splits = Vec::new();
    for axis in 1..dims.len() {
        let count = dims[..axis].iter().copied().fold(1, i64::saturating_mul);
        splits.push(from_lengths(vec![dims[axis]; bounded(count, "rows", 16)?]));
    }
    splits.push(from_lengths(rows.iter().map(|row| row.rows_at(0)).try_collect()?));
    for axis in 0..inner_rank {
        let lengths = rows.iter().flat_map(|row| row.splits[axis].windows(2).map(|pair| pair[1] - pair[0]));
        splits.push(from_lengths(lengths.collect()));
    }
    let values = match rows {
        [] => zeros(dtype, &[0])?,
        _ => concat(&rows.iter().map(|row| &row.values).collect_vec(), 0)?,
    };
    Ok(Ragged { splits, values })
}

fn decode(attrs: &Attrs) -> Result<Kernel> {
    let (rank, stated) = (attrs.result_count().saturating_sub(1), attrs.get::<i64>("input_ragged_rank")?);
    let dtype = attrs.result_dtype(rank)?;
    let splits_type = if rank > 0 { attrs.result_dtype(0)? } else { DType::I64 };
    kernel(move |inputs| {
        let encoded = inputs.value(0)?;
        let dims = encoded.dims();
        // With no ragged axis at all, a vector of dense tensors is stacked.
        let inner_rank = if rank == 0 && dims.len() == 1 { 0 } else { rank as i64 - dims.len() as i64 };
        ensure!(
            inner_rank >= 0 && [-1, inner_rank].contains(&stated),
            "variants of shape {dims:?} and ragged rank {stated} do not give the ragged rank {rank}"
        );
        let row = |value: &Value| {
            let Value::Tuple(parts) = value else { return Err(invalid!("a variant is not a ragged tensor")) };
            let row = Ragged::of(parts)?;
            let (held, found) = (row.values.dtype(), row.splits.len() as i64);
            ensure!(held == dtype, "a variant holds {held}, expected {dtype}");
            ensure!(found == inner_rank, "a variant has the ragged rank {found}, expected {inner_rank}");
            Ok(row)
        };
        let mut rows: Vec<_> = variants_in(encoded).iter().map(row).try_collect()?;
        match (dims, rank) {
            ([], _) => rows.swap_remove(0).parts(splits_type),
            (_, 0) => {
                let rows = rows.into_iter().map(|row| Value::Tensor(row.values)).collect_vec();
                let dims = rows.iter().map(Value::dims).all_equal_value();
                let dims = dims.map_err(|_| invalid!("the variants do not hold tensors of one shape"))?;
                Ok(vec![stacked(rows.iter().map(Some), Some(dtype), dims)?])
            }
            _ => stack(&rows, dims, inner_rank as usize, dtype)?.parts(splits_type),
        }
    })
}

pub const KERNELS: Kernels =
    &[on_any("RaggedTensorFromVariant", decode), on_any("RaggedTensorToVariant", encode)];
