//! Limits of the kernels for images, sound and serialized tensors, and their results that are random.

use super::*;

fn text(text: &str) -> Attribute {
    Attribute::Bytes(text.into())
}

#[test]
fn a_small_file_cannot_ask_for_a_huge_result() {
    let decode = |op, file: &[u8]| run(op, &[("channels", Attribute::Int(0))], &[DType::U8], &[scalar(file)]);
    // One frame of 65,535 by 65,535 pixels.
    let gif = b"GIF89a\x01\0\x01\0\x80\0\0abcdef,\0\0\0\0\xff\xff\xff\xff\0\x02\x02\x44\x01\0;";
    fails(decode("DecodeGif", gif), "[65535, 65535, 3] is over the limit");
    let bmp = b"BM\0\0\0\0\0\0\0\0\x20\0\0\0\0\0\0\0\xff\xff\xff\x7f\0\0\0\x80\x01\0\x18\0\0\0";
    fails(decode("DecodeBmp", bmp), "over the limit");
    fails(decode("DecodePng", b"RIFF\0\0\0\0WEBPVP8 "), "WebP");

    // Floats of shape [2^33], of which none is listed.
    let tensor = b"\x08\x01\x12\x08\x12\x06\x08\x80\x80\x80\x80\x20";
    fails(run("ParseTensor", &[], &[DType::F32], &[scalar(tensor)]), "over the limit");
    fails(run("ParseTensor", &[], &[DType::I32], &[scalar(tensor)]), "holds f32, expected i32");
}

#[test]
fn a_window_longer_than_the_sound_takes_no_memory() {
    let attrs = [
        ("window_size", Attribute::Int(1 << 30)),
        ("stride", Attribute::Int(1)),
        ("magnitude_squared", Attribute::Bool(false)),
    ];
    let spectrogram = run("AudioSpectrogram", &attrs, &[], &[Tensor::new(&[3, 1], &[0.5_f32; 3]).unwrap()]);
    assert_eq!(spectrogram.unwrap().dims(), [1, 0, (1 << 29) + 1]);
}

#[test]
fn beam_search_refuses_scores_that_have_no_order() {
    let attrs = [("beam_width", Attribute::Int(4)), ("merge_repeated", Attribute::Bool(true))];
    let inputs = [Tensor::new(&[1, 1, 2], &[0.0, f32::NAN]).unwrap(), Tensor::new(&[1], &[1]).unwrap()];
    fails(run("CTCBeamSearchDecoder", &attrs, &[DType::I64; 4], &inputs), "NaN");
}

#[test]
fn the_noise_around_a_glimpse_has_the_images_statistics() {
    // Each of the image's 100 samples is 0, but for a -10 and a 10.
    let mut image = [0.0_f32; 100];
    (image[0], image[1]) = (-10.0, 10.0);
    let inputs = [
        Tensor::new(&[1, 10, 10, 1], &image),
        Tensor::new(&[2], &[200, 200]),
        Tensor::new(&[1, 2], &[50.0_f32; 2]),
    ];
    let inputs = inputs.map(Result::unwrap);
    for (noise, variance) in [("uniform", 100.0 / 3.0), ("gaussian", 2.0)] {
        let flags = ["centered", "normalized", "uniform_noise"].map(|name| (name, Attribute::Bool(false)));
        let window =
            run("ExtractGlimpseV2", &[&flags[..], &[("noise", text(noise))]].concat(), &[], &inputs).unwrap();
        let moment =
            |power| window.scalars().map(|x| x.to_f64().powi(power)).sum::<f64>() / window.count() as f64;
        assert!(moment(1).abs() < 0.3 && (moment(2) / variance - 1.0).abs() < 0.1, "{noise}: {}", moment(2));
    }
}

#[test]
fn fractional_pooling_without_a_seed_cuts_anew() {
    let ratios = [1.0, 1.0, 1.5, 1.0_f32].map(|ratio| Attribute::Float(ratio.to_bits()));
    let mut attrs = vec![("pooling_ratio", Attribute::List(ratios.into()))];
    attrs
        .extend(["pseudo_random", "overlapping", "deterministic"].map(|name| (name, Attribute::Bool(false))));
    attrs.extend(["seed", "seed2"].map(|name| (name, Attribute::Int(0))));
    let ramp = [Tensor::from_values(&[1, 1, 150, 1], 1..=150).unwrap()];
    let [first, second] = [(); 2].map(|()| run("FractionalMaxPool", &attrs, &[], &ramp).unwrap());
    assert_ne!(first, second);
    let ends = first.values::<i32>().unwrap();
    assert!(
        ends.len() == 100
            && ends[99] == 150
            && ends.windows(2).all(|pair| matches!(pair[1] - pair[0], 1 | 2))
    );
}
