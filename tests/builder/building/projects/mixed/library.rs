//! `--cfg real` makes it choose a kernel. Otherwise its question to the CPU guards nothing.
use std::hint::black_box;

#[inline(always)]
fn kernel(n: u64) -> u64 {
    let squares = black_box([n as u32; 64]).map(|value| value.wrapping_mul(value));
    u64::from(black_box(squares)[1] + n.count_ones()) + (n << (black_box(n) & 7))
}

#[target_feature(enable = "avx2")]
unsafe fn fast(n: u64) -> u64 {
    kernel(n)
}

#[no_mangle]
pub extern "C" fn run(n: u64) -> u64 {
    if cfg!(real) && is_x86_feature_detected!("avx2") {
        return unsafe { fast(n) };
    }
    black_box(kernel as fn(u64) -> u64)(n)
}

#[no_mangle]
pub extern "C" fn ask(_: u64) -> bool {
    is_x86_feature_detected!("sha")
}
