//! Reads four drawn digits with the example model, or with a bundle compiled from it.
//!
//! cargo run --release --example digits -- examples/digits/model

use tf2hlo::{Device, Model, Tensor};

const SIZE: usize = 12;
const DRAWING: &str = "\
............ ............ ............ ............
....####.... ....####.... ..########.. ...######...
...#....#... ...#....#... ........##.. ...#........
........#... ..##....##.. ........#... ...#........
........#... ..#......#.. .......##... ...#####....
.......##... ..#......#.. .......#.... .......##...
......##.... ..#......#.. ......##.... ........#...
.....##..... ..#......#.. ......#..... ........#...
....##...... ..##....##.. .....##..... ........#...
...##....... ...#....#... .....#...... .......##...
...#######.. ....####.... ....##...... ...#####....
............ ............ ............ ............";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: digits MODEL")?;
    let picture = |index| DRAWING.lines().flat_map(move |row| row[index * (SIZE + 1)..][..SIZE].chars());
    let pixels: Vec<f32> = (0..4).flat_map(picture).map(|pixel| f32::from(pixel == '#')).collect();
    let inputs = [("picture".to_owned(), Tensor::new(&[4, SIZE as i64, SIZE as i64], &pixels)?)].into();

    let model = Model::open(path)?.load(&Device::open("cpu")?);
    let outputs = model.run(None, &inputs)?;

    println!("{DRAWING}");
    let (digits, confidences) = (outputs["digit"].values::<i32>()?, outputs["confidence"].values::<f32>()?);
    for (digit, confidence) in digits.iter().zip(confidences.iter()) {
        print!("{:^SIZE$} ", format!("{digit} ({:.1}%)", 100.0 * confidence));
    }
    println!();
    Ok(())
}
