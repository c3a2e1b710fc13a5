//! Nothing that happens to a model's files after it is open changes an answer.

use std::fs;
use std::path::Path;

use tf2hlo::{Tensor, Tensors, io};

use super::{dense_layer, load, rows_of};
use crate::cli::Folder;
use crate::support::assert_close;

/// Overwriting in place, truncating, replacing by another file, and deleting.
const HARMS: [fn(&Path); 4] = [
    |file| {
        let noise = vec![0x41; file.metadata().unwrap().len() as usize];
        std::io::Write::write_all(&mut fs::File::options().write(true).open(file).unwrap(), &noise).unwrap();
    },
    |file| drop(fs::File::create(file).unwrap()),
    |file| fs::remove_file(file).and_then(|()| fs::write(file, "1\n2\n3\n")).unwrap(),
    |file| fs::remove_file(file).unwrap(),
];

fn harm_all(path: &Path, harm: fn(&Path)) {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().collect::<Vec<_>>().iter().for_each(|it| harm_all(&it.path(), harm)),
        Err(_) => harm(path),
    }
}

fn first_row(tensors: &Tensors) -> Tensors {
    let cut = |x: &Tensor| {
        let dims = [&[1], &x.dims()[1..]].concat();
        tf2hlo_tensor::strided::block(x, &vec![0; dims.len()], &dims).unwrap()
    };
    tensors.iter().map(|(name, x)| (name.clone(), cut(x))).collect()
}

#[test]
fn a_saved_model_outlives_its_checkpoint_and_assets() {
    for (name, harm) in itertools::iproduct!(["cnn", "lookup"], HARMS) {
        let folder = Folder::with(name);
        let [inputs, expected] = ["inputs.npz", "expected.npz"].map(|it| io::read(folder.path(it)).unwrap());
        let (called, uncalled) = (load(&folder, "model"), load(&folder, "model"));
        assert_close(&called.run(None, &inputs).unwrap(), &expected);
        harm_all(&folder.path(""), harm);
        assert_close(&called.run(None, &inputs).unwrap(), &expected);
        assert_close(&uncalled.run(None, &first_row(&inputs)).unwrap(), &first_row(&expected));
        assert_close(&called.run(None, &first_row(&inputs)).unwrap(), &first_row(&expected));
    }
}

#[test]
fn a_module_outlives_the_weights_beside_it() {
    for harm in HARMS {
        let folder = dense_layer(3.0);
        let model = load(&folder, "model.mlir");
        harm_all(&folder.path(""), harm);
        for rows in [1, 8] {
            assert_eq!(model.run(None, &rows_of("x", rows, 1.0)).unwrap(), rows_of("y", rows, 6.0));
        }
    }
}

#[test]
fn a_graph_outlives_the_file_that_holds_its_constants() {
    // A GraphDef with one Const `c` of 1,024 ones in `tensor_content`, and its Identity `y`.
    let field = |number: u8, bytes: &[u8]| {
        let length = [bytes.len() as u8 | 0x80, (bytes.len() >> 7) as u8];
        [&[number << 3 | 2], &length[..], bytes].concat()
    };
    let ones = Tensor::new(&[1024], &[1.0_f32; 1024]).unwrap();
    let attr = |name: &str, value: &[u8]| field(5, &[field(1, name.as_bytes()), field(2, value)].concat());
    let tensor = [&[8, 1], &field(2, &field(2, &[8, 0x80, 8]))[..], &field(4, ones.bytes())].concat();
    let constant =
        [field(1, b"c"), field(2, b"Const"), attr("dtype", &[48, 1]), attr("value", &field(8, &tensor))];
    let identity = [field(1, b"y"), field(2, b"Identity"), field(3, b"c"), attr("T", &[48, 1])];
    for harm in HARMS {
        let folder = Folder::with("counter");
        folder.write("graph.pb", [field(1, &constant.concat()), field(1, &identity.concat())].concat());
        let model = load(&folder, "graph.pb");
        harm(&folder.path("graph.pb"));
        assert_eq!(model.run(None, &Tensors::new()).unwrap()["y:0"], ones);
    }
}
