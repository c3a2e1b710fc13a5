use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (config, mut header) =
        (cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap(), Vec::new());
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    let path = folder.join("include/tf2hlo.h");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == header, "run the tests with UPDATE_DOCS=1");
}
