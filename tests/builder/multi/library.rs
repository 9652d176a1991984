#[no_mangle]
pub extern "C" fn tier() -> *const u8 {
    // Can panic, which brings in the code for backtraces.
    assert!(std::env::var_os("NEVER_SET").is_none());
    if cfg!(target_feature = "avx2") { "avx2\0" } else { "baseline\0" }.as_ptr()
}
