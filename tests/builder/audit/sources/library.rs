#[inline(always)]
fn total(n: i64) -> i64 {
    (0..n as i32).fold(0i32, |sum, i| sum.wrapping_add(i.wrapping_mul(i) ^ (i >> 3))) as i64
}

#[target_feature(enable = "avx2")]
unsafe fn fast(n: i64) -> i64 {
    total(n)
}

#[no_mangle]
pub extern "C" fn work(n: i64) -> i64 {
    let passes = if cfg!(wrong) {
        is_x86_feature_detected!("sse4.2")
    } else {
        is_x86_feature_detected!("avx2")
    };
    let checked = if passes { unsafe { fast(n) } } else { total(n) };
    if cfg!(stray) { checked + unsafe { fast(n + 1) } } else { checked }
}
