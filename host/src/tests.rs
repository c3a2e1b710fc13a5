//! What the recorded comparisons with TensorFlow cannot show: messages, limits, and every class of length.

mod media;

use tf2hlo_program::{Attribute, HostOp};
use tf2hlo_tensor::Shape;

use crate::Table;
use crate::prelude::*;

fn run(op: &str, attrs: &[(&str, Attribute)], results: &[DType], inputs: &[Tensor]) -> Result<Tensor> {
    let op = HostOp {
        node: op.into(),
        op: op.into(),
        attrs: attrs.iter().map(|(name, value)| (name.to_string(), value.clone())).collect(),
        results: results.iter().copied().map(Some).collect(),
        ..HostOp::default()
    };
    let kernel = crate::lookup(&op.op).unwrap()(&Attrs::new(&op))?;
    let results = kernel(Inputs(&inputs.iter().cloned().map(Value::from).collect_vec()))?;
    Inputs(&results).tensor(0).cloned()
}

fn vector(texts: &[&[u8]]) -> Tensor {
    Tensor::from_strings(&[texts.len() as i64], texts.iter().map(|text| text.to_vec()).collect()).unwrap()
}

fn scalar(text: &[u8]) -> Tensor {
    vector(&[text]).reshape(&[]).unwrap()
}

#[track_caller]
fn fails<T>(result: Result<T>, message: &str) {
    let error = result.err().expect("it should fail").to_string();
    assert!(error.contains(message), "{error}");
}

#[test]
fn hashes_are_tensorflows_at_every_class_of_length() {
    let ops = ["StringToHashBucketFast", "StringToHashBucket", "StringToHashBucketStrong"];
    let key = Attribute::List(vec![Attribute::Int(1), Attribute::Int(2)]);
    let attrs = [("num_buckets", Attribute::Int(i64::MAX)), ("key", key)];
    let expected: &[(usize, [i64; 3])] = &[
        (0, [1936946117179621456, 105434511174508092, 443797209252341628]),
        (1, [4494688008148699989, 1950187560451231046, 4575515398581416406]),
        (3, [7836721383716570152, 4788169572000597684, 1928571777586301842]),
        (4, [365121004050576997, 3779776162894438227, 1402240978719913083]),
        (7, [1123016345076934235, 652137673295450492, 5998561975410716092]),
        (8, [6649577755799664552, 1341886729188216172, 6729793418814422119]),
        (16, [8913314169182629276, 2241211539241607297, 1417390909697027230]),
        (17, [2691913911681613941, 1442824997845769770, 2546884093999807848]),
        (32, [764915578794662492, 7559108511183860273, 2496905548284139304]),
        (33, [8882213536466149448, 1125087279261362588, 5902695714147289149]),
        (64, [9001590363970424565, 1762566699033007649, 99597648065989465]),
        (65, [3017696507073527805, 1614735012099827204, 6004806229462310165]),
        (127, [3951471850525461818, 5200175176433800645, 3539467049998103753]),
        (128, [651049388705982093, 8199514889817229011, 98382745923638169]),
        (129, [2290906597760139250, 5451010086431502882, 9006308605055757814]),
        (192, [3555522887308894028, 154161765400295620, 4337854862943545255]),
        (300, [1987667210937437789, 179366741874631763, 7017094001624711176]),
    ];
    for &(length, hashes) in expected {
        let text = [scalar(&(0..length).map(|index| (index * 7 % 251) as u8).collect_vec())];
        let hash = |op| run(op, &attrs, &[DType::I64], &text).unwrap().values::<i64>().unwrap()[0];
        assert_eq!(ops.map(hash), hashes, "{length} bytes");
    }
}

#[test]
fn a_bad_example_is_named_by_its_row() {
    // The feature `x` with the integer 7.
    let good = b"\x0a\x0c\x0a\x0a\x0a\x01x\x12\x05\x1a\x03\x0a\x01\x07";
    let parse = |second: &[u8]| {
        let shapes = Attribute::List(vec![Attribute::Shape(Shape::new(&[]))]);
        let (none, required) = (vector(&[]), Tensor::new::<i64>(&[0], &[]).unwrap());
        let inputs = [vector(&[good, second]), none.clone(), none.clone(), vector(&[b"x"]), none, required];
        run("ParseExampleV2", &[("dense_shapes", shapes)], &[DType::I64], &inputs)
    };
    assert_eq!(*parse(good).unwrap().values::<i64>().unwrap(), [7, 7]);
    fails(parse(&good[..10]), "row 1 is not a serialized tf.Example");
    fails(parse(b""), "row 1: feature `x`: it is required");
    fails(
        parse(b"\x0a\x0c\x0a\x0a\x0a\x01x\x12\x05\x0a\x03\x0a\x01a"),
        "row 1: feature `x`: it holds string",
    );
    fails(parse(b"\x0a\x0c\x0a\x0a\x0a\x01x\x12\x05\x1a\x03\x0a\x01\x80"), "row 1: feature `x`: its list");
}

#[test]
fn a_table_refuses_two_values_for_one_key() {
    let table =
        |last: i64| Table::new(&vector(&[b"a", b"b", b"a"]), &Tensor::new(&[3], &[0, 1, last]).unwrap());
    assert!(table(0).is_ok());
    fails(table(2), "entries 0 and 2");
}

#[test]
fn what_re2_would_read_differently_is_refused() {
    let matches = |pattern: &str, text: &[u8]| {
        run("RegexFullMatch", &[], &[DType::Bool], &[vector(&[b"", text]), scalar(pattern.as_bytes())])
    };
    fails(matches("(?x)a", b"a"), "RE2 has no `(?x`");
    fails(matches("a)(b", b"ab"), "cannot use the pattern `a)(b`");
    fails(matches(".", b"\xed\xa0\x80"), "row 1: the text is not UTF-8");
}

#[test]
fn huge_results_are_refused_before_they_are_made() {
    let wide = Tensor::new(&[1, 1000], &[0i64; 1000]).unwrap();
    let inputs = [wide.clone(), wide.clone(), wide.clone(), wide, scalar(b"")];
    fails(run("SparseCrossV2", &[], &[], &inputs), "over the limit");

    // A header for 65,000 by 65,000 gray pixels.
    let jpeg = b"\xff\xd8\xff\xc0\x00\x0b\x08\xfd\xe8\xfd\xe8\x01\x01\x11\x00\xff\xda\x00\x08\x01\x01\x00\x00\x3f\x00";
    let attrs = [("channels", Attribute::Int(0)), ("expand_animations", Attribute::Bool(true))];
    let decode = |file| run("DecodeImage", &attrs, &[DType::U8], &[scalar(file)]);
    fails(decode(jpeg), "[65000, 65000, 1] is over the limit");
    fails(decode(&jpeg[..12]), "truncated");
    fails(decode(b"\xff\xd8\xff\xd8"), "two SOI markers");
}

/// Runs again in a process of its own that may map only 400 MB, where a failed allocation would abort.
#[test]
fn what_does_not_fit_in_memory_is_refused() {
    const IS_LIMITED: &str = "TF2HLO_TEST_LIMITED_MEMORY";
    if std::env::var_os(IS_LIMITED).is_none() {
        let again = "ulimit -c 0; ulimit -v 400000; exec \"$0\" what_does_not_fit_in_memory_is_refused";
        let mut shell = std::process::Command::new("sh");
        let ended =
            shell.args(["-c", again]).arg(std::env::current_exe().unwrap()).env(IS_LIMITED, "1").output();
        let ended = ended.unwrap();
        assert!(
            ended.status.success() && String::from_utf8_lossy(&ended.stdout).contains("1 passed"),
            "{ended:?}"
        );
        return;
    }
    let int = |value: i64| Tensor::new(&[], &[value]).unwrap();
    let ints = |values: &[i64]| Tensor::new(&[values.len() as i64], values).unwrap();
    let text = |text: &str| Attribute::Bytes(text.into());
    let refused = |op, attrs: &[_], results: &[_], inputs: &[_]| {
        let error = run(op, attrs, results, inputs).err().map(|error| error.to_string());
        assert!(error.as_ref().is_some_and(|error| error.contains("out of memory")), "{op}: {error:?}");
    };
    let (many, long, strings) = (60_000_000, scalar(&[b'a'; 1 << 20]), [DType::String]);

    let splits = [("row_partition_types", Attribute::List(vec![text("ROW_SPLITS")]))];
    let dense = |width, default: &[u8]| [ints(&[1, width]), vector(&[b"a"]), scalar(default), ints(&[0, 1])];
    assert_eq!(
        run("RaggedTensorToTensor", &splits, &strings, &dense(1 << 20, b"")).unwrap().count(),
        1 << 20
    );
    refused("RaggedTensorToTensor", &splits, &strings, &dense(many, b""));
    refused("RaggedTensorToTensor", &splits, &strings, &dense(6_000_000, &[b'a'; 100]));
    refused(
        "RaggedGather",
        &[],
        &[DType::I64; 2],
        &[ints(&[0, 10_000]), ints(&[0; 10_000]), ints(&[0; 10_000])],
    );

    refused("Fill", &[], &[DType::I64], &[ints(&[many]), int(1)]);
    refused("Fill", &[], &strings, &[ints(&[1000]), long.clone()]);
    refused("Tile", &[], &strings, &[long.reshape(&[1]).unwrap(), ints(&[1000])]);
    refused("Gather", &[], &strings, &[long.reshape(&[1]).unwrap(), ints(&[0; 1000])]);
    refused("AddV2", &[], &strings, &[long.clone(), vector(&[&b"a"[..]; 1000])]);
    refused("SegmentSum", &[], &[DType::I64], &[ints(&[1]), ints(&[many / 2])]);
    let no_indices = Tensor::new::<i64>(&[0, 1], &[]).unwrap();
    refused("SparseFillEmptyRows", &[], &[], &[no_indices, ints(&[]), ints(&[many]), int(0)]);
    let no_columns = Tensor::new::<f32>(&[many, 0], &[]).unwrap();
    refused("TensorListFromTensor", &[], &[], &[no_columns.clone(), ints(&[0])]);
    refused("UniqueV2", &[], &[DType::F32, DType::I64], &[no_columns, ints(&[0])]);

    let separator = [("separator", text(""))];
    refused("StringJoin", &separator, &strings, &[long.clone(), vector(&[&b"a"[..]; 1000])]);
    refused("StringJoin", &separator, &strings, &vec![long; 1000]);
    refused("UnsortedSegmentJoin", &separator, &strings, &[vector(&[]), ints(&[]), int(many)]);
    let bytes = [vector(&[&vec![b'a'; 20_000_000]]), scalar(b"")];
    refused("StringSplit", &[("skip_empty", Attribute::Bool(true))], &[], &bytes);
}

#[test]
fn long_rows_reduce_whole_and_wrap_as_their_type_does() {
    let numbers = (0..74).map(|at| if at == 20 { i32::MAX } else { at - 40 }).collect_vec();
    let inputs = [Tensor::new(&[2, 37], &numbers).unwrap(), Tensor::new(&[], &[1]).unwrap()];
    let reduced = |op| run(op, &[("keep_dims", Attribute::Bool(false))], &[DType::I32], &inputs).unwrap();
    assert_eq!(*reduced("Max").values::<i32>().unwrap(), [i32::MAX, 33]);
    assert_eq!(*reduced("Min").values::<i32>().unwrap(), [-40, -3]);
    let sums = numbers.chunks(37).map(|row| row.iter().fold(0_i32, |sum, &x| sum.wrapping_add(x)));
    assert_eq!(*reduced("Sum").values::<i32>().unwrap(), sums.collect_vec());
}
