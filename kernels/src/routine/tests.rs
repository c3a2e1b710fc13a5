//! The factorizations' values are compared with TensorFlow's by the `large_*` graphs of the `linalg` family.

use fastrand::Rng;

use super::*;

#[test]
fn the_order_is_that_of_a_stable_sort() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let (rows, length, descending) = (rng.usize(1..4), rng.usize(1..400), rng.bool());
        let (wanted, spread) = ([1, rng.usize(1..=length), length][rng.usize(..3)], rng.i32(1..300));
        let ints = Vec::from_iter((0..rows * length).map(|_| rng.i32(-spread..=spread)));
        let float = |&x: &i32| if x == 0 && rng.bool() { -0.0 } else { x as f32 / (spread - x.abs()) as f32 };
        let floats = Vec::from_iter(ints.iter().map(float));
        let doubles = Vec::from_iter(floats.iter().map(|&x| f64::from(x)));
        let longs = Vec::from_iter(ints.iter().map(|&x| i64::from(x) << 40));
        let expected = Vec::from_iter(ints.chunks(length).flat_map(|row| {
            let mut places = Vec::from_iter(0..length as u32);
            places.sort_by_key(|&at| if descending { -row[at as usize] } else { row[at as usize] });
            places.into_iter().take(wanted)
        }));
        for keys in
            [Elements::I32(&ints), Elements::F32(&floats), Elements::F64(&doubles), Elements::I64(&longs)]
        {
            let (mut found, routine) =
                (vec![0_u32; rows * wanted], Routine::decode(&Routine::Order { descending }.encode()));
            routine
                .unwrap()
                .run(&[([1, 1, rows, length], keys)], bytemuck::cast_slice_mut(&mut found))
                .unwrap();
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn arrays_that_do_not_fit_are_refused() {
    let (numbers, mut room) = ([1.0_f32; 6], [0_u32; 7]);
    let solve = Factorization::Solve { lower: true, unit_diagonal: false };
    let routines = [Factorization::Cholesky, solve, Factorization::Qr { full: true }].map(Routine::Factorize);
    for routine in routines.into_iter().chain([Routine::Order { descending: true }, Routine::Tick(0)]) {
        let refusal =
            routine.run(&[([1, 1, 2, 3], Elements::F32(&numbers))], bytemuck::cast_slice_mut(&mut room));
        assert!(refusal.unwrap_err().contains("do not fit"));
    }
}
