//! Reading a request.

use indexmap::IndexMap;
use jiter::{Jiter, JiterError, Peek};
use tf2hlo_tensor::{DType, Tensor, TensorType, io};

use crate::limits::Room;
use crate::status::{Result, Status, bad_tensor, ensure, invalid};

/// The most fields of an object that is not a tf.Example.
const MAX_FIELDS: usize = 4096;
const MAX_RANK: usize = 64;

pub type Reader<'j> = Jiter<'j>;

pub fn reader(json: &[u8]) -> Reader<'_> {
    Jiter::new(json).with_allow_inf_nan()
}

/// For text that [`Fields::of_body`] has passed, so that only a value's type can be wrong.
pub fn syntax(error: JiterError) -> Status {
    invalid!("{}", error.error_type)
}

/// Calls `each` with the reader at each item of the list that comes next, and counts them.
pub fn each_item<'j>(
    json: &mut Reader<'j>,
    mut each: impl FnMut(&mut Reader<'j>) -> Result<()>,
) -> Result<usize> {
    let (mut count, mut next) = (0, json.next_array().map_err(syntax)?);
    while next.is_some() {
        each(json)?;
        (count, next) = (count + 1, json.array_step().map_err(syntax)?);
    }
    Ok(count)
}

/// Likewise for the object that comes next.
pub fn each_field<'j>(
    json: &mut Reader<'j>,
    mut each: impl FnMut(String, &mut Reader<'j>) -> Result<()>,
) -> Result<()> {
    let mut next = json.next_object().map_err(syntax)?.map(String::from);
    while let Some(key) = next {
        each(key, json)?;
        next = json.next_key().map_err(syntax)?.map(String::from);
    }
    Ok(())
}

/// The text of each value of an object, since one may be needed to read another that comes before it.
#[derive(Default)]
pub struct Fields<'j>(pub IndexMap<String, &'j [u8]>);

impl<'j> Fields<'j> {
    /// Checks the syntax and the nesting of a whole body too.
    pub fn of_body(body: &'j [u8]) -> Result<Self> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut json = reader(body);
        Self::next(&mut json).and_then(|fields| json.finish().map(|()| fields).map_err(syntax)).map_err(
            |status| {
                // Only now is it worth a second pass, to find the line and the column.
                let mut json = reader(body);
                match json.next_skip().and_then(|()| json.finish()) {
                    Err(error) => invalid!("JSON Parse error: {}", error.description(&json)),
                    Ok(()) => invalid!("the body is not as expected: {}", status.message()),
                }
            },
        )
    }

    pub fn next(json: &mut Reader<'j>) -> Result<Self> {
        let mut fields = IndexMap::new();
        each_field(json, |key, json| {
            ensure!(fields.len() < MAX_FIELDS, "an object has over {MAX_FIELDS} fields");
            ensure!(!fields.contains_key(&key), "`{key}` is given twice");
            let start = json.current_index();
            json.next_skip().map_err(syntax)?;
            fields.insert(key, json.slice_to_current(start));
            Ok(())
        })?;
        Ok(Self(fields))
    }

    pub fn get(&self, key: &str) -> Option<Reader<'j>> {
        self.0.get(key).map(|text| reader(text))
    }

    /// A field that is a string, a number or the like, if it is there.
    pub fn plain<T: serde::Deserialize<'j>>(&self, key: &str, expected: &str) -> Result<Option<T>> {
        let read = |text: &&'j [u8]| {
            serde_json::from_slice(text).map_err(|_| invalid!("`{key}` must be {expected}"))
        };
        self.0.get(key).map(read).transpose()
    }

    /// A field that is an object. It has no fields if it is absent or null.
    pub fn object(&self, key: &str) -> Result<Self> {
        let text = self.0.get(key).filter(|text| text.trim_ascii() != b"null");
        let fields = text.map(|text| Self::next(&mut reader(text))).transpose();
        Ok(fields.map_err(|status| invalid!("`{key}`: {}", status.message()))?.unwrap_or_default())
    }
}

/// Whether the next value is `{"b64": "..."}`.
pub fn is_base64(json: &Reader) -> bool {
    let mut json = json.clone();
    json.next_object().is_ok_and(|key| key == Some("b64"))
        && json.next_bytes().is_ok()
        && json.next_key().is_ok_and(|key| key.is_none())
}

/// The bytes of the next value, unless it is neither a string nor base64.
pub fn string(json: &mut Reader) -> Result<Option<Vec<u8>>> {
    if json.peek().map_err(syntax)? == Peek::String {
        return Ok(Some(json.known_str().map_err(syntax)?.into()));
    }
    if !is_base64(json) {
        return Ok(None);
    }
    let mut bytes = None;
    each_field(json, |_, json| {
        bytes = Some(io::from_base64(json.next_str().map_err(syntax)?).map_err(Status::invalid_argument)?);
        Ok(())
    })?;
    Ok(bytes)
}

/// A tensor that is being read from nested lists.
pub struct Elements {
    dtype: DType,
    numbers: Vec<u8>,
    strings: Vec<Vec<u8>>,
    /// The length of the lists at each depth, once one has ended.
    lengths: Vec<Option<usize>>,
    rank: Option<usize>,
    /// How many values have been read.
    pub values: usize,
}

impl Elements {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, numbers: Vec::new(), strings: Vec::new(), lengths: Vec::new(), rank: None, values: 0 }
    }

    /// Reads the next value, which must have the shape of any before it.
    pub fn read(&mut self, json: &mut Reader, room: &mut Room) -> Result<()> {
        self.values += 1;
        self.read_at(0, json, room)
    }

    fn read_at(&mut self, depth: usize, json: &mut Reader, room: &mut Room) -> Result<()> {
        let peek = json.peek().map_err(syntax)?;
        if peek != Peek::Array {
            ensure!(*self.rank.get_or_insert(depth) == depth, "a value stands where others have a list");
            return self.element(peek, json, room);
        }
        ensure!(self.rank.is_none_or(|rank| depth < rank), "a list stands where others have a value");
        ensure!(depth < MAX_RANK, "its lists are nested over {MAX_RANK} deep");
        self.lengths.resize(self.lengths.len().max(depth + 1), None);
        let length = each_item(json, |json| self.read_at(depth + 1, json, room))?;
        self.rank.get_or_insert(depth + 1);
        let expected = *self.lengths[depth].get_or_insert(length);
        ensure!(
            length == expected,
            "a list has {length} items, and an earlier one at its depth has {expected}"
        );
        Ok(())
    }

    fn element(&mut self, peek: Peek, json: &mut Reader, room: &mut Room) -> Result<()> {
        let (dtype, start, out) = (self.dtype, json.current_index(), &mut self.numbers);
        room.take(dtype.size())?;
        let is_read = match dtype {
            DType::String => match string(json)? {
                Some(bytes) => room
                    .take(bytes.len() + size_of_val(&bytes))
                    .map(|()| self.strings.push(bytes))
                    .map(Some)?,
                None => None,
            },
            DType::Bool => json.known_bool(peek).ok().map(|flag| out.push(flag.into())),
            _ if !peek.is_num() || dtype.is_complex() => None,
            DType::F32 => json.known_float(peek).ok().map(|x| out.extend((x as f32).to_le_bytes())),
            DType::F64 => json.known_float(peek).ok().map(|x| out.extend(x.to_le_bytes())),
            DType::F16 => {
                json.known_float(peek).ok().map(|x| out.extend(half::f16::from_f64(x).to_le_bytes()))
            }
            DType::BF16 => {
                json.known_float(peek).ok().map(|x| out.extend(half::bf16::from_f64(x).to_le_bytes()))
            }
            _ => {
                let integer = json
                    .known_number_bytes(peek)
                    .ok()
                    .and_then(|it| str::from_utf8(it).ok()?.parse::<i128>().ok());
                let fits = |it: &i128| {
                    dtype.integer_range().is_some_and(|(least, most)| (least..=most).contains(it))
                };
                integer.filter(fits).map(|integer| out.extend(&integer.to_le_bytes()[..dtype.size()]))
            }
        };
        is_read.ok_or_else(|| {
            if json.current_index() == start {
                let _ = json.next_skip();
            }
            let text = json.slice_to_current(start);
            invalid!("{} is not of type {dtype}", String::from_utf8_lossy(&text[..text.len().min(80)]))
        })
    }

    /// The shape of each value that was read.
    pub fn dims(&self) -> Vec<i64> {
        self.lengths.iter().map(|length| length.unwrap_or(0) as i64).collect()
    }

    pub fn finish(self, dims: &[i64]) -> Result<Tensor> {
        let (ty, found) = (
            TensorType::new(self.dtype, dims),
            self.strings.len() + self.numbers.len() / self.dtype.size().max(1),
        );
        let expected = ty.count().map_err(bad_tensor)?;
        ensure!(found == expected, "{ty} has {expected} elements, but there are {found}");
        match self.dtype {
            DType::String => Tensor::from_strings(dims, self.strings),
            _ => Tensor::from_foreign_bytes(ty, &self.numbers),
        }
        .map_err(bad_tensor)
    }
}
