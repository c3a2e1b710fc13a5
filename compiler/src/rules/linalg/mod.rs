//! Linear algebra and Fourier transforms.

mod einsum;
mod fourier;
mod jacobi;
mod library;
mod lu;
mod matrix;
mod product;
mod qr;
mod spectral;
mod triangular;
mod tridiagonal;

use super::Family;

pub const FAMILIES: &[Family] = &[
    ("Matrix products", product::RULES),
    ("Einstein summation", einsum::RULES),
    ("Cholesky factors and triangular systems", triangular::RULES),
    ("LU factorization, inverses and determinants", lu::RULES),
    ("QR factorization", qr::RULES),
    ("Eigenvalues, singular values and least squares", spectral::RULES),
    ("Tridiagonal matrices", tridiagonal::RULES),
    ("Fourier transforms", fourier::RULES),
];
